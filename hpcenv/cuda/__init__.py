"""Compatibility facts, fit rules, and readers of NVIDIA's tools."""
