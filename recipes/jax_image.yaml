description: NVIDIA's JAX image, from the registry in the profile's mirrors.registries.nvidia; it also runs on the CPU
# JAX has no official image.
image: docker://nvidia/jax:25.04-py3
registry: nvidia
cuda: image
download_mb: 8000  # An estimate, for the free space check.
