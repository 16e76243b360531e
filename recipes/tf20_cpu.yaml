description: The official TensorFlow 2.0 image for the CPU
# Without -py3, the 2.0.0 images have Python 2.7.
image: docker://tensorflow/tensorflow:2.0.0-py3
framework: {name: tensorflow, version: 2.0.0}
download_mb: 500  # An estimate, for the free space check.
