"""Templates to scripts."""
