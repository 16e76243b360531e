# Copy this to site.yaml, and change the partitions, folders and host name to your own.
description: An example of a site that allows conda, and whose compute nodes have no network

jobs:
  partition: cpu
gpu_jobs:
  partition: gpu
gpu_request: gres
login_host: login.example.edu

# Installs run on the login node, since only it can download.
offline: true
login_threads: 4

# Each environment brings its own CUDA, so it needs no module.
cuda: conda

# Both are on one file system, so that environments share files with the cache.
storage:
  builds: $SCRATCH/hpcenv/builds
  cache: $SCRATCH/hpcenv/cache
containers:
  binds: [/scratch]
