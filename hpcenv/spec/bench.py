"""Benchmark results, and what is made from them."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AwareDatetime, ConfigDict, Field, FiniteFloat, NonNegativeInt, PositiveInt, model_validator

from hpcenv.spec.model import FormatVersion, Line, Model

Device = Literal["cpu", "gpu"]
DataFormat = Literal["NCHW", "NHWC"]
Positive = Annotated[float, Field(gt=1e-12, lt=1e15)]
Share = Annotated[float, Field(ge=0, le=1)]


class Case(Model):
    """One model at one batch size, with the other settings of its run."""

    model: Line
    batch_size: PositiveInt
    """For each trainer."""
    data: Line
    synthetic: bool = True
    device: Device = "cpu"
    data_format: DataFormat | None = None
    learning_rate: Positive = 0.001
    num_batches: PositiveInt | None = None
    warmup: NonNegativeInt = 0
    passes: PositiveInt = 1
    threads: PositiveInt | None = None
    trainers: PositiveInt = 1
    at_once: PositiveInt = 1

    @property
    def data_label(self) -> str:
        return f"synthetic {self.data}" if self.synthetic else self.data


class Pass(Model):
    images_per_second: Positive
    train_accuracy: Share
    test_accuracy: Share


class BenchResult(Case):
    # People who pool results do not all upgrade at once.
    model_config = ConfigDict(extra="ignore")

    id: Line
    run: Line
    created: Annotated[AwareDatetime, Field(gt=datetime(2000, 1, 1, tzinfo=UTC), lt=datetime(2200, 1, 1, tzinfo=UTC))]
    status: Literal["ok", "out_of_memory", "failed"]
    detail: Line = ""
    environment: Line
    framework: Line | None = None
    lock: Line
    """The key of its stack."""
    cluster: Line | None = None
    job_id: Line | None = None
    node: Line | None = None
    cpu: Line | None = None
    gpu: Line | None = None
    driver: Line | None = None
    parameters: int | None = None
    """The number of trainable parameters."""
    images_per_second: Positive | None = None
    spread: FiniteFloat | None = None
    """The standard deviation of the steps' times, as a share of their mean."""
    step_seconds: tuple[Positive, ...] = ()
    forward_seconds: tuple[Positive, ...] = ()
    warmup_seconds: tuple[Positive, ...] = ()
    accuracies: tuple[Pass, ...] = ()
    host_memory_mb: int | None = None
    gpu_memory_mb: int | None = None
    anonymous: bool = False
    imported: bool = False

    @model_validator(mode="after")
    def _is_measured(self) -> "BenchResult":
        if self.status == "ok" and not (self.images_per_second and self.step_seconds):
            raise ValueError("a result that is ok has images_per_second and step_seconds")
        return self


class Stack(Model):
    """The contents of a lock, without its URLs."""

    packages: dict[Line, Line] = {}
    """Each package's version, and then its build or hash."""
    modules: tuple[Line, ...] = ()
    variables: dict[Line, Line] = {}
    image: Line | None = None


class Pool(Model):
    """Results with their stacks: a file of the store, or an export."""

    hpcenv: Literal["benchmarks"] = "benchmarks"
    format: FormatVersion = 1
    stacks: dict[Line, Stack] = {}
    results: tuple[BenchResult, ...]


class BenchListing(Model):
    results: tuple[BenchResult, ...]


class BenchRun(BenchListing):
    ok: bool
    run: str
    job_ids: tuple[str, ...]
    waited: bool = True


class Ratio(Model):
    """The candidate's throughput over the baseline's, on one workload."""

    model: str
    data: str
    batch_size: int
    baseline: float | None
    candidate: float | None
    runs: tuple[int, int]
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: Literal["slower", "faster", "same", "unclear", "broken"]


class Difference(Model):
    what: str
    baseline: str | None
    candidate: str | None


class Comparison(Model):
    baseline: str
    candidate: str
    tolerance: float
    regression: bool
    ratios: tuple[Ratio, ...]
    differences: tuple[Difference, ...]
    notes: tuple[str, ...] = ()


class Pooled(Model):
    file: Path | None
    added: int
    known: int = 0
    """How many results were already there."""


class BenchPage(Model):
    file: Path
    results: int
    created: datetime


class Label(Model):
    label: str
    probability: float


class Classified(Model):
    image: Path
    labels: tuple[Label, ...]


class Classification(Model):
    name: str
    model: str
    job_id: str | None
    node: str | None
    device: Device
    images: tuple[Classified, ...]
