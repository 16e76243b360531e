"""Make a folder of packages fit to be a build."""

import json
import os
import re
from pathlib import Path

from hpcenv.cuda import needs, wheels
from hpcenv.provision.conda.platforms import architecture_of
from hpcenv.provision.prefix import distributions
from hpcenv.render.scripts import conda_hooks
from hpcenv.spec.build import Build
from hpcenv.spec.frameworks import FRAMEWORK_PACKAGES
from hpcenv.spec.packages import Solution, framework_among
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.versions import at_least

_CUDA_LIBRARY = re.compile(r"lib(cu(?!rl|ps|da\.)|nv(?!idia)|npp|nccl)[\w-]*\.so")
_MANAGED = (
    "hpcenv built this environment, and shares its files with other builds. "
    "To add a package, run `hpcenv add {name} PACKAGE`, or edit the file that lists them and run `hpcenv create` again."
)
_OWN_HOOK = "zz-hpcenv.sh"


def activation_hooks(prefix: Path) -> tuple[Path, ...]:
    return tuple(sorted(path for path in prefix.glob("etc/conda/activate.d/*.sh") if path.name != _OWN_HOOK))


def _in_wheels(prefix: Path, pattern: str) -> list[Path]:
    return [path for site in distributions.site_packages(prefix) for path in sorted(site.glob(f"nvidia/{pattern}"))]


def link_cuda_libraries(prefix: Path) -> Path:
    """A folder of links to the CUDA libraries alone, to go first on the library path.

    PyPI's frameworks do not look in conda's lib/, and a module's copies would win over those of NVIDIA's wheels.
    """
    folder = prefix.resolve() / "lib" / "hpcenv-cuda"
    folder.mkdir(parents=True)
    found = {path.name: path for path in [*folder.parent.iterdir(), *_in_wheels(prefix, "*/lib/*.so*")]}
    for name in filter(_CUDA_LIBRARY.match, found):
        (folder / name).symlink_to(os.path.relpath(found[name], folder))
    return prefix / "lib" / folder.name


def cuda_data(prefix: Path) -> Path | None:
    """The folder of ptxas and libdevice, if it is a wheel's and XLA_FLAGS can spell it."""
    return next((path for path in _in_wheels(prefix, "cuda_nvcc") if len(str(path).split()) == 1), None)


def post_link_scripts(prefix: Path) -> list[str]:
    return [path.name[1:].removesuffix("-post-link.sh") for path in sorted(prefix.glob("bin/.*-post-link.sh"))]


def describe_build(draft: Build, recipe: Recipe, solution: Solution) -> Build:
    """The build, with what its packages turn out to be and what entering it must set."""
    folder, python = draft.path, draft.path / "bin" / "python"
    packages = tuple(sorted((package.summary() for package in solution.packages), key=lambda one: one.name))
    meant = [one for one in packages if recipe.framework and FRAMEWORK_PACKAGES.get(one.name) == recipe.framework.name]
    framework = framework_among(meant or packages) or (recipe.framework if not recipe.sources else None)
    # A framework that came as a dependency shows only now.
    cuda = recipe.cuda if recipe.framework else recipe.cuda or wheels.cuda_source(packages, (), wants_gpu=False)
    from_wheel = cuda in ("conda", "pip") and any(
        one.manager == "pip" and one.name in FRAMEWORK_PACKAGES for one in packages
    )
    # JAX and later TensorFlows find NVIDIA's own wheels of these unaided.
    unaided = not framework or framework.name != "tensorflow" or at_least(framework.version, "2.18")
    return draft.model_copy(
        update={
            "python": str(python) if python.exists() else None,
            "framework": framework,
            "gpu": cuda is not None,
            "cuda": cuda,
            "library_path": link_cuda_libraries(folder) if from_wheel else None,
            "cuda_data": None if unaided else cuda_data(folder),
            "architecture": architecture_of(solution.platform),
            "glibc": needs.glibc_needed(solution.packages),
            "hooks": activation_hooks(folder),
            "packages": packages,
        }
    )


def _write(path: Path, text: str) -> None:
    """Never written through: a file that is there already may be a link into the cache."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(text)


def mark_managed(build: Build) -> None:
    """Turn pip, uv and conda away, and let `conda activate` set what hpcenv's own activation sets."""
    prefix, message = build.path, _MANAGED.format(name=build.name)
    for folder in distributions.site_packages(prefix):
        _write(folder.parent / "EXTERNALLY-MANAGED", f"[externally-managed]\nError={message}\n")
    if (prefix / "conda-meta").is_dir():
        _write(prefix / "conda-meta/frozen", json.dumps({"message": message}))
        (prefix / "conda-meta/history").touch()
        if not build.pack:
            for event, text in zip(("activate", "deactivate"), conda_hooks(build), strict=True):
                _write(prefix / f"etc/conda/{event}.d" / _OWN_HOOK, text)
