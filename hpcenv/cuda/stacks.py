"""Which CUDA a framework needs, and whether a set of modules gives it."""

import functools
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path

from hpcenv.spec.model import Model
from hpcenv.spec.packages import Framework

_CUDA_MODULE = re.compile(r"(?:^|/)(?:cuda|cudatoolkit|cuda-toolkit|cudacore)(?:$|[/-]?(?=\d)|/)(\d+\.\d+)?", re.I)
_CUDNN_MODULE = re.compile(r"(?:^|/)cudnn(?:$|[/-](?:v?(\d+\.\d+))?)", re.I)
_BUILT_FOR_CUDA = re.compile(r"cuda[-_]?(\d+\.\d+)", re.I)


class Stack(Model):
    framework: str
    versions: tuple[str, ...]
    cuda: str
    cudnn: str
    libraries: tuple[str, ...]
    source: str

    def accepts_cudnn(self, version: str) -> bool:
        """cuDNN's own rule: the same major version, and a minor one no older than was built against."""
        (major, minor), (needed_major, needed_minor) = _major_minor(version), _major_minor(self.cudnn)
        return major == needed_major and minor >= needed_minor


def _major_minor(version: str) -> tuple[int, int]:
    major, minor, *_ = version.split(".")
    return int(major), int(minor)


@functools.cache
def _stacks() -> list[Stack]:
    rows = tomllib.loads(Path(__file__).with_name("stacks.toml").read_text())["stack"]
    return [Stack.model_validate(row) for row in rows]


def stack_for(framework: Framework | None) -> Stack | None:
    if framework is None:
        return None
    release = ".".join(framework.version.split(".")[:2])
    return next((row for row in _stacks() if row.framework == framework.name and release in row.versions), None)


def cudnn_version(number: int) -> str:
    """What cudnnGetVersion returns, as text. From cuDNN 9 on it has a digit more."""
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def is_cuda_module(name: str) -> bool:
    return bool(_CUDA_MODULE.search(name)) and not is_cudnn_module(name)


def is_cudnn_module(name: str) -> bool:
    return bool(_CUDNN_MODULE.search(name))


def module_misfits(stack: Stack, modules: Iterable[str]) -> list[str]:
    """What the modules' names give away. A name with no version passes here, and is judged by what loads."""
    misfits = []
    for name in modules:
        if cudnn := _CUDNN_MODULE.search(name):
            built_for = _BUILT_FOR_CUDA.search(name)
            if cudnn[1] and not stack.accepts_cudnn(cudnn[1]):
                misfits.append(f"{name} is cuDNN {cudnn[1]}")
            elif built_for and not _serves(built_for[1], stack.cuda):
                misfits.append(f"{name} is built for CUDA {built_for[1]}")
        elif (cuda := _CUDA_MODULE.search(name)) and cuda[1] and not _serves(cuda[1], stack.cuda):
            misfits.append(f"{name} is CUDA {cuda[1]}")
    return misfits


def _serves(offered: str, needed: str) -> bool:
    # Before CUDA 11, each minor version gave its libraries new names.
    have, need = _major_minor(offered), _major_minor(needed)
    return have == need if need < (11, 0) else have[0] == need[0] and have >= need
