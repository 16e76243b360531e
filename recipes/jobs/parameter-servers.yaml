description: TensorFlow with two parameter servers and two workers
environment: tf2.0_cpu
resources: {time: 30, nodes: 2}
files: [scripts]
retries: 1
roles:
  ps:  # A role named ps is a background role: it is stopped when the workers have ended.
    tasks: 2
    memory: 3G
    command: python "$HPCENV_JOB_DIR/files/scripts/parameter_servers.py" runs/parameter-servers
  worker:
    tasks: 2
    memory: 3G
    command: python "$HPCENV_JOB_DIR/files/scripts/parameter_servers.py" runs/parameter-servers
