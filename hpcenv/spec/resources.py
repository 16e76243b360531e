"""What a job asks Slurm for, in sbatch's own spellings."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PositiveInt, ValidationError, model_validator

from hpcenv.errors import InputError
from hpcenv.spec.document import plain_message
from hpcenv.spec.model import Line, Model, matching

GpuStyle = Literal["gres", "gpus", "gpus-per-node"]

_SHORT = {
    "a": "array", "A": "account", "c": "cpus-per-task", "C": "constraint", "d": "dependency", "D": "chdir",
    "e": "error", "G": "gpus", "J": "job-name", "L": "licenses", "M": "clusters", "n": "ntasks", "N": "nodes",
    "o": "output", "p": "partition", "q": "qos", "t": "time", "w": "nodelist", "x": "exclude",
}  # fmt: skip
# Slurm refuses two options of one group, so a default gives way to any member that the user chose.
_MEMORY = {"mem", "mem-per-cpu", "mem-per-gpu"}
_CPUS = {"cpus-per-task", "cpus-per-gpu"}
_GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
_GPU_GRES = re.compile(r"(?:gres[:/])?(?P<name>gpu|shard|mps)(?::(?P<model>.*?))??(?::(?P<count>\d+))?")


def _long_option(text: str) -> str:
    """Rewrite `-w n1` and `--nodelist n1` as `--nodelist=n1`."""
    text = text.strip()
    short = re.fullmatch(r"-([A-Za-z]) *(.+)", text)
    if short and short[1] in _SHORT:
        text = f"--{_SHORT[short[1]]}={short[2]}"
    match = re.fullmatch(r"--([a-z][a-z0-9_-]*)(?:(?:=| +)(.*))?", text)
    if not match or re.search(r" --[a-z]", text):
        raise ValueError(f"{text!r} should be one sbatch option in its long form, such as --exclude=node7")
    return f"--{match[1]}" if match[2] is None else f"--{match[1]}={match[2]}"


_FromNumber = BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)
NonEmpty = Annotated[Line, matching(r".+", "should be a name, and not be empty")]
_TIME = r"(?i)(\d+-)?\d+(:\d+){0,2}|infinite|unlimited"
Time = Annotated[str, _FromNumber, matching(_TIME, "should look like 30, 1:30:00 or 2-00:00")]
Memory = Annotated[str, _FromNumber, matching(r"(?i)\d+([KMGT]B?)?", "should look like 8000 (megabytes) or 8G")]
Gpus = Annotated[str, _FromNumber, matching(r"([\w.+-]+:)?\d+(,[\w.+-]+:\d+)*", "should look like 1 or v100:2")]
Nodes = Annotated[str, _FromNumber, matching(r"[1-9]\d*(-\d+)?", "should look like 1 or 2-4")]


class GpuRequest(Model):
    count: int
    model: str | None = None


class Resources(Model):
    """Options for sbatch. Those with no field of their own go in `sbatch`, as `--name=value`."""

    job_name: NonEmpty | None = None
    partition: NonEmpty | None = None
    account: NonEmpty | None = None
    qos: NonEmpty | None = None
    constraint: NonEmpty | None = None
    time: Time | None = None
    nodes: Nodes | None = None
    ntasks_per_node: PositiveInt | None = None
    cpus_per_task: PositiveInt | None = None
    mem: Memory | None = None
    mem_per_cpu: Memory | None = None
    gres: NonEmpty | None = None
    gpus: Gpus | None = None
    gpus_per_node: Gpus | None = None
    sbatch: tuple[Annotated[Line, AfterValidator(_long_option)], ...] = ()

    @model_validator(mode="after")
    def _is_consistent(self) -> "Resources":
        keys = [key for key, _ in self._pairs()]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise ValueError(f"--{repeated[0]} is given twice")
        memory = sorted(_MEMORY.intersection(keys))
        if len(memory) > 1:
            raise ValueError(f"--{memory[0]} and --{memory[1]} exclude each other")
        return self

    @classmethod
    def from_flags(cls, **values: Any) -> "Resources":
        """Make resources from a command's flags. A bad value raises an InputError that names its flag."""
        try:
            return cls.from_options(cls(**values).options())
        except ValidationError as error:
            problem = error.errors()[0]
            flag = f"--{str(problem['loc'][0]).replace('_', '-')}: " if problem["loc"] else ""
            raise InputError(flag + plain_message(problem), fix="write it as you would for sbatch") from None

    @classmethod
    def from_options(cls, options: dict[str, str | None]) -> "Resources":
        fields: dict[str, Any] = {"sbatch": []}
        for key, value in options.items():
            if value is not None and key != "sbatch" and key.replace("-", "_") in cls.model_fields:
                fields[key.replace("-", "_")] = value
            else:
                fields["sbatch"].append(f"--{key}" if value is None else f"--{key}={value}")
        return cls(**fields)

    def _pairs(self) -> list[tuple[str, str | None]]:
        fields = self.model_dump(exclude={"sbatch"}, exclude_none=True)
        pairs: list[tuple[str, str | None]] = [(key.replace("_", "-"), str(value)) for key, value in fields.items()]
        for option in self.sbatch:
            key, equals, value = option.removeprefix("--").partition("=")
            pairs.append((key, value if equals else None))
        return pairs

    def options(self) -> dict[str, str | None]:
        """Return every option by its long name. An option that takes no value has None."""
        return dict(self._pairs())

    def over(self, defaults: "Resources") -> "Resources":
        """Return these resources, with `defaults` for the options that they do not set."""
        chosen = self.options()
        taken = set(chosen)
        for group in (_MEMORY, _CPUS):
            if group & taken:
                taken |= group
        if self.gpu_request():
            taken.update(_GPU_COUNTS, ["gres"] if defaults._gpu_gres() else [])
        return self.from_options({key: value for key, value in defaults._pairs() if key not in taken} | chosen)

    def _gpu_gres(self) -> list[re.Match[str]]:
        entries = (self.options().get("gres") or "").split(",")
        return list(filter(None, map(_GPU_GRES.fullmatch, entries)))

    def for_install(self) -> "Resources":
        """Return the request for an install job, which needs no GPUs and no GPU partition."""
        return Resources(account=self.account, qos=self.qos) if self.gpu_request() else self

    def gpu_request(self) -> GpuRequest | None:
        """Return the GPUs asked for, in any of Slurm's styles. Other GRES, such as gpu-vram:32g, are not GPUs."""
        # A shard or an MPS share, however many are asked for, is part of one GPU.
        asked = [(gres["model"], int(gres["count"] or 1) if gres["name"] == "gpu" else 1) for gres in self._gpu_gres()]
        if not asked:
            value = next(filter(None, map(self.options().get, _GPU_COUNTS)), "")
            parts = (entry.rpartition(":") for entry in value.split(","))
            asked = [(model, int(count)) for model, _, count in parts if count.isdigit()]
        total = sum(count for _, count in asked)
        only_model = asked[0][0] if len(asked) == 1 else None
        return GpuRequest(count=total, model=only_model or None) if total else None

    def task_memory_mb(self, tasks_per_node: int = 1) -> int | None:
        """Return each task's share of the memory asked for, or None if none is asked for."""
        if self.mem:
            return megabytes(self.mem) // tasks_per_node or None
        if self.mem_per_cpu:
            return megabytes(self.mem_per_cpu) * (self.cpus_per_task or 1)
        return None

    def in_gpu_style(self, style: GpuStyle) -> "Resources":
        """Rewrite the GPU request in a site's style, if that cannot change its meaning."""
        options, request, entries = self.options(), self.gpu_request(), self._gpu_gres()
        given = ["gres" for _ in entries] + [key for key in _GPU_COUNTS if key in options]
        if request is None or given not in (["gres"], ["gpus"], ["gpus-per-node"]) or given == [style]:
            return self
        if entries and entries[0]["name"] != "gpu":
            return self
        # --gpus counts for the whole job and the others for each node.
        if "gpus" in (style, *given) and options.get("nodes", "1") != "1":
            return self
        gres = [entry for entry in (options.pop("gres", None) or "").split(",") if entry]
        gres = [entry for entry in gres if not _GPU_GRES.fullmatch(entry)]
        amount = options.pop(given[0], None) or ":".join(filter(None, [request.model, str(request.count)]))
        if style == "gres":
            gres = [*(f"gpu:{part}" for part in amount.split(",")), *gres]
        else:
            options[style] = amount
        return self.from_options(options | ({"gres": ",".join(gres)} if gres else {}))

    @property
    def partitions(self) -> list[str]:
        return self.partition.split(",") if self.partition else []

    @property
    def min_nodes(self) -> int:
        return int((self.nodes or "1").partition("-")[0])

    def __str__(self) -> str:
        return " ".join(self.arguments())

    def arguments(self) -> list[str]:
        return [f"--{key}" if value is None else f"--{key}={value}" for key, value in self._pairs()]


def minutes(time: str) -> float:
    """Convert a Slurm time limit to minutes. No limit is infinity."""
    days, _, clock = time.rpartition("-")
    if not clock[:1].isdigit():
        return float("inf")
    parts = [int(part) for part in clock.split(":")]
    weights = (60, 1, 1 / 60) if days or len(parts) == 3 else (1, 1 / 60)
    total = int(days or 0) * 1440 + sum(part * weight for part, weight in zip(parts, weights, strict=False))
    return total or float("inf")


def megabytes(memory: str) -> int:
    factor = {"K": 1 / 1024, "G": 1024, "T": 1024**2}.get(memory.upper().removesuffix("B")[-1], 1)
    return max(1, int(int(memory.rstrip("KMGTBkmgtb")) * factor))
