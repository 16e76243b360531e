"""Fit a project's own file to this site: its channels, its Python, and what it expected another index to have."""

import re
from datetime import date

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from hpcenv.cuda import wheels
from hpcenv.cuda.tables import has_wheel
from hpcenv.errors import InputError
from hpcenv.planner import releases
from hpcenv.provision.context import InstallContext
from hpcenv.redact import without_credentials
from hpcenv.spec.conda_spec import CondaSpec, spec_name, with_channel
from hpcenv.spec.packages import Request, exact_version
from hpcenv.spec.projects.exports import portable
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.versions import at_least, numbers, release

# Anaconda's own channels, whose terms of use ask most institutions to pay.
_ANACONDA = ("defaults", "anaconda", "main", "free", "r", "pkgs/main", "pkgs/r", "pkgs/free")
# In order of preference, with the day when each came out. Wheels follow about a year later.
_PYTHONS = {
    "3.12": date(2023, 10, 2), "3.11": date(2022, 10, 24), "3.10": date(2021, 10, 4), "3.9": date(2020, 10, 5),
    "3.8": date(2019, 10, 14), "3.7": date(2018, 6, 27), "3.6": date(2016, 12, 23),
    "3.13": date(2024, 10, 7), "3.14": date(2025, 10, 7),
}  # fmt: skip
# The first release of NumPy with a wheel for each Python.
_FIRST_NUMPY = {"3.8": "1.17", "3.9": "1.19", "3.10": "1.21", "3.11": "1.23", "3.12": "1.26", "3.13": "2.1"}


def adapt_project(recipe: Recipe, context: InstallContext, *, python: str | None) -> Recipe:
    """Each change is said. Uses no network."""
    for note in recipe.notes:
        context.progress.note(note)
    recipe = recipe.model_copy(update={"notes": ()})
    if recipe.request and without_credentials(stated := recipe.request.model_dump_json()) != stated:
        context.progress.warn(
            "a URL holds a password, which is not stored, so `add` and `repair` will lack it; "
            "keep it in ~/.netrc, or write ${VARIABLE} in its place"
        )
    if recipe.locks and (python or (recipe.request and recipe.request.as_of != recipe.locks[0].request.as_of)):
        raise InputError(
            "a lock leaves nothing for --python or --as-of to choose", fix="add --solve, or leave that out"
        )
    if recipe.locks:
        packages = tuple(package.summary() for package in recipe.locks[0].packages)
        cuda = recipe.cuda or wheels.cuda_source(packages, recipe.modules, wants_gpu=False)
        return recipe.model_copy(update={"cuda": cuda})
    recipe = _with_site_channels(recipe, context)
    recipe = _with_jaxlib(_with_plain_torch(recipe, context), context) if recipe.foreign else recipe
    assert recipe.request is not None
    if python:
        if not re.fullmatch(r"\d\.\d+(\.\d+)?", python):
            raise InputError(f"--python {python} is not a version", fix="write it as --python 3.11")
        if recipe.needs_python and release(python) not in _allowed(recipe.needs_python):
            context.progress.warn(f"the project asks for Python {recipe.needs_python}, not {python}")
        others = (spec for spec in recipe.request.conda if spec_name(spec) not in ("python", "python_abi"))
        recipe = recipe.with_request(conda=(f"python={python}", *others))
    return recipe


def unlocked(recipe: Recipe) -> Recipe:
    """A lock, to be solved afresh. One that does not say what was asked for is an export of its versions."""
    assert recipe.request is not None
    exact = len(recipe.request.conda) == len(recipe.locks[0].of("conda"))
    return recipe.with_request(exported=recipe.request.exported or exact).model_copy(update={"locks": ()})


def _with_site_channels(recipe: Recipe, context: InstallContext) -> Recipe:
    request, note = recipe.request, context.progress.note
    assert request is not None
    named = [CondaSpec.parse(spec).channel for spec in request.conda]
    moves: dict[str, tuple[str, ...]] = {}
    for channel in dict.fromkeys(filter(None, [*request.channels, *named])):
        mapped, urls = context.mirrors.channels.get(channel), context.network.channels.get(channel, ())
        if mapped and "://" not in mapped:
            moves[channel] = (mapped,)
            note(f"using the channel {mapped} for {channel}, as the profile says")
        elif not mapped and urls and (len(urls) > 1 or channel == "defaults"):
            moves[channel] = urls
        elif not (mapped or urls) and channel in _ANACONDA:
            moves[channel] = ("conda-forge",)
            note(f"using conda-forge for the channel {channel}, which needs a licence; mirrors.channels can map it")
    if not moves:
        return recipe
    specs = []
    for channel, spec in zip(named, request.conda, strict=True):
        targets = moves.get(channel, (channel,))
        specs.append(with_channel(spec, targets[0] if len(targets) == 1 else ""))
    replaced = [old for old, new in moves.items() if "://" not in new[0]]
    if replaced and (request.exported or any(CondaSpec.parse(spec).build for spec in specs)):
        specs, changes = portable(specs, f"those of {' or '.join(replaced)}")
        for change in changes:
            note(change)
    kept = [new for channel in (*request.channels, *moves) for new in moves.get(channel, (channel,))]
    return recipe.with_request(channels=tuple(dict.fromkeys(kept)), conda=tuple(specs))


def _with_plain_torch(recipe: Recipe, context: InstallContext) -> Recipe:
    """`pip freeze` keeps a version such as 2.2.1+cu118, and forgets the index that it came from."""
    request = recipe.request
    assert request is not None
    own = request.indexes
    if own.default or own.extra or own.find_links:
        return recipe
    lines = []
    for line in request.pip:
        plain = re.sub(r"^(torch(?:vision|audio)? *== *[\d.]+)\+(cu\d+|cpu)\b", r"\1", line)
        if plain != line:
            where = recipe.origins.get(spec_name(line), recipe.name)
            context.progress.note(
                f"{where}: taking PyPI's {plain} for {line}; to keep that build, add its index with --extra-index-url"
            )
        lines.append(plain)
    return recipe.with_request(pip=tuple(lines))


def _with_jaxlib(recipe: Recipe, context: InstallContext) -> Recipe:
    """JAX refuses a jaxlib that is newer than itself, and its older releases do not tell the resolver so."""
    request = recipe.request
    assert request is not None
    version = next((exact_version(line) for line in request.pip if spec_name(line) == "jax"), None)
    if not version or "jaxlib" in map(spec_name, (*request.pip, *request.conda, *request.constraints)):
        return recipe
    context.progress.note(f"keeping to jaxlib<={version}, since JAX {version} refuses a later one")
    return recipe.with_request(constraints=(*request.constraints, f"jaxlib<={version}"))


def with_python(recipe: Recipe, context: InstallContext) -> Recipe:
    """A list for pip names no Python, and no CUDA. Add those that its framework was made for."""
    request, note = recipe.request, context.progress.note
    assert request is not None
    if recipe.locks or not (request.uses_pypi or recipe.sources):
        if request.as_of and not recipe.locks:
            context.progress.warn("--as-of dates only PyPI's packages, and there are none")
        return recipe
    others = tuple(spec for spec in request.conda if spec != "python")
    if "python" in map(spec_name, others):
        return recipe
    if request.conda and not request.as_of:
        if "python" not in request.conda:
            note("added python to the conda packages, since the PyPI packages need one")
        return recipe.with_request(conda=request.conda if "python" in request.conda else ("python", *others))
    version, why = _python_for(request, recipe.needs_python)
    note(f"using Python {version}{why}; --python chooses another")
    return recipe.with_request(conda=(f"python={version}", *others))


def with_cuda_packages(recipe: Recipe, context: InstallContext) -> Recipe:
    """requirements.txt has no place to ask for the CUDA that an older TensorFlow needs."""
    request, framework = recipe.request, recipe.framework
    assert request is not None
    if not (recipe.foreign and recipe.cuda == "conda" and framework and framework.name == "tensorflow"):
        return recipe
    row = releases.row_of(framework.version)
    if recipe.locks or any(spec_name(spec) != "python" for spec in request.conda) or not (row and row.get("cuda")):
        return recipe
    extras = row.get("gpu_extras", ())
    context.progress.note(f"added {' and '.join([*row['cuda'], *extras])}, which {framework} needs for the GPU")
    return recipe.with_request(conda=(*request.conda, *row["cuda"]), pip=(*request.pip, *extras))


def _allowed(needed: str | None) -> list[str]:
    try:
        allowed = SpecifierSet(needed or "")
    except InvalidSpecifier:
        raise InputError(f"{needed!r} is not a range of Python versions", fix="correct requires-python") from None
    return [one for one in _PYTHONS if any(allowed.contains(f"{one}.{patch}") for patch in range(25))]


def _python_for(request: Request, needed: str | None) -> tuple[str, str]:
    fitting = _allowed(needed)
    if not fitting:
        raise InputError(f"hpcenv knows no Python that is {needed}", fix="name one with --python")
    framework, as_of = wheels.framework_of(request), request.as_of
    limits = [one for one in map(Requirement, (*request.pip, *request.constraints)) if one.name.lower() == "numpy"]
    later = [f"{major}.{minor}.{patch}" for major in (1, 2) for minor in range(30) for patch in range(7)]
    numpy = [version for version in later if all(one.specifier.contains(version) for one in limits if not one.marker)]
    tests = {
        f", which {framework} has wheels for": lambda python: (
            not (framework and framework.version) or has_wheel(framework, python)
        ),
        ", which this NumPy has wheels for": lambda python: (
            not numpy or at_least(numpy[-1], _FIRST_NUMPY.get(python, "1.0"))
        ),
        f", which was in wide use on {as_of}": lambda python: not as_of or (as_of - _PYTHONS[python]).days > 365,
    }
    why = "" if fitting[0] == next(iter(_PYTHONS)) else f", since the project needs {needed}"
    for reason, fits in tests.items():
        kept = list(filter(fits, fitting)) or [min(fitting, key=numbers)]
        fitting, why = kept, reason if kept[0] != fitting[0] else why
    return fitting[0], why
