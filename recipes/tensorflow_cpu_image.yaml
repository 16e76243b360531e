description: The official TensorFlow 2.21 image for the CPU
image: docker://tensorflow/tensorflow:2.21.0
framework: {name: tensorflow, version: 2.21.0}
download_mb: 1000  # An estimate, for the free space check.
