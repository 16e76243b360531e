"""What the workflows return. `--json` prints these as they are."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from hpcenv.spec.finding import Finding
from hpcenv.spec.model import Model
from hpcenv.spec.packages import Aim, Framework, Package, Request
from hpcenv.spec.recipe import CudaSource, Kind
from hpcenv.spec.report import Report
from hpcenv.spec.target import Target


class NodeVerdict(Model):
    node: str
    kind: str
    status: Literal["pass", "fail", "skip"]
    driver_version: str | None = None
    train_seconds: float | None = None
    marks: tuple[str, ...] = ()
    """Of sick, slow and odd-driver; or, for a node that was skipped, busy, down or refused."""
    detail: str = ""


class Verification(Model):
    ok: bool
    reports: tuple[Report, ...]
    folder: Path
    """The job's script, logs and raw facts."""
    findings: tuple[Finding, ...] = ()
    """What `explain` makes of a failure."""
    nodes: tuple[NodeVerdict, ...] = ()
    exclude: tuple[str, ...] = ()


class Fit(Model):
    ok: bool
    reports: tuple[Report, ...]
    advice: str | None = None
    """Where only some targets fit, how to ask for those."""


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
    """What has changed since."""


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
    verdict: Verdict | None


class Environment(EnvironmentSummary):
    packages: tuple[Package, ...]
    last_report: Report | None = None
    verification: Verification | None = None
    """Set by `create --verify`."""


class Listing(Model):
    environments: tuple[EnvironmentSummary, ...]
    problems: tuple[str, ...] = ()


class Plan(Model):
    """What `create` would do. With no pins, `packages` holds the version constraints that it would ask for."""

    name: str
    kind: Kind
    path: Path
    dry_run: bool = True
    pinned: bool
    request: Request
    aim: Aim
    cuda: CudaSource | None
    modules: tuple[str, ...]
    packages: tuple[Package, ...]


class Removal(Model):
    name: str
    deleted: tuple[Path, ...]
    kept: tuple[Path, ...]
    """Builds that a queued or running job still uses."""


class RecipeSummary(Model):
    name: str
    kind: Kind
    description: str
    file: Path


class RecipeListing(Model):
    recipes: tuple[RecipeSummary, ...]
    problems: tuple[str, ...] = ()
