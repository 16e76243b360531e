"""Deep-learning environments for Slurm clusters that provably work on the GPU."""

__version__ = "0.1.0"
