description: The newest PyTorch that the GPUs can run, with CUDA from PyPI
# Every release from 2.0 on has wheels for this Python.
conda: [python=3.11, pip]
pip: [torch, numpy]
