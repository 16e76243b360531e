"""The GPUs of one node, as its driver reports them. A value that was not reported is None."""

from hpcenv.spec.model import Model


class MigSlice(Model):
    """One MIG device. A job that is given it has this memory, not the card's."""

    index: int | None = None
    profile: str | None = None
    uuid: str | None = None
    memory_total_mib: int | None = None


class Gpu(Model):
    """One physical card. With `name_truncated`, `name` is only the start of its name, then dots."""

    index: int | None = None
    name: str | None = None
    name_truncated: bool = False
    uuid: str | None = None
    bus_id: str | None = None
    memory_total_mib: int | None = None
    compute_cap: str | None = None
    mig_enabled: bool | None = None
    mig_devices: int = 0
    mig_slices: list[MigSlice] = []


class DriverFailure(Model):
    """Why nvidia-smi reported no GPU at all."""

    id: str
    cause: str
    fix: str


class GpuInventory(Model):
    """What one run of nvidia-smi says. `cuda_version` is the newest that the driver runs, not a toolkit's."""

    driver_version: str | None = None
    cuda_version: str | None = None
    # More than len(gpus) when nvidia-smi was asked for some of them with -i.
    attached_gpus: int | None = None
    gpus: list[Gpu] = []
    problems: list[str] = []
    failure: DriverFailure | None = None
