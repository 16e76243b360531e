"""The table of the deep-learning frameworks that hpcenv knows."""

from dataclasses import dataclass
from typing import Literal

FrameworkName = Literal["tensorflow", "pytorch", "paddle", "jax"]


@dataclass(frozen=True)
class FrameworkInfo:
    name: FrameworkName
    """Also names its programs, node/probe_NAME.py and node/bench/with_NAME.py, and its notes in cuda/stacks.toml."""
    title: str
    module: str
    """The name that Python imports it by."""
    pypi: tuple[str, ...]
    """Its packages on PyPI, the usual one first."""
    conda_only: tuple[str, ...] = ()
    """The names that it has only in conda."""
    conda_variants: tuple[str, ...] = ()
    """The packages of which conda chooses a CPU or a GPU build, by the driver that it finds."""
    gpu_prefixes: tuple[str, ...] = ()
    """An installed package whose name starts with one of these shows a GPU build."""
    engine: str | None = None
    """A package without which it cannot compute. TensorFlow 2.12 installs jax without jaxlib, and works."""
    needs_process_per_gpu: bool = False
    """If so, `verify` cannot test its all-reduce, since a probe is one process."""
    compiler: str | None = None
    """What compiles its kernels as it runs, if `verify` tests that."""
    compiles_from: str = "0"
    bfloat16_from: str = "0"
    """The versions from which `verify` tests that compiler, and bfloat16. Older ones lack all or part of them."""
    has_trainers: bool = False
    """Whether `bench run --trainers` works with it."""
    reserves_gpu_memory: bool = False
    """Whether by default it takes most of a GPU's memory as it starts: JAX 75%, and TensorFlow nearly all."""
    finds_nvcc_wheel_from: str | None = None
    """Versions before this one must be told where NVIDIA's wheel of ptxas and libdevice is."""


# An environment with several is named for the first. JAX is last, since some releases of TensorFlow depend on it.
_TABLE = (
    FrameworkInfo(
        "tensorflow",
        "TensorFlow",
        module="tensorflow",
        pypi=("tensorflow", "tensorflow-cpu", "tensorflow-gpu"),
        conda_variants=("tensorflow",),
        gpu_prefixes=("tensorflow-gpu",),
        compiler="XLA",
        compiles_from="2.5",
        bfloat16_from="2.13",
        reserves_gpu_memory=True,
        finds_nvcc_wheel_from="2.18",
    ),
    FrameworkInfo(
        "pytorch",
        "PyTorch",
        module="torch",
        pypi=("torch",),
        conda_only=("pytorch", "pytorch-cpu", "pytorch-gpu"),
        conda_variants=("pytorch",),
        compiler="torch.compile",
        compiles_from="2.0",
        bfloat16_from="1.10",
        has_trainers=True,
    ),
    FrameworkInfo(
        "paddle",
        "Paddle",
        module="paddle",
        pypi=("paddlepaddle", "paddlepaddle-gpu"),
        gpu_prefixes=("paddlepaddle-gpu",),
        needs_process_per_gpu=True,
        bfloat16_from="2.5",
        has_trainers=True,
    ),
    FrameworkInfo(
        "jax",
        "JAX",
        module="jax",
        pypi=("jax",),
        conda_variants=("jax", "jaxlib"),
        gpu_prefixes=("jax-cuda",),
        engine="jaxlib",
        compiler="XLA",
        reserves_gpu_memory=True,
    ),
)

FRAMEWORKS = {row.name: row for row in _TABLE}
FRAMEWORK_PACKAGES = {package: row.name for row in _TABLE for package in row.pypi + row.conda_only}
PYPI_NAMES = {package: row.pypi[0] for row in _TABLE for package in row.conda_only}
CONDA_VARIANTS = tuple(package for row in _TABLE for package in row.conda_variants)
GPU_PREFIXES = tuple(prefix for row in _TABLE for prefix in row.gpu_prefixes)


def framework_titles(*, with_trainers: bool = False) -> str:
    """The frameworks for a message, as in "Paddle or PyTorch"."""
    *others, last = sorted(row.title for row in _TABLE if row.has_trainers or not with_trainers)
    return f"{', '.join(others)} or {last}"
