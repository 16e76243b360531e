"""Run a job's script on this machine.

submitit's local executor is not used: it overwrites CUDA_VISIBLE_DEVICES, and cancels only its own controller.
"""

import socket
from collections.abc import Callable

from hpcenv import process
from hpcenv.errors import ProcessError
from hpcenv.progress import Progress
from hpcenv.spec.job import JobFolder, Outcome
from hpcenv.spec.resources import Resources, minutes

_A_YEAR = 365 * 24 * 60


def run(folder: JobFolder, resources: Resources, progress: Progress, watch: Callable[[], str]) -> Outcome:
    node = socket.gethostname()
    command = ["bash", "-c", 'exec bash "$0" >"$1" 2>"$2"', str(folder.script), str(folder.stdout), str(folder.stderr)]
    limit = 60 * min(minutes(resources.time or "infinite"), _A_YEAR)
    with progress.task(f"running on {node}") as task:
        try:
            status = process.run(command, timeout=limit, check=False, watch=lambda _: task.update(detail=watch()))
        except ProcessError:
            if not folder.stdout.exists():
                raise
            return Outcome(job_id=None, state="TIMEOUT", exit_code=None, node=node)
    state = "COMPLETED" if status.returncode == 0 else "FAILED"
    return Outcome(job_id=None, state=state, exit_code=status.returncode, node=node)
