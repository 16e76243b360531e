description: TensorFlow 2.0 with CUDA 10.0 and cuDNN 7.6, the SciPy stack and JupyterLab
environment: tf2.0_cuda10
cuda: conda
