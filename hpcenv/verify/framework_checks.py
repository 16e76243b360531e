"""Checks of the framework: its import, its arithmetic and its training. Each is a pure function of facts."""

import re
from pathlib import Path

from hpcenv.diagnose.diagnosis import findings_in_text
from hpcenv.spec.build import Build
from hpcenv.spec.packages import Framework, framework_among
from hpcenv.spec.report import Check
from hpcenv.spec.versions import release
from hpcenv.verify.facts import Probe, first_line, is_within

# On these problems float32 differs from NumPy by about 1e-6, and a wrong result by about 1.
# Each test is written as `not difference <= TOLERANCE`, so that NaN fails too.
TOLERANCE = 1e-3
_WHY_NO_GPU = r"(Ignoring visible gpu|CUDA initialization|Unable to initialize backend|Could not load|failed call to).*"


def _diagnosed(id: str, detail: str, probe: Probe, build: Build | None = None) -> Check:
    """Make a failed check, with its cause and fix if the catalogue knows them."""
    for finding in findings_in_text(f"{probe.log}\n{detail}", build):
        if finding.id != "python-error":
            return Check.failed(id, f"{detail}\n{finding.cause}", fix=finding.fix)
    return probe.failed(id, detail)


def imported(build: Build, expected: Framework, probe: Probe) -> Check:
    if not probe.ok:
        return _diagnosed("import", f"{expected} does not import: {probe.problem}", probe, build)
    actual = expected.model_copy(update={"version": probe.facts["version"]})
    origin = probe.facts["origin"]
    detail = f"{actual} on Python {probe.facts['python_version']}, from {origin}"
    if build.image:
        is_inside = "/.local/lib/" not in origin
    else:
        is_inside = is_within(origin, build.path)
        is_inside |= build.is_venv and is_within(origin, Path(probe.facts["base_prefix"]))
    if not is_inside:
        if build.origin == "visited" and not framework_among(build.packages):
            return Check.warned("import", f"{detail}, by PYTHONPATH", fix="load the same modules in every job")
        fix = "remove that folder from PYTHONPATH and export PYTHONNOUSERSITE=1, or delete the .pth file that names it"
        return Check.failed("import", f"{detail}, which is outside the environment", fix=fix)
    if release(actual.version) != release(expected.version):
        fix = f"correct `framework` in the recipe, or remove the other copy; then create {build.name} again"
        return Check.failed("import", f"{detail}, but {expected} was expected", fix=fix)
    return Check.passed("import", detail)


def operation(name: str, probe: Probe) -> Check:
    """Check that one operation ran on every device, and gave the same result as NumPy."""
    results = {device.lstrip("/"): result for device, result in probe.facts.get(name, {}).items()}
    for device, result in results.items():
        if "error" in result:
            return _diagnosed(name, f"fails on {device}: {first_line(result['error'])}", probe)
        if not result["ran_on"].endswith(f":{device}"):
            return probe.failed(name, f"should run on {device}, but ran on {result['ran_on']}")
        if not result["difference"] <= TOLERANCE:
            detail = f"is wrong on {device}: the relative difference from NumPy's result is {result['difference']:.2g}"
            fix = "try another GPU model or another node; this GPU is too new for this CUDA, or it is broken"
            return Check.failed(name, detail, fix=fix)
    devices = probe.facts.get("devices", [])
    if not results or len(results) < len(devices):
        if probe.outcome == "timeout" and "/CPU:0" not in devices:
            fix = (
                "ask for an older GPU with --gres gpu:MODEL:1; on a GPU newer than this CUDA (for CUDA 10, "
                "an A100 or later), the driver needs many minutes to compile the code"
            )
            return Check.failed(name, f"did not finish: {probe.problem}", fix=fix)
        return _diagnosed(name, f"did not finish: {probe.problem}", probe)
    largest = max(result["difference"] for result in results.values())
    return Check.passed(name, f"on {', '.join(results)}: within {largest:.1e} of NumPy's result")


def training(probe: Probe, min_accuracy: float) -> Check:
    facts = probe.facts
    if "accuracy" not in facts:
        return _diagnosed("training", f"did not finish: {probe.problem}", probe)
    detail = f"accuracy {facts['accuracy']:.3f} after {facts['epochs']} epochs"
    detail += f" on {facts['images']:,} Fashion-MNIST images, in {facts['seconds']:.1f} s"
    if facts["accuracy"] < min_accuracy:
        fix = f"try another node or GPU model; the loss of each epoch is in {probe.log_file}"
        return Check.failed("training", f"{detail}; it should be at least {min_accuracy}", fix=fix)
    return Check.passed("training", f"{detail} (minimum {min_accuracy})")


def reload(probe: Probe) -> Check:
    difference = probe.facts.get("reload_difference")
    if difference is None:
        return _diagnosed("reload", f"cannot save and load the model: {probe.problem}", probe)
    if not difference <= TOLERANCE:
        return probe.failed("reload", f"after saving and loading the model, its predictions differ by {difference:.2g}")
    return Check.passed("reload", "the model gives the same predictions after saving and loading")


def all_reduce(probe: Probe) -> Check:
    differences = probe.facts.get("differences")
    if differences is None:
        return _diagnosed("all-reduce", f"did not finish: {probe.problem}", probe)
    routes = re.findall(r"NCCL INFO .* via (P2P(?:/[A-Za-z]+)?|SHM|NET/[A-Za-z ]+|direct shared memory)", probe.log)
    transport = " and ".join(dict.fromkeys(routes)) or "an unknown transport"
    detail = f"across {len(differences)} GPUs, by NCCL over {transport}"
    if not all(difference <= TOLERANCE for difference in differences):
        fix = "export NCCL_P2P_DISABLE=1; if that helps, ask your cluster's support to check PCIe ACS and IOMMU"
        return Check.failed("all-reduce", f"the sum {detail}, is wrong", fix=fix)
    if any(route.startswith("NET/Socket") for route in routes):
        fix = "unset NCCL_P2P_DISABLE and NCCL_SHM_DISABLE; sockets are much slower than P2P or shared memory"
        return Check.warned("all-reduce", detail, fix=fix)
    return Check.passed("all-reduce", detail)


def gpu_used(build: Build, cuda_init: Probe, compute: Probe, training: Probe) -> Check:
    used = len(compute.facts["devices"])
    present = cuda_init.facts["devices"]
    if used < max(present, 1):
        detail = f"CUDA sees {present} GPU, but {build.framework} uses {used}"
        reason = re.search(_WHY_NO_GPU, compute.log)
        return compute.failed("gpu-used", f"{detail}: {reason[0][:300]}" if reason else detail)
    device = training.facts.get("ran_on")
    if device is None:
        return Check.skipped("gpu-used", "the training did not finish")
    if ":GPU:" not in device:
        return compute.failed("gpu-used", f"a GPU was requested, but the model ran on {device}")
    return Check.passed("gpu-used", f"the model ran on {device.rpartition('device:')[2]}")
