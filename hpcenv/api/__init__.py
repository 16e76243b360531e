"""Workflows that span packages."""
