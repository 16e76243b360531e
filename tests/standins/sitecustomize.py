"""Makes real TensorFlow, computing on the CPU, look to hpcenv's probes as if it had the job's GPUs.

STANDIN_GPU is `healthy`, `unused` (the model stays on the CPU), `wrong` (the last GPU miscalculates), or unset.
"""

import contextlib
import os
import re
import sys

MODE = os.environ.get("STANDIN_GPU")


def pretend():
    count = len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
    # Or TensorFlow would try to start the stand-in driver, which cannot run kernels.
    os.environ["STANDIN_CUINIT"] = "100"
    import tensorflow as tf
    from tensorflow.python.framework import ops
    from tensorflow.python.ops import nccl_ops

    real_device, real_matmul, real_place = tf.device, tf.matmul, ops.EagerTensor.device
    placed = ["CPU:0" if MODE == "unused" else "GPU:0"]

    def asked_by_a_probe():
        return sys._getframe(2).f_globals["__name__"] == "probe_tensorflow"

    @contextlib.contextmanager
    def device(name):
        placed.append(name.lstrip("/"))
        with real_device("/CPU:0"):
            yield

    def place(tensor):
        real = real_place.__get__(tensor)
        return real.replace("CPU:0", placed[-1]) if asked_by_a_probe() else real

    def matmul(left, right):
        return real_matmul(left, right) * (0.5 if MODE == "wrong" and placed[-1] == f"GPU:{count - 1}" else 1)

    def all_sum(tensors):
        print("node:1:1 [0] NCCL INFO Ring 00 : 0[0] -> 1[1] via P2P/IPC")
        return [tf.add_n(tensors) for _ in tensors]

    nccl_ops.all_sum = all_sum
    tf.device, tf.matmul, ops.EagerTensor.device = device, matmul, property(place)
    tf.config.experimental.list_physical_devices = lambda kind: list(range(count))
    tf.config.experimental.set_memory_growth = lambda gpu, enable: None
    tf.config.experimental.set_visible_devices = lambda gpus, kind: None
    # Between nodes the sums are real, but they go through gRPC.
    real_strategy = tf.distribute.experimental.MultiWorkerMirroredStrategy
    tf.distribute.experimental.MultiWorkerMirroredStrategy = lambda communication: real_strategy()


if MODE:
    with open("/proc/self/cmdline") as arguments:
        command = arguments.read()
    if re.search(r"\0(compute|training|all_reduce|rank-\d+)\0$", command):
        pretend()
    elif "/busy.py\0" in command:
        # The program of the `usage` test computes on the CPU, and the stand-in nvidia-smi reports the load.
        # Jobs do not keep PYTHONPATH, so this is set in `hpcenv submit`, from which the job inherits it.
        os.environ["STANDIN_CUINIT"] = "100"
