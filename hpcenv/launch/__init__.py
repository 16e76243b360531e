"""Submit jobs and follow them, on Slurm or on this machine."""
