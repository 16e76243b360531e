description: The official TensorFlow 2.21 image with CUDA 12
image: docker://tensorflow/tensorflow:2.21.0-gpu
framework: {name: tensorflow, version: 2.21.0}
cuda: image
download_mb: 4500  # An estimate, for the free space check.
