"""Checks of the framework: its import, its arithmetic and its training. All are pure."""

import re
from pathlib import Path
from typing import Any

from hpcenv.diagnose import findings_in_text
from hpcenv.spec.build import Build
from hpcenv.spec.packages import framework_among
from hpcenv.spec.report import Check
from hpcenv.spec.versions import release
from hpcenv.verify.facts import Probe, first_line, is_within

# float32 gives about 1e-6 on these problems, and a wrong result about 1.
TOLERANCE = 1e-3
_WHY_NO_GPU = "Ignoring visible gpu|CUDA initialization|Unable to initialize backend|Could not load|failed call to"
_TOO_NEW = (
    "on a GPU newer than this CUDA (for CUDA 10, an A100 or later) the driver spends many minutes compiling "
    "kernels: ask for an older model with --gres gpu:MODEL:1"
)


def _failure(id: str, detail: str, probe: Probe, log: Path, build: Build | None = None) -> Check:
    """A failure, with its cause and fix if the catalogue knows them."""
    for finding in findings_in_text(f"{probe.log}\n{detail}", build):
        if finding.id != "python-error":
            return Check.failed(id, f"{detail}\n{finding.cause}", fix=finding.fix)
    return Check.failed(id, detail, fix=f"the whole error is in {log}")


def imported(build: Build, probe: Probe, log: Path) -> Check:
    assert build.framework is not None
    if not probe.ok:
        detail = f"{build.framework} does not import: {probe.trouble}"
        return _failure("import", detail, probe, log, build)
    facts = probe.facts
    found = build.framework.model_copy(update={"version": facts["version"]})
    detail = f"{found} on Python {facts['python_version']}, from {facts['origin']}"
    homes = [build.path, *([Path(facts["base_prefix"])] if build.is_venv else [])]
    if "/.local/lib/" in facts["origin"] if build.image else not any(is_within(facts["origin"], one) for one in homes):
        if build.origin == "visited" and not framework_among(build.packages):
            return Check.warned("import", f"{detail}, by PYTHONPATH", fix="load the same modules in every job")
        fix = "take that folder off PYTHONPATH and export PYTHONNOUSERSITE=1, or delete the .pth file that names it"
        return Check.failed("import", f"{detail}, which is outside the environment", fix=fix)
    if release(found.version) != release(build.framework.version):
        fix = f"correct the recipe's `framework`, or remove the other copy, and make {build.name} again"
        return Check.failed("import", f"{detail}, where {build.framework} was expected", fix=fix)
    return Check.passed("import", detail)


def operation(name: str, probe: Probe, log: Path) -> Check:
    """One operation, on every device: placed where it was asked to be, and equal to NumPy's result."""
    results: dict[str, dict[str, Any]] = probe.facts.get(name, {})
    for device, result in results.items():
        place = device.lstrip("/")
        if "error" in result:
            trouble = first_line(result["error"])
            return _failure(name, f"fails on {place}: {trouble}", probe, log)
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
        if probe.outcome == "timeout" and "/CPU:0" not in probe.facts.get("devices", []):
            return Check.failed(name, f"did not finish: {probe.trouble}", fix=_TOO_NEW)
        return _failure(name, f"did not finish: {probe.trouble}", probe, log)
    worst = max(result["difference"] for result in results.values())
    return Check.passed(name, f"on {', '.join(d.lstrip('/') for d in results)}: within {worst:.1e} of NumPy's result")


def training(probe: Probe, floor: float, log: Path) -> Check:
    facts = probe.facts
    if "accuracy" not in facts:
        return _failure("training", f"did not finish: {probe.trouble}", probe, log)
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
        return _failure("reload", detail, probe, log)
    if not difference <= TOLERANCE:
        return Check.failed("reload", f"the reloaded model's predictions differ by {difference:.2g}", fix=f"see {log}")
    return Check.passed("reload", "the model, saved and loaded again, predicts the same")


def all_reduce(probe: Probe, log: Path) -> Check:
    differences = probe.facts.get("differences")
    if differences is None:
        return _failure("all-reduce", f"did not finish: {probe.trouble}", probe, log)
    routes = re.findall(r"NCCL INFO .* via (P2P(?:/[A-Za-z]+)?|SHM|NET/[A-Za-z ]+|direct shared memory)", probe.log)
    transport = " and ".join(dict.fromkeys(routes)) or "a transport that it did not name"
    detail = f"across {len(differences)} GPUs, by NCCL over {transport}"
    if not all(difference <= TOLERANCE for difference in differences):
        fix = "try NCCL_P2P_DISABLE=1; if that cures it, tell your site that the node's PCIe ACS or IOMMU is at fault"
        return Check.failed("all-reduce", f"the sum {detail}, is wrong", fix=fix)
    if any(route.startswith("NET/Socket") for route in routes):
        fix = "sockets are far slower than P2P or shared memory: unset NCCL_P2P_DISABLE and NCCL_SHM_DISABLE"
        return Check.warned("all-reduce", detail, fix=fix)
    return Check.passed("all-reduce", detail)


def gpu_used(build: Build, *, framework: Probe, cuda: Probe, compute: Probe, trained: Probe, log: Path) -> Check:
    if not framework.facts["built_with_cuda"]:
        return Check.failed(
            "gpu-used",
            f"a GPU was requested, and this {build.framework} was built without CUDA",
            fix="use a GPU recipe (see `hpcenv recipes`), or ask for no GPU",
        )
    listed, present = len(compute.facts["devices"]), cuda.facts["devices"]
    if listed < max(present, 1):
        why = compute.logged(_WHY_NO_GPU)
        detail = f"CUDA sees {present} GPU, and {build.framework} uses {listed}{f': {why}' if why else ''}"
        return Check.failed("gpu-used", detail, fix=f"its reasons are in {log}")
    device = trained.facts.get("ran_on")
    if device is None:
        return Check.skipped("gpu-used", "the training did not finish")
    if ":GPU:" not in device:
        return Check.failed("gpu-used", f"a GPU was requested, and the model ran on {device}", fix=f"see {log}")
    return Check.passed("gpu-used", f"the model ran on {device.rpartition('device:')[2]}")
