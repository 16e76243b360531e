description: TensorFlow 2.0 for the CPU, with the SciPy stack and JupyterLab
environment: tf2.0_cpu
