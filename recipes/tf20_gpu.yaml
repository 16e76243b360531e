description: The official TensorFlow 2.0 image with CUDA 10.0
# Without -py3, the 2.0.0 images have Python 2.7.
image: docker://tensorflow/tensorflow:2.0.0-gpu-py3
framework: {name: tensorflow, version: 2.0.0}
cuda: image
download_mb: 2000  # An estimate, for the free space check.
