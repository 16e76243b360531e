description: Current JAX, with CUDA 12 from PyPI
conda: [python=3.12, pip]
pip: ["jax[cuda12]"]
