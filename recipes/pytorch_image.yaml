description: The official PyTorch 2.10 image with CUDA 12.8; it also runs on the CPU
# The last release whose default CUDA still runs on a V100, and on drivers before 580.
image: docker://pytorch/pytorch:2.10.0-cuda12.8-cudnn9-runtime
framework: {name: pytorch, version: 2.10.0}
cuda: image
download_mb: 5000  # An estimate, for the free space check.
