"""A build: one immutable installed copy of a lock, with all that is needed to enter it."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from hpcenv.spec.model import FormatVersion, Model
from hpcenv.spec.packages import Framework, Package
from hpcenv.spec.recipe import CudaSource, Kind


class ModuleSetup(Model):
    """Modules, by their full names, and how to load them in a shell that has no `module` function."""

    command: Path
    init: Path | None = None
    paths: tuple[str, ...] = ()
    purge: bool = True
    load: tuple[str, ...] = ()


class Runtime(Model):
    """Apptainer or Singularity, and how it is able to run here."""

    program: Path
    version: str
    setuid: bool = False
    user_namespace: bool = False


class Image(Model):
    uri: str
    digest: str | None
    sif_sha256: str | None
    runtime: Runtime


class Build(Model):
    format: FormatVersion = 1
    id: str
    name: str
    kind: Kind
    path: Path
    created: datetime
    recipe: str
    inputs: str
    """A hash of what was asked for, to tell whether asking again needs a new build."""
    python: str | None = None
    framework: Framework | None = None
    gpu: bool = False
    cuda: CudaSource | None = None
    modules: ModuleSetup | None = None
    variables: dict[str, str] = {}
    library_path: Path | None = None
    hooks: tuple[Path, ...] = ()
    cuda_data: Path | None = None
    """Where XLA is to find ptxas and libdevice."""
    architecture: str | None = None
    glibc: str | None = None
    origin: Literal["built", "adopted", "visited"] = "built"
    """The files of the last two are the user's. One that is only visited is entered with no shield against leaks."""
    is_venv: bool = False
    image: Image | None = None
    packages: tuple[Package, ...] = ()

    @property
    def witness(self) -> Path:
        """A file whose absence shows that the build was deleted, or that a node cannot see it."""
        if self.kind == "container":
            return self.path
        return Path(self.python) if self.python else self.path / "conda-meta"
