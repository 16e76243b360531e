description: Current PyTorch for the CPU
# This uses conda-forge, because PyPI's only Linux wheel is for CUDA and needs several gigabytes.
conda: [python=3.12, pip, numpy, pytorch-cpu]
