"""Turn a recipe into one for a venv, where a site bans conda."""

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from hpcenv.errors import InputError
from hpcenv.progress import Progress
from hpcenv.spec.conda_spec import CondaSpec, spec_name
from hpcenv.spec.frameworks import (
    PYPI_NAMES,
)
from hpcenv.spec.packages import Indexes
from hpcenv.spec.projects.exports import portable
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.site import Site

_ON_PYPI = {
    **PYPI_NAMES,
    **dict.fromkeys(("opencv", "py-opencv"), "opencv-python"),
    "matplotlib-base": "matplotlib", "pytables": "tables", "python-graphviz": "graphviz", "msgpack-python": "msgpack",
    "seaborn-base": "seaborn", "dask-core": "dask", "brotli-python": "brotli", "python-tzdata": "tzdata",
}  # fmt: skip
_NOT_NEEDED = re.compile(r"python|pip|python_abi|cpuonly|_.*")
_CUDA = re.compile(r"cudatoolkit|cudnn|cuda(-.*)?|pytorch-cuda|nccl|cupti")


def _specifier(spec: str) -> str:
    """PyPI's spelling of a conda spec's versions. conda's `=1.19` means any 1.19."""
    versions = CondaSpec.parse(spec).versions
    if found := re.fullmatch(r"=? *(\d[\w.]*?)\.?\*?", versions):
        return f"=={found[1]}.*" if re.fullmatch(r"[\d.]+", found[1]) else f"=={found[1]}"
    try:
        return str(SpecifierSet("" if versions in ("*", "=*") else versions))
    except InvalidSpecifier:
        raise InputError(
            f"{spec!r} has no spelling for PyPI, and this site bans conda", fix="move it under pip:"
        ) from None


def without_conda(recipe: Recipe, modules: list[str], site: Site, progress: Progress) -> Recipe:
    """The recipe for a venv. `modules` are the user's own, which may name the Python."""
    request = recipe.request
    assert request is not None
    if recipe.locks and any(lock.of("conda") for lock in recipe.locks):
        raise InputError(
            f"this lock holds conda packages, and the profile {site.name} bans conda",
            fix="give the project's environment.yml or requirements.txt, or use `hpcenv build-container`",
        )
    python = next((_specifier(spec) for spec in request.conda if spec_name(spec) == "python"), recipe.needs_python)
    listed, changes = portable(request.conda, "conda's") if request.exported else (request.conda, [])
    for change in changes:
        progress.note(change)
    specs = [spec for spec in listed if not _NOT_NEEDED.fullmatch(spec_name(spec))]
    cuda = [spec for spec in specs if _CUDA.fullmatch(spec_name(spec))]
    moved = [_ON_PYPI.get(spec_name(spec), spec_name(spec)) + _specifier(spec) for spec in specs if spec not in cuda]
    progress.note(f"making a venv, since the profile {site.name} bans conda")
    if moved:
        progress.note(f"taking these from PyPI instead of conda: {' '.join(moved)}")
    if cuda:
        progress.note(f"left out {' '.join(cuda)}, which only conda and modules have")
    own: tuple[str, ...] = ()
    if not any(
        re.match(r"python\b", name, re.IGNORECASE) for name in (*recipe.modules, *modules, *site.modules.always)
    ):
        named = re.fullmatch(r"==(\d+\.\d+).*", python or "")
        mapped = site.modules.names.get(f"python/{named[1]}") if named else None
        own = (mapped or site.venv.python or (f"python/{named[1]}" if named else "python"),)
        progress.note(f"taking Python from the module {own[0]}")
    wheelhouse = tuple(folder.as_uri() for folder in site.venv.wheelhouse)
    places = {"find_links": tuple(dict.fromkeys((*request.indexes.find_links, *wheelhouse)))}
    indexes: Indexes = request.indexes.model_copy(update=places | ({} if site.venv.index else {"no_index": True}))
    return recipe.with_request(conda=(), pip=(*moved, *request.pip), indexes=indexes).model_copy(
        update={
            "venv": True,
            "pins": None,
            "needs_python": python or None,
            "modules": (*own, *recipe.modules),
        }
    )
