"""Builds, names, job records and reports on disk."""
