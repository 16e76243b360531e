"""What a recipe or a build asks of a node, from its packages and modules."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hpcenv.cuda import module_names
from hpcenv.cuda.tables import Stack, stack_for, stacks_of
from hpcenv.spec.build import Build
from hpcenv.spec.packages import FRAMEWORK_PACKAGES, Framework, Package, Request, framework_among, spec_name
from hpcenv.spec.recipe import CudaSource, Recipe
from hpcenv.spec.versions import major, numbers, release

_CUDA_RUNTIME = re.compile(r"cudatoolkit|cuda-version|cuda-cudart|pytorch-cuda|nvidia-cuda-runtime(-cu\d+)?")
_CUDNN = re.compile(r"(lib)?cudnn|nvidia-cudnn-cu\d+")
_CONDA_GPU = re.compile(rf"{_CUDA_RUNTIME.pattern}|cudnn|cuda-toolkit|(tensorflow|pytorch)-gpu")


@dataclass(frozen=True)
class Needs:
    """A value that is not known is None."""

    framework: Framework | None = None
    gpu: bool = False
    stack: Stack | None = None
    """What the framework was built against, if it is a PyPI wheel that the tables know."""
    cuda: str | None = None
    cudnn: str | None = None
    """The CUDA and cuDNN that the environment provides."""
    sass: Sequence[str] | None = None
    ptx: str | None = None
    glibc: str | None = None
    architecture: str | None = None
    lacks_cuda: bool = False
    """A GPU build of the framework, with nothing to give it CUDA."""


def cuda_source_of(request: Request) -> CudaSource | None:
    """Where a request gets CUDA, or None if nothing in it asks for a GPU."""
    wheels = {canonicalize_name(one.name): one for one in map(Requirement, request.pip)}
    # These bring their own, and take no notice of conda's.
    for name, wheel in wheels.items():
        if name == "torch" and "+cpu" not in str(wheel.specifier):
            return "pip"
        if name in FRAMEWORK_PACKAGES and any("cuda" in extra and "local" not in extra for extra in wheel.extras):
            return "pip"
    from_conda = any(_CONDA_GPU.fullmatch(spec_name(spec)) or re.search(r"[=*\s]cuda", spec) for spec in request.conda)
    return "conda" if from_conda or "tensorflow-gpu" in wheels else None


def framework_requirement(request: Request) -> Requirement | None:
    requirements = map(Requirement, request.pip)
    return next((one for one in requirements if canonicalize_name(one.name) in FRAMEWORK_PACKAGES), None)


def allowed_frameworks(request: Request) -> list[Framework]:
    """The releases in the tables that the request's PyPI framework could turn out to be, newest first."""
    wanted = framework_requirement(request)
    if wanted is None:
        return []
    name = FRAMEWORK_PACKAGES[canonicalize_name(wanted.name)]
    limits = [one.specifier for one in map(Requirement, request.pip) if one.name == wanted.name]
    versions = dict.fromkeys(version for row in stacks_of(name) for version in row.versions)
    return [
        Framework(name=name, version=version)
        for version in versions
        if any(all(limit.contains(f"{version}.{patch}") for limit in limits) for patch in range(10))
    ]


def framework_of(request: Request) -> Framework | None:
    """The framework that a request will most likely get. Its version is empty if that cannot be told."""
    if named := framework_among(request.named_versions()):
        return named
    if allowed := allowed_frameworks(request):
        return allowed[0]
    names = (canonicalize_name(spec_name(spec)) for spec in (*request.pip, *request.conda))
    return next(
        (Framework(name=FRAMEWORK_PACKAGES[name], version="") for name in names if name in FRAMEWORK_PACKAGES), None
    )


def of_recipe(recipe: Recipe) -> Needs:
    if recipe.request is None:
        return _of_image(recipe.framework, gpu=recipe.cuda is not None, tag=recipe.image or "")
    request = recipe.request
    packages = recipe.pins.packages if recipe.pins else request.named_versions()
    wheel = framework_requirement(request)
    extra = re.search(r"cuda(1\d)", " ".join(wheel.extras)) if wheel else None
    hint = extra[1] if extra else _tagged_cuda(str(wheel.specifier)) if wheel else None
    needs = _from_parts(recipe.framework, packages, recipe.modules, recipe.cuda, from_pypi=bool(wheel), hint=hint)
    stack = needs.stack
    if recipe.cuda == "pip" and stack:
        caps = [one.specifier for one in map(Requirement, request.pip) if _CUDNN.fullmatch(one.name)]
        # The newest that every limit allows, which is what the resolver takes.
        taken = numbers(stack.takes_cudnn or stack.cudnn)
        offered = (f"{taken[0]}.{minor}" for minor in range(taken[1], -1, -1))
        cudnn = next((version for version in offered if all(cap.contains(f"{version}.1") for cap in caps)), None)
        needs = replace(needs, cuda=needs.cuda or stack.cuda, cudnn=needs.cudnn or cudnn)
    provided = recipe.cuda != "conda" or any(_CONDA_GPU.fullmatch(spec_name(spec)) for spec in request.conda)
    return replace(needs, lacks_cuda=needs.gpu and bool(wheel) and not provided, glibc=_glibc(needs, packages))


def of_build(build: Build) -> Needs:
    modules = build.modules.load if build.modules else ()
    own = [one for one in build.packages if canonicalize_name(one.name) in FRAMEWORK_PACKAGES]
    from_pypi = bool(own) and all(one.manager == "pip" for one in own)
    hint = _tagged_cuda(build.framework.version) if build.framework else None
    needs = _from_parts(build.framework, build.packages, modules, build.cuda, from_pypi=from_pypi, hint=hint)
    if build.image and not needs.cuda:
        needs = _of_image(build.framework, gpu=build.gpu, tag=build.image.uri)
    glibc = None if build.image else build.glibc or _glibc(needs, ())
    return replace(needs, gpu=build.gpu, glibc=glibc, architecture=build.architecture)


def _tagged_cuda(version: str) -> str | None:
    """12.6 for 2.7.0+cu126."""
    found = re.search(r"\+cu(\d+)(\d)", version)
    return f"{found[1]}.{found[2]}" if found else None


def _version_among(pattern: re.Pattern[str], packages: Iterable[Package]) -> str | None:
    return next((release(one.version) for one in packages if pattern.fullmatch(one.name)), None) or None


def _from_parts(
    framework: Framework | None,
    packages: Sequence[Package],
    modules: Sequence[str],
    source: CudaSource | None,
    *,
    from_pypi: bool,
    hint: str | None,
) -> Needs:
    if source == "modules":
        cuda = next(filter(None, map(module_names.cuda_release, modules)), None)
        cudnn = next(filter(None, map(module_names.cudnn_release, modules)), None)
    else:
        # A wheel that brings its own CUDA takes no notice of conda's.
        own = [one for one in packages if source != "pip" or one.manager == "pip"]
        cuda, cudnn = _version_among(_CUDA_RUNTIME, own), _version_among(_CUDNN, own)
    stack = stack_for(framework, hint or cuda) if from_pypi else None
    # PyTorch publishes builds for other CUDAs outside PyPI, and the tables do not describe those.
    built_for = hint or (cuda if source in ("pip", "image") else None)
    if stack and built_for and framework and framework.name == "pytorch" and release(built_for) != stack.cuda:
        stack, cuda = None, built_for
    if stack and built_for and major(built_for) != major(stack.cuda) and not cuda:
        stack, cuda = None, built_for
    sass, ptx = (stack.sass, stack.ptx) if stack else (None, None)
    return Needs(framework, gpu=source is not None, stack=stack, cuda=cuda, cudnn=cudnn, sass=sass, ptx=ptx)


def _of_image(framework: Framework | None, *, gpu: bool, tag: str) -> Needs:
    """A framework's own image holds the CUDA that it was built against, unless its tag says otherwise."""
    tagged = re.search(r"cuda-?(\d+\.\d+)", tag)
    stack = stack_for(framework, tagged[1] if tagged else None)
    if stack is None or (tagged and tagged[1] != stack.cuda):
        return Needs(framework, gpu=gpu, cuda=tagged[1] if tagged else None)
    return Needs(framework, gpu=gpu, stack=stack, cuda=stack.cuda, cudnn=stack.cudnn, sass=stack.sass, ptx=stack.ptx)


def _glibc(needs: Needs, packages: Iterable[Package]) -> str | None:
    return max(
        filter(None, [glibc_needed(packages), needs.stack.glibc if needs.stack else None]), key=numbers, default=None
    )


def glibc_needed(packages: Iterable[Package]) -> str | None:
    """The oldest glibc that solved packages run on, by conda's dependencies and the wheels' tags."""
    floors = []
    for package in packages:
        floors += re.findall(r"__glibc >=(\d+\.\d+)", " ".join(getattr(package, "depends", ())))
        tags = [f"2.{minor}" for minor in re.findall(r"manylinux_2_(\d+)", getattr(package, "file", ""))]
        floors += [min(tags, key=numbers)] if tags else []
    return max(floors, key=numbers, default=None)
