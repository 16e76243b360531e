"""Run probes on nodes, and turn the facts that they gather into checks and reports."""
