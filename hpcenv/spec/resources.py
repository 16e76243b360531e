"""What a job asks Slurm for, in sbatch's own spellings."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PositiveInt, ValidationError, model_validator

from hpcenv.errors import InputError
from hpcenv.spec.document import plain_message
from hpcenv.spec.model import Line, Model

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


def _shaped(pattern: str, example: str) -> Callable[[str], str]:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.IGNORECASE):
            raise ValueError(f"{value!r} should look like {example}")
        return value

    return check


def _long_option(text: str) -> str:
    """`-w n1`, `--nodelist n1` and `--nodelist=n1` as the last of these."""
    text = text.strip()
    if short := re.fullmatch(r"-([A-Za-z]) *(.+)", text):
        text = f"--{_SHORT[short[1]]}={short[2]}" if short[1] in _SHORT else text
    match = re.fullmatch(r"--([a-z][a-z0-9_-]*)(?:(?:=| +)(.*))?", text)
    if not match or re.search(r" --[a-z]", text):
        raise ValueError(f"{text!r} should be one sbatch option in its long form, such as --exclude=node7")
    return f"--{match[1]}" if match[2] is None else f"--{match[1]}={match[2]}"


def _split(option: str) -> tuple[str, str | None]:
    key, equals, value = option.removeprefix("--").partition("=")
    return key, value if equals else None


_FromNumber = BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)
Word = Annotated[Line, AfterValidator(_shaped(r".+", "a word, not nothing"))]
Time = Annotated[
    str, _FromNumber, AfterValidator(_shaped(r"(\d+-)?\d+(:\d+){0,2}|infinite|unlimited", "30, 1:30:00 or 2-00:00"))
]
Memory = Annotated[str, _FromNumber, AfterValidator(_shaped(r"\d+([KMGT]B?)?", "8000 (megabytes) or 8G"))]
Gpus = Annotated[str, _FromNumber, AfterValidator(_shaped(r"([\w.+-]+:)?\d+(,[\w.+-]+:\d+)*", "1 or v100:2"))]
Nodes = Annotated[str, _FromNumber, AfterValidator(_shaped(r"[1-9]\d*(-\d+)?", "1 or 2-4"))]


class GpuRequest(Model):
    count: int
    model: str | None = None


class Resources(Model):
    """Options for sbatch. Those with no field of their own go in `sbatch`, as `--name=value`."""

    job_name: Word | None = None
    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
    time: Time | None = None
    nodes: Nodes | None = None
    ntasks_per_node: PositiveInt | None = None
    cpus_per_task: PositiveInt | None = None
    mem: Memory | None = None
    mem_per_cpu: Memory | None = None
    gres: Word | None = None
    gpus: Gpus | None = None
    gpus_per_node: Gpus | None = None
    sbatch: tuple[Annotated[Line, AfterValidator(_long_option)], ...] = ()

    @model_validator(mode="after")
    def _is_consistent(self) -> "Resources":
        keys = [key for key, _ in self._pairs()]
        if repeated := next((key for key in keys if keys.count(key) > 1), None):
            raise ValueError(f"--{repeated} is given twice")
        if len(memory := sorted(_MEMORY.intersection(keys))) > 1:
            raise ValueError(f"--{memory[0]} and --{memory[1]} exclude each other")
        return self

    @classmethod
    def from_flags(cls, **values: Any) -> "Resources":
        """As the constructor, but a bad value is an InputError that names its flag."""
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
        return [*((key.replace("_", "-"), str(value)) for key, value in fields.items()), *map(_split, self.sbatch)]

    def options(self) -> dict[str, str | None]:
        """Every option by its long name; a switch has the value None."""
        return dict(self._pairs())

    def over(self, defaults: "Resources") -> "Resources":
        """These resources, with `defaults` for what they leave open."""
        chosen = self.options()
        taken = set(chosen).union(*(group for group in (_MEMORY, _CPUS) if group & chosen.keys()))
        if self.gpu_request():
            taken.update(_GPU_COUNTS, ["gres"] if defaults._gpu_gres() else [])
        return self.from_options({k: v for k, v in defaults.options().items() if k not in taken} | chosen)

    def _gpu_gres(self) -> list[re.Match[str]]:
        entries = (self.options().get("gres") or "").split(",")
        return [match for entry in entries if (match := _GPU_GRES.fullmatch(entry))]

    def for_install(self) -> "Resources":
        """GPUs, and the partition that goes with them, are no use to an install."""
        return Resources(account=self.account, qos=self.qos) if self.gpu_request() else self

    def gpu_request(self) -> GpuRequest | None:
        """The GPUs asked for, in any of Slurm's styles. Other GRES, such as gpu-vram:32g, are not GPUs."""
        # A shard or an MPS share, however many are asked for, is part of one GPU.
        asked = [(m["model"], int(m["count"] or 1) if m["name"] == "gpu" else 1) for m in self._gpu_gres()]
        if not asked:
            value = next(filter(None, map(self.options().get, _GPU_COUNTS)), "")
            parts = (entry.rpartition(":") for entry in value.split(","))
            asked = [(model, int(count)) for model, _, count in parts if count.isdigit()]
        total = sum(count for _, count in asked)
        return GpuRequest(count=total, model=asked[0][0] or None if len(asked) == 1 else None) if total else None

    def in_gpu_style(self, style: GpuStyle) -> "Resources":
        """The same request in a site's spelling, where that cannot change its meaning."""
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
    def gpu_count(self) -> int:
        request = self.gpu_request()
        return request.count if request else 0

    @property
    def min_nodes(self) -> int:
        return int((self.nodes or "1").partition("-")[0])

    def __str__(self) -> str:
        return " ".join(self.arguments())

    def arguments(self) -> list[str]:
        return [f"--{key}" if value is None else f"--{key}={value}" for key, value in self._pairs()]


def minutes(time: str) -> float:
    """A Slurm time limit in minutes; infinite if there is none."""
    days, _, clock = time.rpartition("-")
    if not clock[:1].isdigit():
        return float("inf")
    parts = [int(part) for part in clock.split(":")]
    weights = (60, 1, 1 / 60) if days or len(parts) == 3 else (1, 1 / 60)
    total = int(days or 0) * 1440 + sum(part * weight for part, weight in zip(parts, weights, strict=False))
    return total or float("inf")


def megabytes(memory: str) -> int:
    """A size in sbatch's spelling."""
    unit = memory.upper().removesuffix("B")[-1]
    return max(1, int(int(memory.rstrip("KMGTBkmgtb")) * 1024.0 ** ("KMGT".find(unit) - 1 if unit.isalpha() else 0)))
