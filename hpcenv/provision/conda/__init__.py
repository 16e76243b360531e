"""Solve and install conda packages, with py-rattler."""
