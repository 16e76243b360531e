description: Current JAX for the CPU
conda: [python=3.12, pip]
pip: [jax]
