"""A job: commands, the builds that they run in, and resources."""

import re
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import ClassVar, Literal

from hpcenv.errors import InputError
from hpcenv.spec.build import Build
from hpcenv.spec.job_defaults import JobDefaults
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.spec.resources import Resources
from hpcenv.spec.roles import Role

MAX_ARRAY = 100_000
JobKind = Literal["batch", "roles", "shell", "serve", "bench", "own"]


class JobState(StrEnum):
    """The state of a job, by Slurm's name for it. A name that is not listed here is accepted, and is not final."""

    PENDING = "PENDING"
    RUNNING = "RUNNING"
    SUSPENDED = "SUSPENDED"
    REQUEUED = "REQUEUED"
    UNKNOWN = "UNKNOWN"
    DRY_RUN = "DRY_RUN"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMEOUT = "TIMEOUT"
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    NODE_FAIL = "NODE_FAIL"
    BOOT_FAIL = "BOOT_FAIL"
    PREEMPTED = "PREEMPTED"
    DEADLINE = "DEADLINE"
    REVOKED = "REVOKED"

    @classmethod
    def _missing_(cls, value: object) -> "JobState":
        # Slurm has more states, such as COMPLETING, and its releases add new ones.
        state = str.__new__(cls, value)
        state._name_ = state._value_ = str(value)
        return state

    def __reduce_ex__(self, _protocol: object) -> tuple[type["JobState"], tuple[str]]:
        # Early releases of Python 3.11 copy a member by its name, and an unlisted state is not found that way.
        return JobState, (self.value,)

    @property
    def is_final(self) -> bool:
        return self in _FINAL_STATES


_FINAL_STATES = {
    JobState.COMPLETED, JobState.FAILED, JobState.CANCELLED, JobState.TIMEOUT, JobState.OUT_OF_MEMORY,
    JobState.NODE_FAIL, JobState.BOOT_FAIL, JobState.PREEMPTED, JobState.DEADLINE, JobState.REVOKED,
}  # fmt: skip


class Array(Model):
    """sbatch's --array."""

    spec: str

    @classmethod
    def checked(cls, spec: str) -> "Array":
        if not re.fullmatch(r"\d{1,9}(-\d{1,9}(:[1-9]\d*)?)?(,\d{1,9}(-\d{1,9}(:[1-9]\d*)?)?)*(%[1-9]\d*)?", spec):
            raise InputError(f"--array {spec} is not a list of tasks", fix="write it as 0-99, 1,3,7 or 0-99%10")
        ranges = cls(spec=spec)._ranges()
        if not all(ranges) or sum(map(len, ranges)) > MAX_ARRAY:
            raise InputError(f"--array {spec} has no tasks, or over {MAX_ARRAY:,}", fix="give FIRST-LAST, such as 0-99")
        return cls(spec=spec)

    def _ranges(self) -> list[range]:
        parts = re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", self.spec.partition("%")[0])
        return [range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in parts]

    @property
    def indices(self) -> list[int]:
        return sorted(set().union(*self._ranges()))

    @property
    def throttle(self) -> int | None:
        return int(self.spec.partition("%")[2] or 0) or None


class Requeue(Model):
    seconds: int = 120
    """How long before the time limit the command gets SIGUSR1."""
    most: int = 10


class Step(Model):
    """A command, in a build or directly on the node. With a `log`, its output goes there."""

    command: tuple[str, ...]
    build: Build | None = None
    log: Path | None = None
    tasks: tuple[int, ...] = ()
    """The only tasks of an array that run it."""


@dataclass(frozen=True)
class _File:
    """An attribute of JobFolder that gives the path of one file. Each task has its own, unless it is `shared`."""

    name: str
    shared: bool = False

    def __get__(self, folder: "JobFolder", _: type) -> Path:
        return folder.path / (self.name if self.shared or folder.task is None else f"{folder.task}.{self.name}")


class JobFolder(Model):
    """The files of a job that hpcenv follows, or of one task of an array."""

    path: Path
    task: str | None = None
    script: ClassVar = _File("job.sh", shared=True)
    session: ClassVar = _File("session.sh", shared=True)
    secrets: ClassVar = _File("secrets.sh", shared=True)
    users_script: ClassVar = _File("script", shared=True)
    """A copy of the user's own sbatch script."""
    request: ClassVar = _File("request.json", shared=True)
    snapshot: ClassVar = _File("snapshot", shared=True)
    code_sums: ClassVar = _File("code.sha256", shared=True)
    code_changed: ClassVar = _File("code_changed", shared=True)
    """An empty file, which says that the job ran other code than was submitted."""
    resubmitted: ClassVar = _File("resubmitted", shared=True)
    """The names of the folders of the jobs that ran it again, one on each line."""
    distributed_script: ClassVar = _File("distributed.sh", shared=True)
    checks: ClassVar = _File("checks.json", shared=True)
    parent_process: ClassVar = _File("parent", shared=True)
    """While this file names a process, a job on this machine ends if that process dies."""
    stdout: ClassVar = _File("stdout.log")
    stderr: ClassVar = _File("stderr.log")
    exit_status: ClassVar = _File("exit_status")
    verdict: ClassVar = _File("verdict")
    """A state that only the script knows, such as TIMEOUT for work that is unfinished at its last requeue."""
    cancelled: ClassVar = _File("cancelled")
    """An empty file, which says that hpcenv cancelled the job or the task."""
    node: ClassVar = _File("node")
    """The node's name and Slurm's id for the job or task. The script writes them as it starts."""

    def of_task(self, task: int | str | None) -> "JobFolder":
        return JobFolder(path=self.path, task=None if task is None else str(task))


class Job(Model):
    """Steps that run one after another in one allocation. A step that fails does not stop the next."""

    steps: tuple[Step, ...] = ()
    resources: Resources = Resources()
    binds: tuple[str, ...] = ()
    folder: JobFolder | None = None
    variables: dict[str, str] = {}
    secrets: dict[str, str] = {}
    """More variables, which are never written in the script."""
    defaults: JobDefaults = JobDefaults()
    """Variables that it gets unless they are set."""
    installs: bool = False
    """It installs or builds packages, so it needs the network and gets no `defaults`."""
    array: Array | None = None
    requeue: Requeue | None = None
    stage: tuple[Path, ...] = ()
    stage_root: Path = Path("/tmp")
    roles: tuple[Role, ...] = ()
    """In place of steps: tasks that run side by side."""
    components: tuple[Resources, ...] = ()
    """The requests of a heterogeneous job's components, after the first, which is `resources`."""
    retries: int = 0
    holds: tuple[Build, ...] = ()
    """Builds that are entered in its allocation, but not by its script."""
    directives: tuple[dict[str, str | None], ...] = ()
    """Set for a user's own script, to its options for each component. The one step starts it."""
    interpreter_words: int = 0
    """How many words of that step's command come before the script's path."""
    stdout: str | None = None
    stderr: str | None = None
    """sbatch's --output and --error, if the logs are not to be in the job's folder."""
    snapshot: bool = False
    distributed: int = 0
    """If it is not 0, the one step runs as this many tasks."""

    @property
    def overwrites_logs(self) -> bool:
        """Whether another run would write over one of its logs, since that has no job id in its name."""
        options = (self.directives[0] if self.directives else {}) | self.resources.options()
        if self.requeue or options.get("open-mode") == "append":
            return False
        names = (self.stdout, self.stderr, options.get("output"), options.get("error"))
        return any(name and not re.search(r"%\d*[AjJ]", name) for name in names)

    @property
    def builds(self) -> list[Build]:
        builds = (*(step.build for step in self.steps), *(role.build for role in self.roles), *self.holds)
        return list({build.id: build for build in builds if build}.values())


class JobRecord(Model):
    """What is kept of a job: enough to know which builds it holds, and whether it has ended."""

    format: FormatVersion = 1
    builds: tuple[str, ...]
    owner: str
    """The process that submitted it, or that runs it where there is no Slurm."""
    job_id: str | None = None
    cluster: str | None = None
    """Where it went."""
    submitted_from: str | None = None
    """The cluster of the machine that submitted it."""
    accepted: bool = False
    """sbatch accepted it, even if it gave no id."""
    after: tuple[str, ...] = ()
    """The names of the folders of the jobs that must succeed first."""
    state: JobState | None = None
    """How it ended; None until then."""
    exit_code: int | None = None
    node: str | None = None
    kind: JobKind = "own"
    """`own` is for the jobs that hpcenv runs for itself, such as those of `verify`."""
    name: str = ""
    submitted: datetime | None = None
    array: Array | None = None
    tasks: tuple[str, ...] = ()
    """The tasks of a job with roles, as ROLE-INDEX."""
    requeues: bool = False
    task_states: dict[str, int] = {}
    command: tuple[str, ...] = ()
    """As the user gave it: a command, or a script or job file with its arguments."""
    commit: str | None = None
    has_edits: bool = False
    has_snapshot: bool = False
    elapsed_seconds: int | None = None

    @property
    def task_names(self) -> list[str]:
        return [*map(str, self.array.indices)] if self.array else list(self.tasks)

    @property
    def on_slurm(self) -> bool:
        return (self.job_id or "").isdigit()


class Outcome(Model):
    """How a job ended. `job_id` is None for one that ran without Slurm."""

    job_id: str | None
    state: JobState
    exit_code: int | None
    node: str | None = None
