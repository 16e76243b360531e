"""The nodes that an environment must run on: as Slurm lists them, as they were seen, and as they are judged."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator

from hpcenv.spec.model import FormatVersion, Line, Model
from hpcenv.spec.versions import checked_version

Vendor = Literal["NVIDIA", "AMD", "Intel"]
Version = Annotated[str, AfterValidator(checked_version)]


class Machine(Model):
    """What decides whether a build runs. A value that is not known is None."""

    architecture: Literal["x86_64", "aarch64", "ppc64le"] | None = None
    glibc: Version | None = None
    driver: Version | None = None
    compute_cap: Version | None = None


class NodeKind(Machine):
    """Nodes of one partition that Slurm describes alike. A profile may add what is known of them."""

    partition: Line
    gpu: Line | None = None
    """The GRES type; `any` for GPUs that have none."""
    gpus_per_node: int = 0
    mig: bool = False
    features: tuple[Line, ...] = ()
    max_time: Line | None = None


class Containers(Model):
    """What a node offers an unprivileged container."""

    runtime: str | None
    user_namespaces: bool
    fuse: bool


class Observation(Machine):
    """What one job saw of one node."""

    node: str
    created: datetime
    source: Literal["probe", "verify"]
    job_id: str | None = None
    gpu: str | None = None
    vendor: Vendor | None = None
    containers: Containers | None = None
    problem: str | None = None


class NodeHistory(Model):
    format: FormatVersion = 1
    observations: tuple[Observation, ...] = ()
    """Oldest first."""

    def known(self) -> Observation | None:
        """The latest value of each fact. One that a later job failed to see stays as it was last seen."""
        facts: dict[str, object] = {}
        for observation in self.observations:
            facts |= {key: value for key, value in observation if value is not None}
        if not facts:
            return None
        # The date is the driver's, which is the fact that goes out of date.
        dated = next((one for one in reversed(self.observations) if one.driver), self.observations[-1])
        return Observation.model_validate(facts | {"problem": self.observations[-1].problem, "created": dated.created})


class Target(Machine):
    """Nodes that are alike in all that is known of them."""

    name: str
    has_gpu: bool
    gpu: str | None = None
    vendor: Vendor | None = None
    gres_type: str | None = None
    features: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    containers: Containers | None = None
    observed: datetime | None = None
    problem: str | None = None
    imagined: bool = False
    """Described on the command line, so that nothing more can be found out about it."""
