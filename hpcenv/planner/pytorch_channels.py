"""Translate a file that was written for the pytorch and nvidia channels, where conda-forge stands in for them.

conda-forge has no `pytorch-cuda` or `cpuonly`, and GPU builds of only some releases. PyPI has every release.
"""

import functools
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from hpcenv.cuda import wheels
from hpcenv.cuda.tables import has_wheel
from hpcenv.errors import InputError
from hpcenv.planner.options import CreateOptions
from hpcenv.planner.targets import targets_of
from hpcenv.progress import Progress
from hpcenv.provision.context import InstallContext
from hpcenv.spec.conda_spec import CondaSpec, spec_name
from hpcenv.spec.packages import Request
from hpcenv.spec.recipe import PackageRecipe
from hpcenv.spec.versions import at_least, major, numbers, release
from hpcenv.workspace import Workspace

_OWN_CHANNEL = re.compile(r"(pytorch|nvidia)(/label/.*)?")
_TORCH = ("pytorch", "torchvision", "torchaudio")
_SWITCHES = re.compile(r"pytorch-cuda|pytorch-mutex|cpuonly|torchtriton|cuda\d{2,3}|magma-cuda\d+")
_CUDA_PARTS = re.compile(
    r"cuda(-(?!version|python|compat).*)?|nsight-compute|gds-tools"
    r"|lib(cublas|cufft|cufile|curand|cusolver|cusparse|npp|nvjitlink|nvjpeg|nvfatbin)(-dev|-static)?"
)
_COMPILERS = ("cuda", "cuda-toolkit", "cuda-nvcc", "cuda-compiler")
_OTHER_CUDA_USERS = re.compile(r"(tensorflow|jax|cupy|numba|pycuda|openmm|dgl|faiss-gpu|cudatoolkit-dev).*")
_PYTHONS = ("3.12", "3.11", "3.10", "3.9", "3.8", "3.7", "3.6")


@functools.cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def parent_channel(channel: str) -> str:
    """nvidia for nvidia/label/cuda-11.8.0. Any other channel is its own parent."""
    match = _OWN_CHANNEL.fullmatch(channel)
    return match[1] if match else channel


def translate(recipe: PackageRecipe, written: Request, workspace: Workspace, options: CreateOptions) -> PackageRecipe:
    """`written` is the request before the site's channels replaced the file's, and its build strings were dropped."""
    request, context, progress = recipe.request, workspace.context, workspace.progress
    old, new = _own_channels(written), _own_channels(request)
    if "pytorch" in new:
        return _with_general_channel(recipe, context)
    has_switch = any(_SWITCHES.fullmatch(spec_name(spec)) for spec in request.conda)
    is_from_elsewhere = set(request.channels) != {"conda-forge"} and not old
    if is_from_elsewhere or not (old - new or has_switch):
        return recipe
    cuda = _cuda_of(written)
    if _is_for_cpu(written):
        return _for_cpu(recipe, context)
    if options.cpu:
        # --cpu leaves out CUDA by itself.
        return recipe
    if "nvidia" not in new:
        recipe = _without_nvidia_parts(recipe, cuda, progress)
    if not (has_switch or "pytorch" in old) or not _names(request) & set(_TORCH):
        return _with_cuda_version(recipe, cuda, progress) if has_switch else recipe
    if cuda or has_switch:
        return _for_gpu(recipe, cuda, context)
    # With no CUDA named, the planner asks conda for a GPU build if the nodes have GPUs.
    versions = _versions(request)
    is_built = any(_is_build(row, versions) for row in _table()["gpu_builds"])
    if is_built or not any(versions.values()):
        return recipe
    # The planner looks again, and gives any warning then.
    if not (options.gpu or any(one.has_gpu for one in targets_of(options, Workspace(workspace.site), gpu=True))):
        return recipe
    return _from_pypi(recipe, "conda-forge has GPU builds of only some releases", progress)


def _names(request: Request) -> set[str]:
    return set(map(spec_name, request.conda))


def _own_channels(request: Request) -> set[str]:
    channels = [*request.channels, *(CondaSpec.parse(spec).channel for spec in request.conda)]
    return {parent_channel(channel) for channel in channels if _OWN_CHANNEL.fullmatch(channel)}


def _with_general_channel(recipe: PackageRecipe, context: InstallContext) -> PackageRecipe:
    """Those two channels have no Python. conda adds `defaults` by itself, so files often name no other."""
    channels = recipe.request.channels
    located = {*context.mirrors.channels, *context.network.channels}
    if not all(_OWN_CHANNEL.fullmatch(channel) and channel not in located for channel in channels):
        return recipe
    context.progress.note(f"added the channel conda-forge, since {' and '.join(channels)} have no Python")
    return recipe.with_request(channels=(*channels, "conda-forge"))


def _is_for_cpu(request: Request) -> bool:
    for spec in map(CondaSpec.parse, request.conda):
        if spec.name == "cpuonly" or (spec.name in ("pytorch", "pytorch-mutex") and "cpu" in spec.constraint):
            return True
    return False


def _cuda_of(request: Request) -> str:
    """The CUDA that a file asks for, such as 11.8, by a package, a build string or a channel's label."""
    specs = {spec.name: spec for spec in map(CondaSpec.parse, request.conda)}
    for name in ("pytorch-cuda", "cudatoolkit", "cuda-version", *_COMPILERS, "cuda-cudart"):
        if name in specs and specs[name].named_version:
            return release(specs[name].named_version)
    text = " ".join([*request.conda, *request.channels])
    match = re.search(r"(?:_cuda|_cu|/cuda-|\bcuda)(1\d|9)\.?(\d)(?!\d)", text)
    return f"{match[1]}.{match[2]}" if match else ""


def _without(recipe: PackageRecipe, names: Sequence[str], why: str, progress: Progress) -> PackageRecipe:
    if names:
        progress.note(f"left out {', '.join(names)}, {why}")
    return recipe.with_request(conda=tuple(spec for spec in recipe.request.conda if spec_name(spec) not in names))


def _matching(recipe: PackageRecipe, pattern: re.Pattern[str]) -> list[str]:
    return [name for name in map(spec_name, recipe.request.conda) if pattern.fullmatch(name)]


def _without_nvidia_parts(recipe: PackageRecipe, cuda: str, progress: Progress) -> PackageRecipe:
    """conda-forge has the parts of CUDA from 12 on. Before that it has only cudatoolkit, which lacks nvcc."""
    parts = _matching(recipe, _CUDA_PARTS)
    if not (parts and cuda):
        return recipe
    if major(cuda) >= 12:
        is_unversioned = not any(package.name in parts for package in recipe.request.named_versions())
        return _with_cuda_version(recipe, cuda, progress) if is_unversioned else recipe
    recipe = _without(recipe, parts, f"since conda-forge has CUDA {cuda} only as cudatoolkit, with no nvcc", progress)
    if _names(recipe.request) & {"cudatoolkit", "pytorch-cuda"}:
        return recipe
    return recipe.with_request(conda=(*recipe.request.conda, f"cudatoolkit={cuda}"))


def _with_cuda_version(recipe: PackageRecipe, cuda: str, progress: Progress) -> PackageRecipe:
    switches = _matching(recipe, _SWITCHES)
    if not cuda or _names(recipe.request) & {"cuda-version", "cudatoolkit"}:
        return _without(recipe, switches, "which conda-forge does not need", progress)
    # conda-forge built PyTorch for CUDA 11.2 and then for 11.8, and every driver for CUDA 11 runs both.
    version = "11.8" if major(cuda) == 11 else cuda
    replaced = [spec for spec in recipe.request.conda if spec_name(spec) in switches] or [f"CUDA {cuda}"]
    progress.note(f"taking conda-forge's cuda-version={version} for {', '.join(replaced)}")
    kept = [spec for spec in recipe.request.conda if spec not in replaced]
    return recipe.with_request(conda=(*kept, f"cuda-version={version}"))


def _versions(request: Request) -> dict[str, str]:
    """The version that is named for each of PyTorch's packages. It is empty for one with none, or with a range."""
    return {spec.name: spec.named_version for spec in map(CondaSpec.parse, request.conda) if spec.name in _TORCH}


def _for_gpu(recipe: PackageRecipe, cuda: str, context: InstallContext) -> PackageRecipe:
    progress, versions = context.progress, _versions(recipe.request)
    if "torchaudio" in versions or "torchtext" in _names(recipe.request):
        return _from_pypi(recipe, "conda-forge has torchaudio and torchtext for few releases", progress)
    if not any(versions.values()):
        recipe = _with_cuda_version(recipe, cuda, progress)
        return _with_builds(recipe, {}, "cuda", progress)
    rows = [row for row in _table()["gpu_builds"] if cuda and row["cuda"] == major(cuda)]
    if "cudatoolkit" in _names(recipe.request) and any(_is_build(row, versions) for row in rows):
        return _without(recipe, _matching(recipe, _SWITCHES), "which conda-forge does not need", progress)
    wanted = versions.get("pytorch", "")
    near = [row for row in rows if release(row["pytorch"]) == release(wanted) and row["cuda"] == 11]
    if near and not (at_least(wanted, "1.13") or context.mirrors.pytorch):
        # PyPI's builds before 1.13 are for CUDA 10.2, which has no kernels for an A100.
        row = next((row for row in near if row["pytorch"] == wanted), near[-1])
        return _with_builds(_with_cuda_version(recipe, cuda, progress), row, "cuda", progress)
    return _from_pypi(recipe, "conda-forge has GPU builds of only some releases", progress)


def _is_build(row: dict[str, Any], versions: dict[str, str]) -> bool:
    return all(name in row and f"{row[name]}.".startswith(f"{one}." if one else "") for name, one in versions.items())


def _for_cpu(recipe: PackageRecipe, context: InstallContext) -> PackageRecipe:
    progress, versions = context.progress, _versions(recipe.request)
    if context.mirrors.pytorch and (any(versions.values()) or "torchaudio" in versions):
        return _from_pypi(recipe, "the file is for the CPU", progress).with_request(cpu=True)
    recipe = _without(recipe, _matching(recipe, _SWITCHES), "which conda-forge does not have", progress)
    # conda-forge skips many patches.
    return _with_builds(recipe, {name: release(version) for name, version in versions.items()}, "cpu", progress)


def _with_builds(recipe: PackageRecipe, versions: dict[str, Any], variant: str, progress: Progress) -> PackageRecipe:
    """Ask for the variant by its build string. The solver would take a newer CPU build rather than an older GPU one."""
    specs = list(recipe.request.conda)
    if "pytorch" not in _names(recipe.request) and _versions(recipe.request):
        specs.append("pytorch")
    changes = []
    for index, text in enumerate(specs):
        spec = CondaSpec.parse(text)
        version = versions.get(spec.name) if spec.name in _TORCH else None
        if spec.name == "pytorch":
            limit = f"={version}" if version else spec.versions.replace(" ", "") or "=*"
            specs[index] = f"pytorch{limit}=*{variant}*" if limit[0] == "=" else f"pytorch {limit} *{variant}*"
        elif version and spec.named_version:
            specs[index] = f"{spec.name}={version}"
        if specs[index] != text:
            changes.append(f"{specs[index]} for {text.rpartition('::')[2]}")
    if changes:
        progress.note(f"taking conda-forge's {'CPU' if variant == 'cpu' else 'GPU'} build: {', '.join(changes)}")
    return recipe.with_request(conda=tuple(specs))


def _from_pypi(recipe: PackageRecipe, why: str, progress: Progress) -> PackageRecipe:
    request, renamed = recipe.request, _table()["on_pypi"]
    moved = [spec for spec in request.conda if spec_name(spec) in (*renamed, *_table()["follow_torch"])]
    names = {spec: renamed.get(spec_name(spec), spec_name(spec)) for spec in moved}
    lines = [name + _pypi_specifier(spec) for spec, name in names.items()]
    lines = [_table()["renumbered"].get(line, line) for line in lines]
    if "torch" not in names.values():
        lines.insert(0, "torch")
    progress.note(f"taking {', '.join(lines)} from PyPI, since {why}")
    origins = {
        name: recipe.origins[spec_name(spec)] for spec, name in names.items() if spec_name(spec) in recipe.origins
    }
    recipe = recipe.with_request(conda=tuple(spec for spec in request.conda if spec not in moved))
    recipe = recipe.with_request(pip=(*lines, *request.pip)).replace(origins=recipe.origins | origins, framework=None)
    unneeded = _matching(recipe, _SWITCHES)
    kept = _names(recipe.request) | set(map(spec_name, request.pip))
    if not (kept & set(_COMPILERS) or any(map(_OTHER_CUDA_USERS.fullmatch, kept))):
        unneeded += _matching(recipe, re.compile(rf"cudatoolkit|cudnn|nccl|cuda-version|{_CUDA_PARTS.pattern}"))
    recipe = _without(recipe, unneeded, "since torch's wheel has all that it needs", progress)
    return _with_python_for_wheel(recipe, progress)


def _pypi_specifier(text: str) -> str:
    """conda's `=1.13` means any 1.13, and `=1.13.1` is exact."""
    spec = CondaSpec.parse(text)
    versions = "" if spec.versions in ("*", "=*") else spec.versions
    if version := spec.named_version:
        is_exact = len(numbers(version)) > 2 or (spec.constraint.startswith("==") and "*" not in versions)
        versions = f"=={spec.version or version}" if is_exact else f"=={version}.*"
    try:
        return str(SpecifierSet(versions))
    except InvalidSpecifier:
        raise InputError(f"{text!r} has no form on PyPI", fix="give one version, or a range such as >=2,<3") from None


def _with_python_for_wheel(recipe: PackageRecipe, progress: Progress) -> PackageRecipe:
    """conda chose a Python that its PyTorch was built for. It knows nothing of a wheel, and would take the newest."""
    request = recipe.request
    pythons = [spec for spec in request.conda if spec_name(spec) == "python"]
    if any(len(numbers(CondaSpec.parse(spec).named_version)) > 1 for spec in pythons):
        return recipe
    allowed, framework = SpecifierSet(",".join(map(_pypi_specifier, pythons))), wheels.framework_of(request)
    for python in _PYTHONS:
        if allowed.contains(f"{python}.1") and framework and framework.version and has_wheel(framework, python):
            progress.note(f"using Python {python}, which {framework} has wheels for; --python chooses another")
            others = [spec for spec in request.conda if spec not in pythons]
            return recipe.with_request(conda=(f"python={python}", *others))
    return recipe
