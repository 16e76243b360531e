"""The lab: real Slurm, module systems, container runtimes and a registry, all on this machine."""
