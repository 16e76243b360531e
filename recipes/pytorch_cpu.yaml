description: Current PyTorch for the CPU
# PyPI's only Linux wheel is the CUDA one, at several gigabytes.
conda: [python=3.12, pip, numpy, pytorch-cpu]
