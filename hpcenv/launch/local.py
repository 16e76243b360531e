"""Run a job's script on this machine.

submitit's local executor is not used: it overwrites CUDA_VISIBLE_DEVICES, and cancels only its own controller.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from hpcenv import folders, process
from hpcenv.errors import ProcessError
from hpcenv.launch import sbatch
from hpcenv.launch.status import statuses
from hpcenv.progress import Progress
from hpcenv.spec.job import JobFolder, JobRecord, JobState, Outcome
from hpcenv.spec.model import Model
from hpcenv.spec.resources import Resources, minutes
from hpcenv.store import files
from hpcenv.store.jobs import Jobs
from hpcenv.store.layout import Layout

_A_YEAR = 365 * 24 * 60


def run_locally(folder: JobFolder, resources: Resources, progress: Progress, watch: Callable[[], str]) -> Outcome:
    node = socket.gethostname()
    command = ["bash", "-c", 'exec bash "$0" >"$1" 2>"$2"', str(folder.script), str(folder.stdout), str(folder.stderr)]
    limit = 60 * min(minutes(resources.time or "infinite"), _A_YEAR)
    with progress.task(f"running on {node}") as task:
        try:
            status = process.run(command, timeout=limit, check=False, watch=lambda _: task.update(detail=watch()))
        except ProcessError:
            if not folder.stdout.exists():
                raise
            return Outcome(job_id=None, state=JobState.TIMEOUT, exit_code=None, node=node)
    state = JobState.COMPLETED if status.returncode == 0 else JobState.FAILED
    return Outcome(job_id=None, state=state, exit_code=status.returncode, node=node)


_GRACE = 15


class Terms(Model):
    minutes: float | None = None
    at_once: int = 1
    after: tuple[Path, ...] = ()


def start_locally(folder: JobFolder, terms: Terms) -> int:
    """Returns the id of a process that outlives this one."""
    files.save(folder.path / "local.json", terms)
    # Inside a job, the GPUs are still that job's.
    gpus = [f"{name}={os.environ[name]}" for name in ("CUDA_VISIBLE_DEVICES",) if name in os.environ]
    command = [*sbatch.without_other_jobs(Resources()), *gpus, *folders.own_module(__name__), str(folder.path)]
    streams = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in range(3)]
    return os.posix_spawnp("env", command, os.environ, file_actions=streams, setsid=True, setsigmask=())


def _record(folder: JobFolder) -> JobRecord:
    return files.load(folder.path / "job.json", JobRecord, fix="")


def _have_succeeded(others: tuple[Path, ...]) -> bool:
    for folder in (JobFolder(path=path) for path in others):
        jobs = Jobs(Layout(folder.path.parents[1]))
        while not (status := statuses([(folder, _record(folder))], jobs, Progress())[0]).ended:
            time.sleep(2 if status.job_id and not status.job_id.isdigit() else 30)
        if status.state != "COMPLETED":
            return False
    return True


class _Run:
    def __init__(self, folder: JobFolder) -> None:
        self.folder, self.began, self.stopped = folder, time.monotonic(), 0.0
        env = os.environ | ({"SLURM_ARRAY_TASK_ID": folder.task} if folder.task else {})
        with folder.stdout.open("ab") as out, folder.stderr.open("ab") as err:
            self.child = subprocess.Popen(["bash", folder.script], env=env, stdout=out, stderr=err, process_group=0)

    def stop(self, why: str) -> None:
        if not self.stopped:
            self.stopped = time.monotonic()
            with self.folder.stderr.open("a") as log:
                print(
                    f"\nhpcenv: *** JOB {self.folder.path.name} ON {socket.gethostname()} "
                    f"CANCELLED AT {datetime.now():%FT%T}{why} ***",
                    file=log,
                )
            self._send(signal.SIGTERM)

    def _send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.child.pid, number)

    def has_ended(self) -> bool:
        if self.child.poll() is None and not (self.stopped and time.monotonic() - self.stopped > _GRACE):
            return False
        self._send(signal.SIGKILL)
        self.child.wait()
        return True


def main(folder: JobFolder) -> None:
    terms, array = files.load(folder.path / "local.json", Terms, fix=""), _record(folder).array
    if not _have_succeeded(terms.after):
        return
    waiting, running, cancelled = [*map(folder.of_task, array.indices)] if array else [folder], list[_Run](), []
    signal.signal(signal.SIGTERM, lambda *_: cancelled.append(True))
    while running or (waiting and not cancelled):
        while waiting and not cancelled and len(running) < terms.at_once:
            running.append(_Run(waiting.pop(0)))
        time.sleep(0.1)
        for run in running:
            if cancelled:
                run.stop("")
            elif terms.minutes and time.monotonic() - run.began > terms.minutes * 60:
                run.stop(" DUE TO TIME LIMIT")
        running = [run for run in running if not run.has_ended()]


if __name__ == "__main__":
    main(JobFolder(path=Path(sys.argv[1])))
