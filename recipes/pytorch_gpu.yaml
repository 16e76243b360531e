description: The newest PyTorch that the GPUs can run, with CUDA from PyPI
# PyTorch 2.0 and all later releases have wheels for this Python.
conda: [python=3.11, pip]
pip: [torch, numpy]
