description: The newest TensorFlow that the GPUs can run, with CUDA from PyPI
conda: [python=3.12, pip]
pip: ["tensorflow[and-cuda]"]
