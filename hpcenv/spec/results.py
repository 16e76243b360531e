"""What the workflows return. `--json` prints these as they are."""

from datetime import datetime
from pathlib import Path

from hpcenv.spec.model import Model
from hpcenv.spec.packages import Framework, Package, Request
from hpcenv.spec.recipe import CudaSource, Kind
from hpcenv.spec.report import Report


class Verification(Model):
    ok: bool
    reports: tuple[Report, ...]
    folder: Path
    """The job's script, logs and raw facts."""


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
