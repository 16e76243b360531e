"""Ask Slurm about jobs. Its --json output ignores filters in 22.05, so these functions ask for delimited text."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from hpcenv import process
from hpcenv.errors import ProcessError
from hpcenv.spec.job import JobRecord, JobState

_TIMEOUT = 60
# A command line has room for this many job ids.
_MAX_IDS = 10_000


@dataclass(frozen=True)
class SlurmState:
    """What squeue or sacct says about a job."""

    state: JobState
    reason: str = ""
    node: str | None = None
    partition: str = ""
    exit_code: int | None = None


Queue = dict[str, SlurmState]
"""By job id or, for an array, by JOB_TASK."""


def is_installed() -> bool:
    """Return whether there is a cluster to submit to. A workstation may have Slurm's programs and no cluster."""
    if not all(shutil.which(program) for program in ("sbatch", "squeue", "srun")):
        return False
    if "SLURM_CONF" in os.environ or os.path.exists("/etc/slurm/slurm.conf"):
        return True
    # This reads the configuration, from wherever the site keeps it, and asks the controller nothing more.
    stderr = process.run(["sbatch", "--version"], timeout=_TIMEOUT, check=False).stderr
    return "Could not establish a configuration source" not in stderr


def in_job() -> bool:
    """Return whether this is a job's node. salloc sets the job's id in a shell that is still on the login node."""
    return "SLURM_JOB_ID" in os.environ and "SLURMD_NODENAME" in os.environ


def on_login_node() -> bool:
    return is_installed() and not in_job()


def allocated_cpus() -> int | None:
    """Return this job's share of the node, which not every site enforces."""
    count = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return int(count) if in_job() and count.isdigit() else None


def allocated_gpus() -> int:
    devices = os.environ.get("CUDA_VISIBLE_DEVICES", "") if in_job() else ""
    return sum(device not in ("", "NoDevFiles") for device in devices.split(","))


def output_of(*command: str) -> str:
    # Users set variables such as SQUEUE_PARTITION for their own listings. Here they would hide jobs.
    filters = ("SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_", "SCONTROL_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(filters)}
    return process.run(command, timeout=_TIMEOUT, env=env | {"SLURM_TIME_FORMAT": "%s"}).stdout


def rows_of(*command: str) -> list[list[str]]:
    """Run a command that prints fields with | between them, and split its lines."""
    return [re.split(r"\s*\|\s*", line.strip()) for line in output_of(*command).splitlines() if "|" in line]


def parse_node(text: str) -> str | None:
    return None if text in ("", "(null)", "None assigned") else text


def parse_state(text: str) -> JobState:
    """Parse a state that may have more words after it, such as "CANCELLED by 1000"."""
    return JobState(text.partition(" ")[0])


def parse_exit_code(state: JobState, text: str) -> int | None:
    """Turn STATUS:SIGNAL into a shell's exit status. Slurm also writes 0:0 for a job that did not exit by itself."""
    match = re.fullmatch(r"(\d+):(\d+)", text)
    if match is None or state not in (JobState.COMPLETED, JobState.FAILED):
        return None
    status, signal = int(match[1]), int(match[2])
    return 128 + signal if signal and not status else status


def _squeue(selection: str) -> Queue:
    """Read the queue. A heterogeneous job has the state of its first part that has not ended."""
    try:
        rows = rows_of("squeue", "--noheader", "--all", "--array", "--states=all", selection, "--format=%i|%T|%N|%P|%r")
    except ProcessError as error:
        if "Invalid job id" in error.stderr:
            return {}
        raise
    queue: Queue = {}
    for part_id, state, node, partition, reason, *_ in sorted(rows):
        job_id = part_id.partition("+")[0]
        part = SlurmState(parse_state(state), "" if reason == "None" else reason, parse_node(node), partition)
        if job_id not in queue or (queue[job_id].state.is_final and not part.state.is_final):
            queue[job_id] = part
    return queue


def queue_for(records: Sequence[JobRecord]) -> Queue | None:
    """Ask squeue about jobs that have not ended. Return None if none of them is on this cluster."""
    job_ids = [job.job_id for job in records if job.state is None and job.on_slurm and not is_elsewhere(job)]
    if not job_ids or not is_installed():
        return None
    return _squeue(f"--jobs={job_ids[0]}" if len(job_ids) == 1 else f"--user={os.getuid()}")


def queue_state(job_id: str) -> SlurmState | None:
    """Ask squeue about one job. For an array, prefer a running task, and then any task that has not ended."""
    tasks = _squeue(f"--jobs={job_id}").values()
    return min(tasks, key=lambda task: (task.state.is_final, task.state != JobState.RUNNING), default=None)


def accounted_states(job_ids: Sequence[str]) -> Queue:
    """Ask sacct about jobs. The result is empty on a cluster with no accounting."""
    states: Queue = {}
    with contextlib.suppress(ProcessError):
        rows = rows_of("sacct", "-nPX", f"--jobs={','.join(job_ids[:_MAX_IDS])}", "-o", "JobID,State,NodeList,ExitCode")
        for part_id, state_text, node, exit_code in rows:
            state = parse_state(state_text)
            part = SlurmState(state, node=parse_node(node), exit_code=parse_exit_code(state, exit_code))
            states.setdefault(part_id.partition("+")[0], part)
    return states


def accounted_state(job_id: str) -> SlurmState | None:
    return next(iter(accounted_states([job_id]).values()), None)


def is_active(job_id: str) -> bool:
    """Return whether a job may still be queued or running. If Slurm does not answer, it may."""
    try:
        queued = queue_state(job_id)
    except ProcessError:
        return True
    return queued is not None and not queued.state.is_final


def job_writing_in(folder_name: str) -> str | None:
    """Find this user's job whose log is in a folder of that name, if Slurm answers."""
    with contextlib.suppress(ProcessError):
        fields = "--Format=ArrayJobID:30|,StdOut:4096|"
        for job_id, *log in rows_of("squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", fields):
            if f"/{folder_name}/" in "|".join(log):
                return job_id
    return None


def cancel(job_id: str) -> None:
    output_of("scancel", job_id)


def cluster_name() -> str:
    settings = process.run(["scontrol", "show", "config"], timeout=_TIMEOUT, check=False).stdout
    match = re.search(r"^ClusterName\s*= (\S+)", settings, re.MULTILINE)
    return match[1] if match else ""


def configured_cluster() -> str | None:
    """Read the cluster's name from slurm.conf, without asking Slurm."""
    for path in (os.environ.get("SLURM_CONF", ""), "/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"):
        with contextlib.suppress(OSError), open(path, errors="replace") as stream:
            match = re.search(r"(?im)^\s*ClusterName\s*=\s*([\w.-]+)", stream.read())
            return match[1].lower() if match else None
    return None


def is_elsewhere(record: JobRecord) -> bool:
    """Return whether a job is on another cluster that shares this home. There, its id means another job."""
    return record.on_slurm and record.cluster is not None and configured_cluster() not in (None, record.cluster)


def expand_hosts(hosts: str | None) -> set[str]:
    """Return the names in a list such as gpu[01-04],cpu7."""
    return set(output_of("scontrol", "show", "hostnames", hosts).split()) if hosts else set()
