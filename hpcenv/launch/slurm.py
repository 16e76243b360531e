"""Ask Slurm about jobs. Its --json output ignores filters in 22.05, so these functions ask for delimited text."""

import contextlib
import functools
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from hpcenv import process
from hpcenv.errors import HpcenvError, ProcessError
from hpcenv.spec.job import JobRecord, JobState

_TIMEOUT = 60
_clusters_flag: ContextVar[str | None] = ContextVar("clusters", default=None)
_timeout: ContextVar[float] = ContextVar("timeout", default=_TIMEOUT)


@dataclass(frozen=True)
class SlurmState:
    """What squeue or sacct says about a job."""

    state: JobState
    reason: str = ""
    node: str | None = None
    partition: str = ""
    exit_code: int | None = None
    cluster: str | None = None
    """Set only if the question named clusters."""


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


@contextlib.contextmanager
def choosing(clusters: str | None) -> Iterator[None]:
    """Apply a command's --clusters in this block."""
    token = _clusters_flag.set(clusters.lower() if clusters else _clusters_flag.get())
    try:
        yield
    finally:
        _clusters_flag.reset(token)


@contextlib.contextmanager
def waiting_at_most(seconds: float) -> Iterator[None]:
    """Give up sooner on each question to Slurm in this block."""
    token = _timeout.set(seconds)
    try:
        yield
    finally:
        _timeout.reset(token)


def clusters_flag() -> str | None:
    return _clusters_flag.get()


def chosen_clusters() -> str | None:
    """Return the clusters that a new job may go to, with commas between them. None is this machine's cluster."""
    # sbatch, too, prefers the first of these variables.
    from_variable = os.environ.get("SLURM_CLUSTERS") or os.environ.get("SBATCH_CLUSTERS") or ""
    return clusters_flag() or from_variable.lower() or None


def names_one_cluster(clusters: str) -> bool:
    return "," not in clusters and clusters != "all"


def is_chosen(cluster: str | None) -> bool:
    return not {cluster, "all"}.isdisjoint((chosen_clusters() or "").split(","))


def output_of(*command: str, clusters: str | None = None) -> str:
    """Run one of Slurm's commands on `clusters`, by default on this machine's cluster.

    sinfo is the exception. It describes the nodes that a new job can get, so it asks the chosen clusters.
    """
    # Users set variables such as SQUEUE_PARTITION for their own listings. Here they would hide jobs.
    filters = ("SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_", "SCONTROL_", "SLURM_CLUSTERS")
    env = {name: value for name, value in os.environ.items() if not name.startswith(filters)}
    program, *arguments = command
    if clusters := clusters or (chosen_clusters() if program == "sinfo" else None):
        arguments.insert(0, f"--clusters={clusters}")
    formats = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
    return process.run([program, *arguments], timeout=_timeout.get(), env=env | formats).stdout


def rows_of(*command: str, clusters: str | None = None) -> list[list[str]]:
    """Run a command that prints fields with | between them, and split its lines."""
    lines = output_of(*command, clusters=clusters).splitlines()
    return [re.split(r"\s*\|\s*", line.strip()) for line in lines if "|" in line]


def parse_time(text: str) -> float:
    return float(text) if text.isdigit() else 0.0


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


def parse_queued(state: str, node: str, partition: str, reason: str, *, cluster: str | None) -> SlurmState:
    reason = "" if reason == "None" else reason
    return SlurmState(parse_state(state), reason, parse_node(node), partition, cluster=cluster)


def add_part(queue: Queue, part_id: str, part: SlurmState) -> None:
    """Add a row of squeue. A heterogeneous job has the state of its first part that has not ended."""
    job_id = part_id.partition("+")[0]
    if job_id not in queue or (queue[job_id].state.is_final and not part.state.is_final):
        queue[job_id] = part


def squeue(*options: str, clusters: str | None = None) -> str:
    """List jobs in every partition and state, with a line for each task of an array."""
    try:
        return output_of("squeue", "--noheader", "--all", "--array", "--states=all", *options, clusters=clusters)
    except ProcessError as error:
        if "Invalid job id" in error.stderr:
            return error.stdout
        raise


def queue_state(job_id: str, clusters: str | None = None, *, only_own: bool = False) -> SlurmState | None:
    """Ask squeue about whichever job has an id now."""
    fields = "--Format=JobArrayID:|,Cluster:|,State:|,NodeList:|,Partition:|,Reason:|"
    user = [f"--user={os.getuid()}"] if only_own else []
    output = squeue(f"--jobs={job_id}", *user, fields, clusters=clusters)
    rows = [line.split("|") for line in output.splitlines() if "|" in line]
    queue: Queue = {}
    for part_id, cluster, state, node, partition, reason, *_ in sorted(rows):
        add_part(queue, part_id, parse_queued(state, node, partition, reason, cluster=cluster if clusters else None))
    return leading_state(queue)


def leading_state(queue: Queue) -> SlurmState | None:
    """Of an array's tasks, prefer one that is running, then one that has not ended, and then one that failed."""

    def rank(task: SlurmState) -> tuple[bool, bool, bool]:
        return task.state.is_final, task.state != JobState.RUNNING, task.state == JobState.COMPLETED

    return min(queue.values(), key=rank, default=None)


def accounted_state(job_id: str, clusters: str | None = None) -> SlurmState | None:
    """Ask sacct about the last job that had an id. For an array, prefer a task that did not succeed."""
    states = []
    with contextlib.suppress(ProcessError):
        rows = rows_of("sacct", "-nPX", f"--jobs={job_id}", "-o", "JobID,State", clusters=clusters)
        states = [SlurmState(parse_state(state)) for _, state in rows]
    return min(states, key=lambda task: task.state == JobState.COMPLETED, default=None)


def is_active(job_id: str) -> bool:
    """Return whether a job may still be queued or running. If Slurm does not answer, it may."""
    try:
        queued = queue_state(job_id)
    except ProcessError:
        return True
    return queued is not None and not queued.state.is_final


def cancel_on(cluster: str | None, job_id: str) -> None:
    output_of("scancel", job_id, clusters=cluster)


def cancel(job_id: str) -> None:
    """Cancel a job that this command has just started."""
    clusters = chosen_clusters()
    if clusters and not names_one_cluster(clusters):
        raise HpcenvError(f"job {job_id} may be on any of {clusters}", fix=f"run `hpcenv cancel {job_id}`")
    cancel_on(clusters, job_id)


def setting(name: str, cluster: str | None = None) -> str | None:
    """Ask the controller for one value of its configuration. Return None if it does not tell."""
    with contextlib.suppress(ProcessError):
        if match := re.search(rf"(?m)^{name}\s*= (\S+)", output_of("scontrol", "show", "config", clusters=cluster)):
            return match[1]
    return None


def cluster_name() -> str:
    """Ask for the name of the cluster that new jobs go to."""
    return setting("ClusterName", chosen_clusters()) or ""


def configured_cluster() -> str | None:
    """Return the name of this machine's cluster. Slurm is asked only if slurm.conf does not give it."""
    chosen_file = os.environ.get("SLURM_CONF")
    for path in [chosen_file] if chosen_file else ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"]:
        with contextlib.suppress(OSError), open(path, errors="replace") as stream:
            if match := re.search(r'(?im)^\s*ClusterName\s*=\s*"?([\w.-]+)', stream.read()):
                return match[1].lower()
            break
    place = tuple(map(os.environ.get, ("SLURM_CONF", "SLURM_CONF_SERVER", "PATH")))
    return _ask_cluster_name(place, time.monotonic() // 600)


@functools.lru_cache(maxsize=1)
def _ask_cluster_name(_place: object, _period: float) -> str | None:
    """The arguments only say when to ask again."""
    name = setting("ClusterName") if is_installed() else None
    return name.lower() if name else None


def is_elsewhere(record: JobRecord) -> bool:
    """Return whether a job may be on another cluster than this machine's. Here, its id would mean another job."""
    return record.on_slurm and record.cluster is not None and record.cluster != configured_cluster()


def can_reach(record: JobRecord) -> bool:
    """Return whether a job is on this machine's cluster, or on one that the user reaches with --clusters."""
    return not is_elsewhere(record) or record.submitted_from == configured_cluster() or is_chosen(record.cluster)


def expand_hosts(hosts: str | None) -> set[str]:
    """Return the names in a list such as gpu[01-04],cpu7."""
    return set(output_of("scontrol", "show", "hostnames", hosts).split()) if hosts else set()
