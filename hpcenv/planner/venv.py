"""Turn a recipe into one for a venv, where a site bans conda."""

import re
from collections.abc import Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from hpcenv.errors import InputError
from hpcenv.progress import Progress
from hpcenv.spec.conda_spec import CondaSpec, spec_name
from hpcenv.spec.frameworks import PYPI_NAMES
from hpcenv.spec.projects.exports import portable
from hpcenv.spec.recipe import PackageRecipe
from hpcenv.spec.site import Site

_ON_PYPI = {
    **PYPI_NAMES,
    **dict.fromkeys(("opencv", "py-opencv"), "opencv-python"),
    "matplotlib-base": "matplotlib", "pytables": "tables", "python-graphviz": "graphviz", "msgpack-python": "msgpack",
    "seaborn-base": "seaborn", "dask-core": "dask", "brotli-python": "brotli", "python-tzdata": "tzdata",
}  # fmt: skip
_NOT_NEEDED = re.compile(r"python|pip|python_abi|cpuonly|_.*")
_CUDA = re.compile(r"cudatoolkit|cudnn|cuda(-.*)?|pytorch-cuda|nccl|cupti")


def without_conda(recipe: PackageRecipe, user_modules: Sequence[str], site: Site, progress: Progress) -> PackageRecipe:
    """Turn the recipe into one for a venv: its conda packages come from PyPI, and its Python from a module."""
    request = recipe.request
    if any(lock.of("conda") for lock in recipe.locks):
        raise InputError(
            f"this lock holds conda packages, and the profile {site.name} bans conda",
            fix="give the project's environment.yml or requirements.txt, or use `hpcenv build-container`",
        )
    progress.note(f"making a venv, since the profile {site.name} bans conda")
    specs, changes = portable(request.conda, "conda's") if request.exported else (request.conda, [])
    for change in changes:
        progress.note(change)
    pythons = [spec for spec in request.conda if spec_name(spec) == "python"]
    python = _pypi_specifier(pythons[0]) if pythons else recipe.needs_python
    from_pypi, cuda = [], []
    for spec in specs:
        name = spec_name(spec)
        if _CUDA.fullmatch(name):
            cuda.append(spec)
        elif not _NOT_NEEDED.fullmatch(name):
            from_pypi.append(_ON_PYPI.get(name, name) + _pypi_specifier(spec))
    if from_pypi:
        progress.note(f"taking these from PyPI instead of conda: {' '.join(from_pypi)}")
    if cuda:
        progress.note(f"left out {' '.join(cuda)}, which only conda and modules have")
    modules = recipe.modules
    if not any(re.match(r"(?i)python\b", name) for name in (*modules, *user_modules, *site.modules.always)):
        modules = (_python_module(python or "", site), *modules)
        progress.note(f"taking Python from the module {modules[0]}")
    links = dict.fromkeys([*request.indexes.find_links, *(folder.as_uri() for folder in site.venv.wheelhouse)])
    no_index = request.indexes.no_index or not site.venv.index
    indexes = request.indexes.replace(find_links=tuple(links), no_index=no_index)
    recipe = recipe.with_request(conda=(), pip=(*from_pypi, *request.pip), indexes=indexes)
    return recipe.replace(venv=True, pins=None, needs_python=python or None, modules=modules)


def _python_module(specifier: str, site: Site) -> str:
    match = re.fullmatch(r"==(\d+\.\d+).*", specifier)
    if match is None:
        return site.venv.python or "python"
    usual = f"python/{match[1]}"
    return site.modules.names.get(usual) or site.venv.python or usual


def _pypi_specifier(spec: str) -> str:
    """Write a conda spec's versions as PyPI does. conda's `=1.19` means any 1.19."""
    versions = CondaSpec.parse(spec).versions
    if match := re.fullmatch(r"=? *(\d[\w.]*?)\.?\*?", versions):
        return f"=={match[1]}.*" if re.fullmatch(r"[\d.]+", match[1]) else f"=={match[1]}"
    try:
        return str(SpecifierSet("" if versions in ("*", "=*") else versions))
    except InvalidSpecifier:
        raise InputError(f"{spec!r} has no PyPI form, and this site bans conda", fix="move it under pip:") from None
