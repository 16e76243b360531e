description: NVIDIA's JAX image, from the registry that the profile calls nvidia; it runs on the CPU too
# JAX publishes no image of its own.
image: docker://nvidia/jax:25.04-py3
registry: nvidia
cuda: image
download_mb: 8000  # An allowance, for the check of free space.
