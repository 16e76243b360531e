"""What the workflows return. `--json` prints these as they are."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import PlainSerializer, PlainValidator

from hpcenv.spec.job import JobKind
from hpcenv.spec.model import Model
from hpcenv.spec.packages import Change, Framework, Package, Request, SolveTarget
from hpcenv.spec.recipe import CudaSource, Kind
from hpcenv.spec.report import Check, Finding, Report, ScriptReport
from hpcenv.spec.target import Target
from hpcenv.spec.usage import Usage


class NodeVerdict(Model):
    node: str
    kind: str
    status: Literal["pass", "fail", "skip"]
    driver_version: str | None = None
    train_seconds: float | None = None
    gflops: float | None = None
    marks: tuple[str, ...] = ()
    """Any of sick, slow and odd-driver; or, for a node that was skipped, busy, down or refused."""
    detail: str = ""


class Verification(Model):
    ok: bool
    reports: tuple[Report, ...]
    folder: Path
    """The job's script, logs and raw facts."""
    findings: tuple[Finding, ...] = ()
    """The causes that `explain` found for a failure."""
    nodes: tuple[NodeVerdict, ...] = ()
    exclude: tuple[str, ...] = ()


class Fit(Model):
    ok: bool
    reports: tuple[Report, ...]
    advice: str | None = None
    """Where only some targets fit, how to ask for those."""
    packages: tuple[Package, ...] | None = None
    download_bytes: int | None = None
    """With `resolve`, the exact packages that were judged, and the size of all their files."""
    cached_bytes: int | None = None
    """The part of that which is in the cache already."""


class ScriptFit(Fit):
    """The result of checking an sbatch script. It has one report, and each check has its line."""

    reports: tuple[ScriptReport, ...]


class ProbeResult(Model):
    kind: str
    node: str | None
    """None if the job never ran."""
    problem: str | None


class SiteSummary(Model):
    ok: bool = True
    name: str | None
    file: Path | None
    targets: tuple[Target, ...]
    probes: tuple[ProbeResult, ...] = ()


class Verdict(Model):
    """An environment's latest report, in brief."""

    ok: bool
    created: datetime
    node: str | None
    device: Literal["GPU", "CPU"] | None
    """What it trained on, if it trained."""
    stale: str | None
    """What has changed since the report."""


class EnvironmentSummary(Model):
    name: str
    kind: Kind
    path: Path
    present: bool
    """False once the build's files are gone, as after a purge of scratch."""
    build: str
    created: datetime
    recipe: str
    framework: Framework | None
    gpu: bool
    cuda: CudaSource | None
    modules: tuple[str, ...]
    lock: Path | None
    image: str | None
    digest: str | None
    adopted: bool
    packed: bool
    shared: Path | None
    """The group's store that it is in, if not in the user's own."""
    verdict: Verdict | None
    ready: bool | None = None
    """False if a package is broken. None if its packages have not been tried."""
    checks: tuple[Check, ...] = ()
    """Each package that is broken (`fail`), doubtful (`warn`) or not proved here (`skip`)."""
    project: Path | None = None
    """The folder of the file that it was made from."""
    stale: bool = False
    """That file has changed since."""


class BuildSummary(Model):
    build: str
    created: datetime
    present: bool
    current: bool


class Environment(EnvironmentSummary):
    packages: tuple[Package, ...]
    activation: Path
    """A static script that defines `hpcenv_activate`."""
    python: Path | None = None
    """An interpreter whose path never moves. It enters the current build."""
    builds: tuple[BuildSummary, ...] = ()
    changes: tuple[Change, ...] | None = None
    """How it differs from the build that had the name until this command."""
    last_report: Report | None = None
    verification: Verification | None = None
    """Set by `create --verify`."""


class Listing(Model):
    environments: tuple[EnvironmentSummary, ...]
    problems: tuple[str, ...] = ()


class Plan(Model):
    """What `create` would do. Unless it is pinned or resolved, `packages` holds the versions that it would ask for."""

    name: str
    kind: Kind
    path: Path
    dry_run: bool = True
    pinned: bool
    request: Request
    aim: SolveTarget
    cuda: CudaSource | None
    modules: tuple[str, ...]
    packages: tuple[Package, ...]
    packed: bool = False
    sources: tuple[str, ...] = ()
    """The packages that would be built from source."""
    resolved: bool = False
    download_bytes: int | None = None
    """If it is resolved, the size of all the packages' files."""
    cached_bytes: int | None = None
    """The part of that which is in the cache already."""
    fit: Fit | None = None
    """If it is resolved, the verdict for each target."""
    not_judged: str | None = None
    """What the plan was not checked for."""


class Removal(Model):
    name: str
    deleted: tuple[Path, ...]
    kept: tuple[Path, ...]
    """Builds that a job or a process still uses."""
    reasons: dict[Path, str] = {}
    """Why each of those was kept."""


class Cleaning(Model):
    dry_run: bool
    deleted: tuple[Path, ...]
    """Builds, and wheels that were built for them."""
    kept: tuple[Path, ...]
    """Builds with no name that a job or a process still uses, or that are being made."""
    reasons: dict[Path, str] = {}
    """Why each of those was kept."""
    cached_packages: int
    """How many were deleted from the cache."""
    freed_bytes: int
    freed_inodes: int


class Written(Model):
    """A file that was made for an environment: a lock, an export, a modulefile or a kernel."""

    name: str
    file: Path | None
    text: str | None = None
    sha256: str | None = None
    size: int | None = None


class RecipeSummary(Model):
    name: str
    kind: Kind
    command: str
    description: str
    file: Path


class RecipeListing(Model):
    recipes: tuple[RecipeSummary, ...]
    problems: tuple[str, ...] = ()


def _path(text: str | Path) -> Path:
    """Make a Path. pydantic's own validator makes each one twice, which is slow for thousands of jobs."""
    return Path(text)


class JobStatus(Model):
    job_id: str | None
    name: str
    kind: JobKind
    state: str
    """Slurm's name for the state; DRY_RUN for a job that was only shown."""
    ended: bool = False
    exit_code: int | None = None
    reason: str = ""
    node: str | None = None
    submitted: datetime | None = None
    environments: tuple[str, ...] = ()
    folder: Annotated[Path, PlainValidator(_path), PlainSerializer(str, when_used="json")] | None = None
    tasks: dict[str, int] = {}
    """For an array, how many tasks are in each state."""
    cluster: str | None = None
    """None for a job that runs without Slurm, or if the cluster's name is not known."""
    command: tuple[str, ...] = ()
    commit: str | None = None
    """The git commit of the folder that it was submitted in."""
    has_edits: bool = False
    """Tracked files differed from that commit, or the code changed in the queue."""
    has_snapshot: bool = False
    elapsed_seconds: int | None = None
    """For an array, from its first task's start. None if it has not started, or if that is not known."""


class JobListing(Model):
    jobs: tuple[JobStatus, ...]
    problems: tuple[str, ...] = ()


class RoleSummary(Model):
    """What each task of a role has."""

    name: str
    tasks: int
    cpus: int | None
    memory_mb: int | None
    gpus: int
    environment: str | None = None


class Service(Model):
    job_id: str
    node: str
    port: int
    url: str
    """Includes the secret token. It works once `tunnel` is running."""
    tunnel: str | None
    direct_url: str


class Submitted(JobStatus):
    roles: tuple[RoleSummary, ...]
    script: str | None = None
    """Set by a dry run."""
    warnings: tuple[str, ...] = ()
    """The parts of a job file that are ignored, or that will fail with no network."""
    findings: tuple[Finding, ...] = ()
    service: Service | None = None
    usage: Usage | None = None
    """Set after a wait."""
    resubmit: str | None = None
    """As in an Explanation."""


class Log(Model):
    task: str | None
    stream: Literal["stdout", "stderr"]
    file: Path
    text: str


class Logs(Model):
    job_id: str | None
    state: str
    logs: tuple[Log, ...]
