"""Checks of what surrounds the framework: its CUDA libraries and tools, and packages that leak in. All are pure."""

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
        return f"make {build.name} again"
    wanted = (
        f"cuDNN {stack.cudnn} or a later {major(stack.cudnn)}.x, for CUDA {stack.cuda}"
        if is_cudnn
        else f"CUDA {stack.cuda}"
    )
    if build.image:
        return f"use an image that holds {wanted}"
    if build.origin != "built":
        return f"install {wanted} in it, or load that as a module; or use `hpcenv create`"
    if build.cuda == "modules":
        return f"give --module for {wanted}, or add --cuda conda"
    if build.cuda == "pip":
        return "take the limits on NVIDIA's packages out of the recipe"
    return f"add cudatoolkit={stack.cuda} and cudnn={major(stack.cudnn)} to the conda packages"


def library(build: Build, soname: str, probe: Probe) -> Check:
    stack, name, found = needs.of_build(build).stack, f"library:{soname}", probe.facts["libraries"][soname]
    fix = _library_fix(build, is_cudnn=soname.startswith("libcudnn"))
    if "error" in found:
        return Check.failed(name, f"does not load: {found['error'].removeprefix(f'{soname}: ')}", fix=fix)
    detail, others = found["path"], found.get("others", [])
    hidden = [path for path in others if is_within(path, build.path) and not is_within(found["path"], build.path)]
    if hidden:
        fix = f"take {Path(found['path']).parent} off LD_LIBRARY_PATH, or unload the module that puts it there"
        detail += f", which shadows the environment's own {hidden[0]}"
    elif others:
        detail += f", ahead of {', '.join(others)}"
    if soname.startswith("libcudnn"):
        version = cudnn_version(found["version"])
        detail = f"cuDNN {version}, {detail}"
        if stack and not stack.accepts_cudnn(version):
            return Check.failed(
                name, f"{detail}, is older than the {stack.cudnn} that {build.framework} needs", fix=fix
            )
    if hidden:
        return Check.warned(name, detail, fix=fix)
    if build.cuda in ("conda", "pip") and not is_within(found["path"], build.path):
        return Check.warned(name, f"{detail}, from outside the environment", fix=fix)
    return Check.passed(name, detail)


def compiler(build: Build, probe: Probe) -> Check:
    """XLA compiles for the GPU as it runs, with two files that conda's toolkit lacks."""
    found = {name: probe.facts.get(name) for name in ("ptxas", "libdevice")}
    if missing := [name for name, path in found.items() if not path]:
        return Check.warned(
            "compiler",
            f"found no {' and no '.join(missing)}, which {build.framework} needs to compile for the GPU",
            fix="install nvidia-cuda-nvcc-cu12 (or -cu11), or set XLA_FLAGS=--xla_gpu_cuda_data_dir to a toolkit",
        )
    return Check.passed("compiler", ", ".join(map(str, found.values())))


def leaks(probe: Probe) -> Check:
    if not probe.ok:
        return Check.failed("leaks", f"Python does not run: {probe.trouble}", fix="unset PYTHONPATH and PYTHONHOME")
    if not (found := probe.facts["leaks"]):
        return Check.passed("leaks", "nothing comes in from the home folder or PYTHONPATH")

    def some(names: list[str]) -> str:
        return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")

    lines = [
        f"{leak['path']}, by {leak['by']}, "
        + (f"hides the environment's own {some(leak['hides'])}" if leak["hides"] else f"adds {some(leak['modules'])}")
        for leak in found
    ]
    fix = "unset PYTHONPATH and export PYTHONNOUSERSITE=1; an environment that `hpcenv adopt` has named does both"
    return Check.warned("leaks", "\n".join(lines), fix=fix)
