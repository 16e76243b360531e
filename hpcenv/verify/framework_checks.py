"""Checks of the framework: its import, its CUDA libraries, its arithmetic and its training. All are pure."""

import os
import re
from pathlib import Path
from typing import Any

from hpcenv.cuda.stacks import cudnn_version, stack_for
from hpcenv.spec.build import Build
from hpcenv.spec.report import Check
from hpcenv.verify.facts import Probe, first_line

# float32 gives about 1e-6 on these problems, and a wrong result about 1.
TOLERANCE = 1e-3
_TOO_NEW = (
    "on a GPU newer than this CUDA (for CUDA 10, an A100 or later) the driver spends many minutes compiling "
    "kernels: ask for an older model with --gres gpu:MODEL:1"
)
_REMEDIES = {
    r"Descriptors cannot": "add 'protobuf<3.21' to the recipe's packages",
    r"'str' object has no attribute 'decode'": "add 'h5py<3' to the recipe's packages",
    r"module 'numpy' has no attribute|Cannot convert a symbolic Tensor": "add 'numpy<1.20' to the recipe's packages",
    r"signal 4 ": "this CPU lacks instructions, such as AVX, that the framework was built with: use a newer node",
    r"signal 9 |MemoryError": "it probably ran out of memory: ask for more with --mem",
    r"GLIBC_[\d.]+' not found": "this node's system is older than the packages need: use a container",
    r"no kernel image|invalid device function|CUBLAS_STATUS_ARCH|Blas \w+ launch failed": (
        "the GPU may be too new or too old for this CUDA: ask for another model with --gres gpu:MODEL:1"
    ),
    r"out of memory|OOM when|_ALLOC_FAILED": "another process may be holding the GPU's memory: try another node",
}


def _remedy(trouble: str, log: Path) -> str:
    known = (fix for pattern, fix in _REMEDIES.items() if re.search(pattern, trouble))
    return next(known, f"the whole error is in {log}")


def _is_within(path: str, folder: Path) -> bool:
    return Path(path).is_relative_to(os.path.realpath(folder))


def imported(build: Build, probe: Probe, log: Path) -> Check:
    assert build.framework is not None
    if not probe.ok:
        detail = f"{build.framework} does not import: {probe.trouble}"
        return Check.failed("import", detail, fix=_remedy(probe.trouble, log))
    facts = probe.facts
    found = build.framework.model_copy(update={"version": facts["version"]})
    detail = f"{found} on Python {facts['python_version']}, from {facts['origin']}"
    if "/.local/lib/" in facts["origin"] if build.image else not _is_within(facts["origin"], build.path):
        fix = "take that folder out of the recipe's PYTHONPATH, or delete the .pth file that names it"
        return Check.failed("import", f"{detail}, which is outside the environment", fix=fix)
    if found.version.split(".")[:2] != build.framework.version.split(".")[:2]:
        fix = f"correct the recipe's `framework`, or remove the other copy, and make {build.name} again"
        return Check.failed("import", f"{detail}, where {build.framework} was expected", fix=fix)
    return Check.passed("import", detail)


def library(build: Build, soname: str, probe: Probe) -> Check:
    stack, name = stack_for(build.framework), f"library:{soname}"
    assert stack is not None
    is_cudnn = soname.startswith("libcudnn")
    wanted = f"cuDNN {stack.cudnn} or later for CUDA {stack.cuda}" if is_cudnn else f"CUDA {stack.cuda}"
    fix = {
        "modules": f"give --module for {wanted}, or add --cuda conda",
        "image": f"pull an image that holds {wanted}",
    }.get(build.cuda or "", f"add cudatoolkit={stack.cuda} and cudnn={stack.cudnn.split('.')[0]} to the conda packages")
    found = probe.facts["libraries"][soname]
    if "error" in found:
        return Check.failed(name, f"does not load: {found['error'].removeprefix(f'{soname}: ')}", fix=fix)
    detail = found["path"]
    if is_cudnn:
        version = cudnn_version(found["version"])
        detail = f"cuDNN {version}, {detail}"
        if not stack.accepts_cudnn(version):
            return Check.failed(name, f"{detail}, is too old for {build.framework}", fix=fix)
    if build.cuda == "conda" and not _is_within(found["path"], build.path):
        return Check.warned(name, f"{detail}, from outside the environment", fix=fix)
    return Check.passed(name, detail)


def operation(name: str, probe: Probe, log: Path) -> Check:
    """One operation, on every device: placed where it was asked to be, and equal to NumPy's result."""
    results: dict[str, dict[str, Any]] = probe.facts.get(name, {})
    for device, result in results.items():
        place = device.lstrip("/")
        if "error" in result:
            trouble = first_line(result["error"])
            return Check.failed(name, f"fails on {place}: {trouble}", fix=_remedy(trouble + probe.log, log))
        if not result["ran_on"].endswith(f":{place}"):
            return Check.failed(name, f"was placed on {place} and ran on {result['ran_on']}", fix=f"see {log}")
        # Written so that NaN fails too.
        if not result["difference"] <= TOLERANCE:
            return Check.failed(
                name,
                f"is wrong on {place}: it differs from NumPy's result by {result['difference']:.2g} of its size",
                fix="a GPU too new for this CUDA does this, and so does a faulty one: try another model or node",
            )
    if not results or len(results) < len(probe.facts["devices"]):
        stalled = probe.outcome == "timeout" and "/CPU:0" not in probe.facts.get("devices", [])
        fix = _TOO_NEW if stalled else _remedy(probe.trouble, log)
        return Check.failed(name, f"did not finish: {probe.trouble}", fix=fix)
    worst = max(result["difference"] for result in results.values())
    return Check.passed(name, f"on {', '.join(d.lstrip('/') for d in results)}: within {worst:.1e} of NumPy's result")


def training(probe: Probe, floor: float, log: Path) -> Check:
    facts = probe.facts
    if "accuracy" not in facts:
        return Check.failed("training", f"did not finish: {probe.trouble}", fix=_remedy(probe.trouble, log))
    detail = (
        f"accuracy {facts['accuracy']:.3f} after {facts['epochs']} epochs on {facts['images']:,} Fashion-MNIST images, "
        f"in {facts['seconds']:.1f} s"
    )
    if facts["accuracy"] < floor:
        fix = f"the arithmetic is at fault: try another node or GPU model; each epoch's loss is in {log}"
        return Check.failed("training", f"{detail}; a healthy stack reaches at least {floor}", fix=fix)
    return Check.passed("training", f"{detail} (floor {floor})")


def reload(probe: Probe, log: Path) -> Check:
    difference = probe.facts.get("reload_difference")
    if difference is None:
        detail = f"saving and loading the model fails: {probe.trouble}"
        return Check.failed("reload", detail, fix=_remedy(probe.trouble, log))
    if not difference <= TOLERANCE:
        return Check.failed("reload", f"the reloaded model's predictions differ by {difference:.2g}", fix=f"see {log}")
    return Check.passed("reload", "the model, saved as .h5 and loaded again, predicts the same")


def gpu_used(build: Build, *, framework: Probe, cuda: Probe, compute: Probe, trained: Probe, log: Path) -> Check:
    if not framework.facts["built_with_cuda"]:
        return Check.failed(
            "gpu-used",
            f"a GPU was requested, and this {build.framework} was built without CUDA",
            fix="use a GPU recipe (see `hpcenv recipes`), or ask for no GPU",
        )
    listed, present = len(compute.facts["devices"]), cuda.facts["devices"]
    if listed < max(present, 1):
        why = compute.logged("Ignoring visible gpu|Could not load dynamic library|failed call to")
        detail = f"CUDA sees {present} GPU, and {build.framework} uses {listed}{f': {why}' if why else ''}"
        return Check.failed("gpu-used", detail, fix=f"its reasons are in {log}")
    device = trained.facts.get("ran_on")
    if device is None:
        return Check.skipped("gpu-used", "the training did not finish")
    if ":GPU:" not in device:
        return Check.failed("gpu-used", f"a GPU was requested, and the model ran on {device}", fix=f"see {log}")
    return Check.passed("gpu-used", f"the model ran on {device.rpartition('device:')[2]}")
