# Copy this to site.yaml, and change the partitions, modules, folders and host name to your own.
description: An example of a site that forbids conda, and runs every install as a job

jobs:
  partition: cpu
gpu_jobs:
  partition: gpu
gpu_request: gres
login_host: login.example.edu

# Every environment is a venv on a module's Python.
conda: false
venv:
  python: python/3.11
  wheelhouse: [/apps/wheelhouse]
  # With false, packages come only from the wheelhouse.
  index: true

# The compute nodes must be able to reach the index, or the wheelhouse must have every package.
install_as_job: true
install_jobs:
  time: "30"

cuda: modules
modules:
  names:
    python/3.12: python/3.12.4
    cuda/12.6: gcc/12 cuda/12.6.2

storage:
  builds: $SCRATCH/hpcenv/builds
  cache: $SCRATCH/hpcenv/cache
