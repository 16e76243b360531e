"""Turn a build spec into a published build."""
