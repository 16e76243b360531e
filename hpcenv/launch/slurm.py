"""Questions to Slurm. Its --json output ignores filters in 22.05, so these ask for delimited text."""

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


@dataclass(frozen=True)
class SlurmState:
    state: str
    reason: str = ""
    node: str = ""
    partition: str = ""

    @property
    def ended(self) -> bool:
        return JobState(self.state).is_final


def is_installed() -> bool:
    """Whether there is a cluster to submit to. A workstation may have Slurm's programs and no cluster."""
    if not all(shutil.which(program) for program in ("sbatch", "squeue", "srun")):
        return False
    if "SLURM_CONF" in os.environ or os.path.exists("/etc/slurm/slurm.conf"):
        return True
    # This reads the configuration, from wherever the site keeps it, and asks the controller nothing more.
    said = process.run(["sbatch", "--version"], timeout=_TIMEOUT, check=False).stderr
    return "Could not establish a configuration source" not in said


def in_job() -> bool:
    """Whether this is a job's node. salloc sets the job's id in a shell that is still on the login node."""
    return "SLURM_JOB_ID" in os.environ and "SLURMD_NODENAME" in os.environ


def on_login_node() -> bool:
    return is_installed() and not in_job()


def allocated_cpus() -> int | None:
    """This job's share of the node, which not every site enforces."""
    count = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return int(count) if in_job() and count.isdigit() else None


def allocated_gpus() -> int:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", "") if in_job() else ""
    return sum(entry not in ("", "NoDevFiles") for entry in listed.split(","))


def output_of(*command: str) -> str:
    # Users set SQUEUE_PARTITION and the like for their own eyes; here they would hide the job.
    own = ("SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_", "SCONTROL_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    return process.run(command, timeout=_TIMEOUT, env=env | {"SLURM_TIME_FORMAT": "%s"}).stdout


def ask(*command: str) -> list[list[str]]:
    return [[field.strip() for field in line.split("|")] for line in output_of(*command).splitlines() if "|" in line]


def _queued(*selection: str) -> dict[str, SlurmState]:
    """By job, or for an array by JOB_TASK. Of a heterogeneous job, the first part that has not ended."""
    found: dict[str, SlurmState] = {}
    rows = ask("squeue", "--noheader", "--all", "--array", "--states=all", *selection, "--format=%i|%T|%N|%P|%r")
    for whole_id, state, node, partition, reason, *_ in sorted(rows):
        job_id = whole_id.partition("+")[0]
        if job_id not in found or (found[job_id].ended and not JobState(state).is_final):
            found[job_id] = SlurmState(state, "" if reason == "None" else reason, node, partition)
    return found


def queue_states(job_ids: Sequence[str]) -> dict[str, SlurmState]:
    """Those of the jobs that Slurm has not forgotten. Raises ProcessError if the controller does not answer."""
    try:
        return _queued(f"--jobs={','.join(job_ids)}")
    except ProcessError as error:
        if "Invalid job id" in error.stderr:
            return {}
        raise


def own_queue() -> dict[str, SlurmState]:
    return _queued(f"--user={os.getuid()}")


def queue_state(job_id: str) -> SlurmState | None:
    """Of an array, a task that has not ended if there is one, and a running one first."""
    return min(queue_states([job_id]).values(), key=lambda one: (one.ended, one.state != "RUNNING"), default=None)


def accounted_states(job_ids: Sequence[str]) -> dict[str, SlurmState]:
    """What accounting remembers; nothing where there is none."""
    found: dict[str, SlurmState] = {}
    with contextlib.suppress(ProcessError):
        for job_id, state, node in ask("sacct", "-nPX", f"--jobs={','.join(job_ids)}", "--format=JobID,State,NodeList"):
            # States read like "CANCELLED by 1000".
            known = SlurmState(state.partition(" ")[0], node="" if node == "None assigned" else node)
            found.setdefault(job_id.partition("+")[0], known)
    return found


def accounted_state(job_id: str) -> SlurmState | None:
    return next(iter(accounted_states([job_id]).values()), None)


def is_active(job_id: str) -> bool:
    """Whether a job may still be queued or running. In doubt, it may."""
    try:
        state = queue_state(job_id)
    except ProcessError:
        return True
    return state is not None and not state.ended


def job_writing_in(folder_name: str) -> str | None:
    """This user's job whose log is in a folder of that name, if Slurm answers and has one."""
    with contextlib.suppress(ProcessError):
        fields = "--Format=ArrayJobID:30|,StdOut:4096|"
        rows = ask("squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", fields)
        return next((job_id for job_id, *log in rows if f"/{folder_name}/" in "|".join(log)), None)
    return None


def cancel(job_id: str) -> None:
    ask("scancel", job_id)


def cluster_name() -> str:
    settings = process.run(["scontrol", "show", "config"], timeout=_TIMEOUT, check=False).stdout
    found = re.search(r"^ClusterName\s*= (\S+)", settings, re.MULTILINE)
    return found[1] if found else ""


def configured_cluster() -> str | None:
    """The cluster's name, if it can be had without asking Slurm."""
    for path in filter(None, (os.environ.get("SLURM_CONF"), "/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")):
        with contextlib.suppress(OSError), open(path, errors="replace") as stream:
            found = re.search(r"(?im)^\s*ClusterName\s*=\s*([\w.-]+)", stream.read())
            return found[1].lower() if found else None
    return None


def is_elsewhere(record: JobRecord) -> bool:
    """Clusters that share a home each count their jobs from 1."""
    return record.on_slurm and record.cluster is not None and configured_cluster() not in (None, record.cluster)


def expand_hosts(hosts: str) -> set[str]:
    """The names in a list such as gpu[01-04],cpu7."""
    return (
        set(process.run(["scontrol", "show", "hostnames", hosts], timeout=_TIMEOUT).stdout.split()) if hosts else set()
    )
