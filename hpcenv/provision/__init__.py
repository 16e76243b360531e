"""Adapters for the outside tools that solve, install and pull."""
