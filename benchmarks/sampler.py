"""The CPU time of a job's sampler, as a share of one core. Usage: python -m benchmarks.sampler [SECONDS]"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hpcenv import folders

FORKED = "import os, time; data = bytearray(b'x') * 2**29; [os.fork() for _ in range(3)]; time.sleep(1e6)"
JOBS = {
    "one process": ["sleep", "infinity"],
    "8 processes that share 512 MB": [sys.executable, "-c", FORKED],
    "a new process 20 times a second": ["sh", "-c", "while sleep 0.05; do :; done"],
}
STANDINS = Path(__file__).parents[1] / "tests" / "standins"


def children_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main(seconds: float) -> None:
    # A real nvidia-smi comes first, where there is one.
    env = os.environ | {"PATH": f"{os.environ['PATH']}:{STANDINS}"}
    with tempfile.TemporaryDirectory() as folder:
        script = shutil.copy(folders.NODE_PROGRAMS / "sample_usage.sh", folder)
        jobs = [subprocess.Popen(command, process_group=0) for command in JOBS.values()]
        try:
            commands = [["bash", "-p", script, str(job.pid), str(job.pid)] for job in jobs]
            samplers = [
                subprocess.Popen(c, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, env=env) for c in commands
            ]
            time.sleep(seconds)
            for name, sampler in zip(JOBS, samplers, strict=True):
                before = children_seconds()
                sampler.communicate()
                print(f"{name}: {(children_seconds() - before) / seconds:.2%} of a core")
        finally:
            for job in jobs:
                os.killpg(job.pid, 9)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 300)
