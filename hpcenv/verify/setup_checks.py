"""Checks of the CUDA libraries and tools, and of packages from outside. Each is a pure function of facts."""

from pathlib import Path

from hpcenv.cuda import needs
from hpcenv.cuda.tables import cudnn_version
from hpcenv.spec.build import Build
from hpcenv.spec.report import Check
from hpcenv.spec.versions import major
from hpcenv.verify.facts import Probe, is_within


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
    if hidden:
        fix = f"take {Path(facts['path']).parent} off LD_LIBRARY_PATH, or unload the module that adds it"
        detail += f", which hides the environment's own {hidden[0]}"
    elif other_copies:
        detail += f", ahead of {', '.join(other_copies)}"
    if is_cudnn:
        version = cudnn_version(facts["version"])
        detail = f"cuDNN {version}, {detail}"
        stack = needs.of_build(build).stack
        if stack and not stack.accepts_cudnn(version):
            return Check.failed(id, f"{detail}, is too old: {build.framework} needs {stack.cudnn}", fix=fix)
    if hidden:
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
