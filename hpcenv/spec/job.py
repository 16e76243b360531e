"""A job: commands, the builds that they run in, and resources."""

from pathlib import Path

from hpcenv.spec.build import Build
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.spec.resources import Resources


class Step(Model):
    """A command, in a build or straight on the node. With a `log`, its output goes there."""

    command: tuple[str, ...]
    build: Build | None = None
    log: Path | None = None


class JobFolder(Model):
    """The files of a job that hpcenv follows."""

    path: Path

    @property
    def script(self) -> Path:
        return self.path / "job.sh"

    @property
    def stdout(self) -> Path:
        return self.path / "stdout.log"

    @property
    def stderr(self) -> Path:
        return self.path / "stderr.log"

    @property
    def exit_status(self) -> Path:
        return self.path / "exit_status"


class Job(Model):
    """Steps that run one after another in one allocation. A step that fails does not stop the next."""

    steps: tuple[Step, ...]
    resources: Resources = Resources()
    binds: tuple[str, ...] = ()
    folder: JobFolder | None = None


class JobRecord(Model):
    """What is kept of a job: enough to know which builds it holds, and whether it has ended."""

    format: FormatVersion = 1
    builds: tuple[str, ...]
    owner: str
    """The process that submitted it, or that runs it where there is no Slurm."""
    job_id: str | None = None
    state: str | None = None
    """How it ended; None until then."""


class Outcome(Model):
    """How a job ended. `job_id` is None for one that ran without Slurm."""

    job_id: str | None
    state: str
    exit_code: int | None
    node: str | None = None
