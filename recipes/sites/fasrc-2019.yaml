description: Harvard's FASRC cluster as it was in November 2019

gpu_jobs:
  partition: gpu
  time: 0-06:00
  mem: 8000
gpu_request: gres

cuda: modules
modules:
  names:
    python: python/3.6.3-fasrc02
    cuda/10.0: cuda/10.0.130-fasrc01
    cuda/10.1: cuda/10.1.243-fasrc01
    cudnn/7.4: cudnn/7.4.1.5_cuda10.0-fasrc01
    cudnn/7.6: cudnn/7.6.5.32_cuda10.1-fasrc01
