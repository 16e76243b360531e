description: Current TensorFlow for the CPU
conda: [python=3.12, pip]
pip:
  - tensorflow-cpu; platform_machine == "x86_64"
  - tensorflow; platform_machine != "x86_64"
