"""Solve, build and install PyPI packages, with uv."""
