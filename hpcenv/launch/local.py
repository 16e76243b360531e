"""Run a job's script on this machine, under a runner process that does what Slurm would do.

submitit's local executor is not used: it overwrites CUDA_VISIBLE_DEVICES, and cancels only its own controller.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from hpcenv import folders
from hpcenv.errors import HpcenvError
from hpcenv.launch.wait import WatchedJob, poll
from hpcenv.spec.job import Array, JobFolder, JobRecord, JobState
from hpcenv.spec.model import Model
from hpcenv.store import files, owner
from hpcenv.store.jobs import Jobs
from hpcenv.store.layout import Layout

_GRACE_SECONDS = 15


class RunnerOptions(Model):
    minutes: float | None = None
    array: Array | None = None
    at_once: int = 1
    after: tuple[Path, ...] = ()
    """The folders of the jobs that must succeed first."""


def start_runner(folder: JobFolder, options: RunnerOptions, *, attached: bool, env_command: Sequence[str]) -> int:
    """Start the runner and return its process id. An `attached` job ends if this process dies, even by kill -9."""
    files.save(folder.path / "local.json", options)
    if attached:
        folder.parent_process.write_text(owner.this_process())
    command = [*env_command, *folders.own_module(__name__), str(folder.path)]
    streams = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in range(3)]
    try:
        return os.posix_spawnp(command[0], command, os.environ, file_actions=streams, setsid=True, setsigmask=())
    except NotImplementedError:
        # A Python built for glibc before 2.26, such as conda-forge's, lacks that option. The program keeps its id.
        return os.posix_spawnp("setsid", ["setsid", *command], os.environ, file_actions=streams, setsigmask=())


class _Script:
    """One run of the job's script: the whole job, or one task of an array."""

    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self.started_at = time.monotonic()
        self.kill_at: float | None = None
        env = os.environ | ({"SLURM_ARRAY_TASK_ID": folder.task} if folder.task else {})
        with folder.stdout.open("ab") as out, folder.stderr.open("ab") as err:
            self.child = subprocess.Popen(["bash", folder.script], env=env, stdout=out, stderr=err, process_group=0)

    def stop(self, cause: str = "") -> None:
        """Write the line that Slurm would write in the log, and tell the script to end."""
        if self.kill_at is not None or self.folder.exit_status.exists():
            return
        job = f"JOB {self.folder.path.name} ON {socket.gethostname()}"
        with contextlib.suppress(OSError), self.folder.stderr.open("a") as log:
            print(f"\nhpcenv: *** {job} CANCELLED AT {datetime.now():%FT%T}{cause} ***", file=log)
        # An attached job is one of hpcenv's own, which has no checkpoint to save.
        if self.folder.parent_process.exists():
            self.kill_at = time.monotonic()
        else:
            self.kill_at = time.monotonic() + _GRACE_SECONDS
            _signal_group(self.child.pid, signal.SIGTERM)

    def reap(self) -> bool:
        """Return whether the script has ended. If it has, or its time to stop is over, kill all that is left of it."""
        is_alive = self.child.poll() is None
        if is_alive and (self.kill_at is None or time.monotonic() < self.kill_at):
            return False
        for group in _groups_below(self.child.pid) if is_alive else [self.child.pid]:
            _signal_group(group, signal.SIGKILL)
        code = self.child.wait()
        if self.kill_at is None and not self.folder.exit_status.exists():
            # The script was killed, or had a syntax error, before it could write its status.
            with contextlib.suppress(OSError):
                files.write_atomically(self.folder.exit_status, f"{code if code >= 0 else 128 - code}\n")
        return True


def _signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _groups_below(leader: int) -> set[int]:
    """Find the process groups of a group leader and of its descendants, which may have started groups of their own."""
    children = defaultdict(list)
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            _, parent, group, *_ = (path / "stat").read_bytes().rpartition(b")")[2].split()
            children[int(parent)].append((int(path.name), int(group)))
    family = [(leader, leader)]
    for pid, _ in family:
        family.extend(children.pop(pid, ()))
    return {group for _, group in family}


def _succeeds(path: Path) -> bool:
    """Wait for the job in a folder, and return whether it succeeded."""
    record = files.load(path / "job.json", JobRecord, fix="")
    job = WatchedJob(JobFolder(path=path), record, Jobs(Layout(path.parents[1])))
    while not job.done:
        try:
            for _ in poll([job]):
                time.sleep(0 if job.done else 1)
        except HpcenvError:
            # This job waits even if Slurm is down for hours: nobody is there to submit it again.
            time.sleep(30)
    return job.latest.state == JobState.COMPLETED


def _parent_has_died(folder: JobFolder) -> bool:
    with contextlib.suppress(OSError):
        return not owner.may_be_alive(folder.parent_process.read_text())
    return False


def main(folder: JobFolder) -> None:
    options = files.load(folder.path / "local.json", RunnerOptions, fix="")
    if not all(_succeeds(path) for path in options.after):
        folder.cancelled.touch()
        return
    waiting = [folder.of_task(index) for index in options.array.indices] if options.array else [folder]
    running: list[_Script] = []
    cancelled = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: cancelled.set())
    while running or waiting:
        while waiting and len(running) < options.at_once:
            running.append(_Script(waiting.pop(0)))
        time.sleep(0.1)
        if cancelled.is_set() or _parent_has_died(folder):
            waiting.clear()
            with contextlib.suppress(OSError):
                folder.cancelled.touch()
            for script in running:
                script.stop()
        for script in running:
            if options.minutes and time.monotonic() - script.started_at > options.minutes * 60:
                script.stop(" DUE TO TIME LIMIT")
        running = [script for script in running if not script.reap()]


if __name__ == "__main__":
    main(JobFolder(path=Path(sys.argv[1])))
