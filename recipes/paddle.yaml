description: Current Paddle for the CPU
# Its wheel needs libgomp and setuptools, but does not declare them.
conda: [python=3.12, pip, libgomp, setuptools]
pip: [paddlepaddle]
