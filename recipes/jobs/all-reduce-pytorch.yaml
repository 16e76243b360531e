description: PyTorch's all-reduce across two nodes, with torchrun
environment: pytorch_cpu
resources: {time: 30}
files: [scripts]
roles:
  worker:  # If you add `gpus`, torchrun starts one process for each GPU.
    tasks: 2
    nodes: 2
    cpus: 2
    memory: 4G
    command: torchrun "$HPCENV_JOB_DIR/files/scripts/all_reduce_pytorch.py" runs/all-reduce-pytorch
