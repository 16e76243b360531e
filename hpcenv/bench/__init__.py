"""Run benchmarks and classifications, and store and compare their results."""
