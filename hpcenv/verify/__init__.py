"""Plan the probes of a verification, and judge the facts that they gather."""
