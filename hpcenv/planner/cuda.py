"""Settle what a recipe leaves to the site and the command line: modules, CUDA's source, and pins."""

import platform
from collections.abc import Sequence

from hpcenv.cuda import fit, needs, tables, wheels
from hpcenv.cuda.module_names import is_cuda_module, is_cudnn_module, module_misfits
from hpcenv.cuda.tables import Stack, stack_for
from hpcenv.errors import InputError
from hpcenv.progress import Progress
from hpcenv.provision.conda.platforms import platform_of, this_platform
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.frameworks import (
    CONDA_VARIANTS,
)
from hpcenv.spec.packages import Framework, Request, Solution, SolveTarget, framework_among
from hpcenv.spec.recipe import CudaSource, Recipe
from hpcenv.spec.site import Site
from hpcenv.spec.target import Target
from hpcenv.spec.versions import at_least, major, numbers

_CUDA_PACKAGES = {"cudatoolkit", "cudnn"}


def choose_cuda_source(
    recipe: Recipe, site: Site, progress: Progress, *, modules: Sequence[str], cuda: CudaSource | None, solve: bool
) -> Recipe:
    """The recipe as it will be built. Uses no network and no module system."""
    request = recipe.request
    assert request is not None
    pins = None if solve else _usable_pins(recipe, progress)
    locks = recipe.locks
    asked = site.module_names(*site.modules.always, *recipe.modules, *modules)
    source = _cuda_source(recipe, site, asked, cuda, progress)
    if source == "modules":
        asked = _with_cuda_modules(asked, stack_for(recipe.framework), site, progress)
        request = request.model_copy(update={"conda": tuple(s for s in request.conda if not _is_cuda(s))})
        pins, locks = pins and _without_cuda(pins, request), tuple(_without_cuda(lock, request) for lock in locks)
    return recipe.model_copy(
        update={"request": request, "pins": pins, "locks": locks, "modules": asked, "cuda": source}
    )


def _without_cuda(pins: Solution, request: Request) -> Solution:
    kept = tuple(package for package in pins.packages if package.name not in _CUDA_PACKAGES)
    return pins.model_copy(update={"request": request, "packages": kept})


def with_inferences(recipe: Recipe) -> Recipe:
    """The recipe, with the framework and the source of CUDA that its packages imply."""
    if recipe.request is None:
        return recipe
    if recipe.locks and (locked := framework_among(recipe.locks[0].packages)):
        return recipe.model_copy(
            update={"framework": locked, "cuda": recipe.cuda or wheels.cuda_source_of(recipe.request)}
        )
    request = wheels.with_implied_torch(recipe.request)
    framework, cuda = wheels.framework_of(request), recipe.cuda or wheels.cuda_source_of(request)
    # A recipe's own word on its framework matters only where the packages do not show one.
    return recipe.model_copy(update={"request": request, "framework": framework or recipe.framework, "cuda": cuda})


def _is_cuda(spec: str) -> bool:
    return spec_name(spec) in _CUDA_PACKAGES


def _usable_pins(recipe: Recipe, progress: Progress) -> Solution | None:
    pins = recipe.pins
    if pins and (pins.request != recipe.request or recipe.sources):
        progress.note("solving afresh, since the packages differ from those that were pinned")
        return None
    return pins


def _cuda_source(
    recipe: Recipe, site: Site, modules: Sequence[str], chosen: CudaSource | None, progress: Progress
) -> CudaSource | None:
    if recipe.venv and chosen == "conda":
        raise InputError(f"the profile {site.name} bans conda", fix="leave out --cuda")
    if recipe.cuda is None:
        if chosen:
            raise InputError(f"{recipe.name} does not use CUDA", fix="leave out --cuda, or choose a GPU recipe")
        return None
    own = recipe.cuda
    if own == "pip" and chosen:
        raise InputError(f"the wheels of {recipe.name} bring their own CUDA", fix="leave out --cuda")
    if recipe.venv and own == "conda":
        return "modules"
    # A framework from conda needs conda's CUDA, whatever modules there are.
    assert recipe.request is not None
    if chosen or own != "conda" or wheels.framework_requirement(recipe.request) is None:
        return chosen or own
    if module := next((name for name in modules if is_cuda_module(name) or is_cudnn_module(name)), None):
        progress.note(f"taking CUDA from modules instead of conda, since {module} is among them")
        return "modules"
    if site.cuda == "modules":
        progress.note(f"taking CUDA from modules instead of conda, as the profile {site.name} says")
        return "modules"
    return own


def _usual_modules(stack: Stack, site: Site) -> tuple[str, str]:
    names = site.modules.names
    return names.get(f"cuda/{stack.cuda}", f"cuda/{stack.cuda}"), names.get(f"cudnn/{stack.cudnn}", "cudnn")


def _with_cuda_modules(asked: tuple[str, ...], stack: Stack | None, site: Site, progress: Progress) -> tuple[str, ...]:
    has_cuda, has_cudnn = any(map(is_cuda_module, asked)), any(map(is_cudnn_module, asked))
    if stack is None:
        if has_cuda:
            return asked
        raise InputError(
            "CUDA is to come from modules, and hpcenv does not know which version this framework needs",
            fix="name the CUDA and cuDNN modules with --module, or add --cuda conda",
        )
    cuda, cudnn = _usual_modules(stack, site)
    if not has_cuda:
        progress.note(f"added the module {cuda}")
        # It goes just before cuDNN, whose module often needs it.
        place = next((index for index, name in enumerate(asked) if is_cudnn_module(name)), len(asked))
        asked = (*asked[:place], cuda, *asked[place:])
    # A CUDA module that the user chose may hold cuDNN too.
    if not has_cudnn and (not has_cuda or cudnn != "cudnn"):
        progress.note(f"added the module {cudnn}")
        asked = (*asked, cudnn)
    return asked


def check_cuda_modules(recipe: Recipe, modules: Sequence[str], site: Site) -> None:
    """Fail if the modules' names show a CUDA or cuDNN that the framework cannot load."""
    stack = stack_for(recipe.framework)
    if recipe.cuda != "modules" or stack is None or not (misfits := module_misfits(stack, modules)):
        return
    cuda, cudnn = _usual_modules(stack, site)
    better = f"--module {cuda} --module {cudnn}" if cudnn != "cudnn" else f"modules of CUDA {stack.cuda}"
    raise InputError(
        f"{recipe.framework} needs CUDA {stack.cuda} and cuDNN {stack.cudnn} or a later {stack.cudnn.split('.')[0]}.x, "
        f"but {' and '.join(misfits)}. It opens {stack.libraries[0]} and its kin by those exact names, "
        "and without them it silently computes on the CPU",
        fix=f"use {better}, or leave the CUDA modules out and add --cuda conda",
    )


# The last releases that support cards older than Turing, and older than Maxwell.
_CAPS = (("7.5", "13", "9.11"), ("5.0", "12", "8.8"))
# CUDA 12 runs on more drivers and cards than 13 does.
_USUAL_CUDA = "12.9"
_USUAL_GLIBC = "2.28"


def could_use_gpu(request: Request) -> bool:
    """Whether conda would choose between a CPU and a GPU build of the framework, by what it finds on the machine."""
    specs = [spec for spec in request.conda if spec_name(spec).partition("-")[0] in CONDA_VARIANTS]
    named = any(spec_name(spec) in CONDA_VARIANTS for spec in specs)
    return named and not any("cpu" in spec for spec in specs) and "cpuonly" not in request.conda


def fit_to_targets(recipe: Recipe, targets: Sequence[Target], progress: Progress) -> Recipe:
    usable = [target for target in targets if target.vendor in (None, "NVIDIA")]
    aim = _aim(recipe, usable, progress)
    if recipe.locks:
        recipe = recipe.model_copy(update={"pins": _lock_for(recipe, aim.platform), "locks": ()})
    if recipe.pins and recipe.pins.platform != aim.platform:
        progress.note(f"solving afresh, since the pins are for {recipe.pins.platform}, not {aim.platform}")
        recipe = recipe.model_copy(update={"pins": None})
    if recipe.pins:
        return recipe.model_copy(update={"aim": SolveTarget(platform=aim.platform)})
    if recipe.cuda == "conda":
        aim = _for_conda_gpu(aim, recipe, usable, progress)
    recipe, remarks = _best_release(recipe, usable)
    for remark in remarks:
        progress.note(remark)
    return recipe.model_copy(update={"aim": aim})


def _lock_for(recipe: Recipe, wanted: str) -> Solution:
    for lock in recipe.locks:
        if lock.platform == wanted:
            return lock
    raise InputError(
        f"{recipe.name} is locked for {' and '.join(lock.platform for lock in recipe.locks)}, not {wanted}",
        fix="name nodes of that architecture with -p or --arch, or add --solve to choose packages for these",
    )


def _aim(recipe: Recipe, targets: Sequence[Target], progress: Progress) -> SolveTarget:
    known = {platform_of(target.architecture) if target.architecture else None for target in targets}
    oldest = min(filter(None, (target.glibc for target in targets)), key=numbers, default=None)
    if len(known) == 1 and (other := known.pop()) not in (None, this_platform()):
        progress.note(f"solving for {other}, since that is what {targets[0].name} is")
        return SolveTarget(platform=other, glibc=oldest or _USUAL_GLIBC)
    if oldest and not at_least(oldest, platform.libc_ver()[1]) and not (recipe.pins or recipe.locks):
        progress.note(f"solving for glibc {oldest}, the oldest on the target nodes")
        return SolveTarget(platform=this_platform(), glibc=oldest)
    return SolveTarget(platform=this_platform())


def _oldest_card(targets: Sequence[Target]) -> Target | None:
    known = [target for target in targets if target.compute_cap]
    return min(known, key=lambda target: numbers(target.compute_cap or ""), default=None)


def _for_conda_gpu(aim: SolveTarget, recipe: Recipe, targets: Sequence[Target], progress: Progress) -> SolveTarget:
    """conda offers GPU builds only where it finds a driver, which a login node lacks."""
    assert recipe.request is not None
    asked = needs.of_recipe(recipe)
    driver = min(filter(None, (target.driver for target in targets)), key=numbers, default=None)
    if asked.cuda:
        return aim.model_copy(update={"cuda": f"{major(asked.cuda)}.9"})
    cuda = (driver and tables.newest_cuda(driver)) or _USUAL_CUDA
    why = f"which driver {driver} runs" if driver else "as the driver is not known (`hpcenv site probe` finds it)"
    progress.note(f"solving for CUDA up to {cuda}, {why}")
    card, limits = _oldest_card(targets), [f"cuda-version <{major(cuda) + 1}"]
    for capability, toolkit, cudnn in _CAPS:
        if card and not at_least(card.compute_cap or "", capability):
            limits += [f"cuda-version <{toolkit}", *([] if asked.cudnn else [f"cudnn <{cudnn}"])]
            progress.note(f"keeping below CUDA {toolkit} and cuDNN {cudnn}, which dropped {card.gpu or card.name}")
    return aim.model_copy(update={"cuda": cuda, "constraints": tuple(limits)})


def _with_pip(recipe: Recipe, *requirements: str) -> Recipe:
    assert recipe.request is not None
    return recipe.with_request(pip=(*recipe.request.pip, *requirements))


def _with_cudnn_cap(recipe: Recipe, targets: Sequence[Target]) -> tuple[Recipe, list[str]]:
    asked, card = needs.of_recipe(recipe), _oldest_card(targets)
    capability, _, cudnn = _CAPS[0]
    if recipe.cuda != "pip" or not (asked.stack and asked.stack.cudnn_floats and asked.cudnn and card):
        return recipe, []
    assert recipe.request is not None
    named = any(spec_name(line).startswith("nvidia-cudnn") for line in recipe.request.pip)
    if named or at_least(card.compute_cap or "", capability):
        return recipe, []
    limit = f"nvidia-cudnn-cu{major(asked.stack.cuda)}<{cudnn}"
    return _with_pip(recipe, limit), [f"added {limit}, since later ones dropped {card.gpu or card.name}"]


def _best_release(recipe: Recipe, targets: Sequence[Target]) -> tuple[Recipe, list[str]]:
    """The newest release of the PyPI framework that the request allows, unless an older one fits more targets."""
    assert recipe.request is not None
    gpu, newest = recipe.cuda is not None, _with_cudnn_cap(recipe, targets)
    wheel = wheels.framework_requirement(recipe.request)
    failures = [
        check
        for target in targets
        for check in fit.checks(needs.of_recipe(newest[0]), target, wants_gpu=gpu)
        if check.status == "fail"
    ]
    # The tables are of x86-64 wheels, and older ones for ARM may have no CUDA at all.
    if wheel is None or not failures or any(target.architecture not in (None, "x86_64") for target in targets):
        return newest

    def narrowed(framework: Framework) -> tuple[Recipe, list[str]]:
        limits = [f"{wheel.name}=={framework.version}.*"]
        # These wheels were built against NumPy 1, and do not say so.
        limits += ["numpy<2"] if framework.name == "pytorch" and not at_least(framework.version, "2.3") else []
        older, remarks = _with_cudnn_cap(
            _with_pip(recipe, *limits).model_copy(update={"framework": framework}), targets
        )
        return older, [f"chose {framework} rather than {recipe.framework}: {failures[0].detail}", *remarks]

    def merit(choice: tuple[Recipe, list[str]]) -> tuple[int, int]:
        verdicts = [fit.checks(needs.of_recipe(choice[0]), target, wants_gpu=gpu) for target in targets]
        fitting = [checks for checks in verdicts if all(check.status != "fail" for check in checks)]
        surely = [checks for checks in fitting if all(c.status == "pass" for c in checks if c.id == "gpu-kernels")]
        return len(fitting), len(surely)

    older = [one for one in wheels.allowed_frameworks(recipe.request)[1:] if recipe.cuda != "pip" or _brings_cuda(one)]
    best = max(map(narrowed, older), key=merit, default=newest)
    return best if merit(best)[0] > merit(newest)[0] else newest


def _brings_cuda(framework: Framework) -> bool:
    stack = tables.stack_for(framework)
    return bool(stack and stack.takes_cudnn)
