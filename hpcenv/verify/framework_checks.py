"""Checks of the framework: its import, libraries and training. Each is a pure function of facts."""

import re
from pathlib import Path

from hpcenv.cuda import needs
from hpcenv.cuda.tables import cudnn_version
from hpcenv.diagnose.diagnosis import findings_in_text, first_known
from hpcenv.spec.build import Build
from hpcenv.spec.packages import Framework, framework_among
from hpcenv.spec.report import Check
from hpcenv.spec.versions import major, release
from hpcenv.verify.facts import Probe, is_within

# On these problems float32 differs from NumPy by about 1e-6, and a wrong result by about 1.
# Each test is written as `not difference <= TOLERANCE`, so that NaN fails too.
TOLERANCE = 1e-3
_WHY_NO_GPU = r"(Ignoring visible gpu|CUDA initialization|Unable to initialize backend|Could not load|failed call to).*"


def diagnosed(id: str, detail: str, probe: Probe, build: Build | None = None) -> Check:
    """Make a failed check, with its cause and fix if the catalogue knows them."""
    if finding := first_known(findings_in_text(f"{probe.log}\n{detail}", build)):
        return Check.failed(id, f"{detail}\n{finding.cause}", fix=finding.fix)
    return probe.failed(id, detail)


def imported(build: Build, expected: Framework, probe: Probe) -> Check:
    if not probe.ok:
        return diagnosed("import", f"{expected} does not import: {probe.problem}", probe, build)
    actual = expected.replace(version=probe.facts["version"])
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


def training(probe: Probe, min_accuracy: float) -> Check:
    facts = probe.facts
    if "accuracy" not in facts:
        return diagnosed("training", f"did not finish: {probe.problem}", probe)
    detail = f"accuracy {facts['accuracy']:.3f} after {facts['epochs']} epochs"
    detail += f" on {facts['images']:,} Fashion-MNIST images, in {facts['seconds']:.1f} s"
    if facts["accuracy"] < min_accuracy:
        fix = f"try another node or GPU model; the loss of each epoch is in {probe.log_file}"
        return Check.failed("training", f"{detail}; it should be at least {min_accuracy}", fix=fix)
    return Check.passed("training", f"{detail} (minimum {min_accuracy})")


def reload(probe: Probe) -> Check:
    difference = probe.facts.get("reload_difference")
    if difference is None:
        return diagnosed("reload", f"cannot save and load the model: {probe.problem}", probe)
    if not difference <= TOLERANCE:
        return probe.failed("reload", f"after saving and loading the model, its predictions differ by {difference:.2g}")
    return Check.passed("reload", "the model gives the same predictions after saving and loading")


def gpu_used(build: Build, cuda_init: Probe, compute: Probe, training: Probe, *, is_mig: bool) -> Check:
    used = len(compute.facts["devices"])
    present = cuda_init.facts["devices"]
    # A new driver shows a process several MIG slices, but a framework may take only one.
    if used < (1 if is_mig else max(present, 1)):
        detail = f"CUDA sees {present} GPU, but {build.framework} uses {used}"
        if setting := compute.facts.get("cpu_setting"):
            fix = "remove the line that sets that variable"
            return Check.failed("gpu-used", f"{detail}, because {setting} is set", fix=fix)
        reason = re.search(_WHY_NO_GPU, compute.log)
        return diagnosed("gpu-used", f"{detail}: {reason[0][:300]}" if reason else detail, compute, build)
    device = training.facts.get("ran_on")
    if device is None:
        return Check.skipped("gpu-used", "the training did not finish")
    if ":GPU:" not in device:
        return compute.failed("gpu-used", f"a GPU was requested, but the model ran on {device}")
    return Check.passed("gpu-used", f"the model ran on {device.rpartition('device:')[2]}")


def _library_fix(build: Build, *, is_cudnn: bool) -> str:
    stack = needs.of_build(build).stack
    if stack is None:
        return f"create {build.name} again"
    needed = f"CUDA {stack.cuda}"
    if is_cudnn:
        needed = f"cuDNN {stack.cudnn} or a later {major(stack.cudnn)}.x, for {needed}"
    if build.image:
        return f"use an image that has {needed}"
    if build.origin != "built":
        return f"install {needed} in the environment, or load it as a module; or use `hpcenv create`"
    if build.cuda == "modules":
        return f"add --module for {needed}, or add --cuda conda"
    if build.cuda == "pip":
        return "remove the version limits on NVIDIA's packages from the recipe"
    return f"add cudatoolkit={stack.cuda} and cudnn={major(stack.cudnn)} to the conda packages"


def _take_off_path(file: str) -> str:
    return f"take {Path(file).parent} off LD_LIBRARY_PATH, or unload the module that adds it"


def library(build: Build, soname: str, probe: Probe) -> Check:
    id = f"library:{soname}"
    facts = probe.facts["libraries"][soname]
    is_cudnn = soname.startswith("libcudnn")
    fix = _library_fix(build, is_cudnn=is_cudnn)
    if "error" in facts:
        return Check.failed(id, f"does not load: {facts['error'].removeprefix(f'{soname}: ')}", fix=fix)
    detail = facts["path"]
    is_outside = not is_within(facts["path"], build.path)
    other_copies = facts.get("others", [])
    hidden = [path for path in other_copies if is_outside and is_within(path, build.path)]
    foreign_parts = facts.get("foreign_parts")
    if hidden:
        fix = _take_off_path(facts["path"])
        detail += f", which hides the environment's own {hidden[0]}"
    elif foreign_parts:
        fix = _take_off_path(foreign_parts[0])
        detail += f", which loads another cuDNN's {foreign_parts[0]}"
    elif other_copies:
        detail += f", ahead of {', '.join(other_copies)}"
    if is_cudnn:
        version = cudnn_version(facts["version"])
        detail = f"cuDNN {version}, {detail}"
        stack = needs.of_build(build).stack
        if stack and not stack.accepts_cudnn(version):
            return Check.failed(id, f"{detail}, is too old: {build.framework} needs {stack.cudnn}", fix=fix)
    if hidden or foreign_parts:
        return Check.warned(id, detail, fix=fix)
    if is_outside and build.cuda in ("conda", "pip"):
        return Check.warned(id, f"{detail}, from outside the environment", fix=fix)
    return Check.passed(id, detail)


def compiler(build: Build, probe: Probe) -> Check:
    """Check for the two files that XLA needs to compile for the GPU. Conda's toolkit does not have them."""
    missing = [name for name in ("ptxas", "libdevice") if not probe.facts.get(name)]
    if missing:
        detail = f"found no {' and no '.join(missing)}, which {build.framework} needs to compile for the GPU"
        fix = "install nvidia-cuda-nvcc-cu12 (or -cu11), or export XLA_FLAGS=--xla_gpu_cuda_data_dir=CUDA_FOLDER"
        return Check.warned("compiler", detail, fix=fix)
    return Check.passed("compiler", f"{probe.facts['ptxas']}, {probe.facts['libdevice']}")


def leaks(probe: Probe) -> Check:
    if not probe.ok:
        return Check.failed("leaks", f"Python does not run: {probe.problem}", fix="unset PYTHONPATH and PYTHONHOME")
    lines = []
    for leak in probe.facts["leaks"]:
        effect = "hides the environment's own" if leak["hides"] else "adds"
        names = leak["hides"] or leak["modules"]
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        lines.append(f"{leak['path']}, by {leak['by']}, {effect} {', '.join(names[:5])}{more}")
    if not lines:
        return Check.passed("leaks", "no packages come from the home folder or PYTHONPATH")
    fix = "unset PYTHONPATH and export PYTHONNOUSERSITE=1; after `hpcenv adopt`, hpcenv does both for you"
    return Check.warned("leaks", "\n".join(lines), fix=fix)
