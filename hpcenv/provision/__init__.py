"""Solve, lock and install environments, and pull images."""
