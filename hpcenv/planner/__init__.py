"""Make every decision about a build, before anything is installed."""
