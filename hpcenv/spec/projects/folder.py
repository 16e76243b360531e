"""Choose the file that a folder's packages are read from."""

import re
from collections.abc import Sequence
from pathlib import Path

from hpcenv.errors import InputError
from hpcenv.spec.text import read_text

_CONDA_LOCK = "conda-lock.yml"
_STEMS = ("conda", "env", "conda_env", "conda-env", "conda_environment", "conda-environment")
_OTHER_CONDA = [f"{stem}.{suffix}" for stem in _STEMS for suffix in ("yml", "yaml")]
# The first of these that lists packages is used. A lock comes before its source.
_USUAL = (
    *("environment.yml", "environment.yaml", "uv.lock", "requirements.txt"),
    *("pixi.lock", "pixi.toml", "poetry.lock", "pylock.toml", "pyproject.toml"),
    *_OTHER_CONDA,
    *("setup.py", "setup.cfg", "requirements.in"),
)
_WITH_OPTIONS = re.compile(r".*\.(lock|toml)|setup\.(py|cfg)")
# With none of the usual files, one of these is used if it is alone.
_RARE = ("*.yml", "*.yaml", "requirements*.txt", "requirements/*.txt", "pylock.*.toml")
# A pyproject.toml with none of these has only the settings of tools.
_PROJECT_KEYS = (
    *(r"(project\.)?(optional-)?dependencies", "dependency-groups", "build-system", "package *= *true"),
    *(r"tool\.pixi", r"tool\.poetry\.(dependencies|group)"),
)
# The files that are read as a part of another.
_PARTS = {
    "uv.lock": ("pyproject.toml", "setup.py", "setup.cfg", "pylock.toml"),
    "poetry.lock": ("pyproject.toml", "setup.py", "setup.cfg", "pylock.toml"),
    "pyproject.toml": ("setup.py", "setup.cfg"),
    "pixi.lock": ("pixi.toml",),
    "requirements.txt": ("requirements.in",),
}


def source_in(folder: Path, *, with_options: bool = False) -> Path | None:
    """The file that a folder's packages are read from, if its conda-lock.yml is left aside.

    `with_options` prefers a kind of file that has extras and groups.
    """
    for name in sorted(_USUAL, key=lambda name: with_options and not _WITH_OPTIONS.fullmatch(name)):
        if _lists_packages(folder / name):
            return folder / name
    rare = _rare_files(folder)
    return rare[0] if len(rare) == 1 else None


def usual_file(folder: Path, *, with_options: bool = False) -> Path:
    """The planner decides whether a conda-lock.yml still fits the source, and so is used in its place."""
    if chosen := source_in(folder, with_options=with_options):
        return chosen
    if (folder / _CONDA_LOCK).is_file():
        return folder / _CONDA_LOCK
    if rare := _rare_files(folder):
        names = ", ".join(str(path.relative_to(folder)) for path in rare)
        raise InputError(f"{folder} has several files that list packages: {names}", fix="give the one that you want")
    for name in ("pyproject.toml", "pdm.lock", "Pipfile.lock", "Pipfile"):
        if (folder / name).is_file():
            # Reading it says what is wrong with it.
            return folder / name
    usual = "environment.yml, requirements.txt, pyproject.toml, pixi.toml, setup.py or a lock"
    raise InputError(f"{folder} has none of {usual}", fix="give the file that lists the packages")


def preferred_to(file: Path) -> list[Path]:
    """The files that would be read in place of this one."""
    names = _USUAL[: _USUAL.index(file.name)] if file.name in _USUAL else _USUAL
    return [file.with_name(name) for name in names]


def describe_choice(chosen: Path, read: Sequence[Path]) -> str:
    """Say which file is read, and which others could be given instead."""
    unused = [name for name in _USUAL if name not in (chosen.name, *_PARTS.get(chosen.name, ()))]
    paths = [chosen.with_name(name) for name in unused if chosen.with_name(name) not in read]
    others = [path.name for path in paths if _lists_packages(path)]
    if not others:
        return f"reading {chosen}"
    return f"reading {chosen}, and not {' or '.join(others)}; to use another file, give its name"


def _rare_files(folder: Path) -> list[Path]:
    paths = [path for pattern in _RARE for path in sorted(folder.glob(pattern))]
    return [path for path in paths if not path.name.startswith(".") and _lists_packages(path)]


def _lists_packages(path: Path) -> bool:
    """Judged by the text alone, which is quick. A file that cannot be read counts, so that its error is shown."""
    if not path.is_file():
        return False
    if path.name == "pyproject.toml":
        pattern = rf"""^[ \t]*(\[ *)?["']?({"|".join(_PROJECT_KEYS)})\b"""
    elif path.name == "setup.cfg":
        pattern = r"^\[options(\.extras_require)?\]"
    elif path.suffix in (".yml", ".yaml") and path.stem != "environment":
        pattern = r"^dependencies *:"
    else:
        return True
    try:
        return re.search(pattern, read_text(path), re.MULTILINE) is not None
    except InputError:
        return path.name in _USUAL
