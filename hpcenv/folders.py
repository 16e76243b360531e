"""Where hpcenv looks for things. Standard library only, since `hpcenv run` must start quickly."""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel holds recipes/, envs/ and templates/ inside the package; a checkout holds them beside it.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
NODE_PROGRAMS = _PACKAGE / "node"
SNAPSHOT_HOOK = "hpcenv-snapshot.pth"
"""The file in a build's site-packages that starts `node/frozen_code.py`."""


def expand(path: str | Path) -> Path:
    """An absolute path, with `~` and `$VARIABLES` filled in."""
    return Path(os.path.abspath(os.path.expanduser(os.path.expandvars(path))))


def foreign_python_path() -> list[str]:
    """The entries of PYTHONPATH, which a module may have set for another Python. Empty if hpcenv is found there."""
    entries = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":") if entry]
    return [] if os.path.abspath(_PACKAGE.parent) in entries else entries


def own_module(name: str) -> list[str]:
    """The command that runs one of hpcenv's modules, ignoring a PYTHONPATH meant for another Python."""
    if sys.flags.isolated:
        # As the installer's launcher started this process: ~/.local and PYTHONHOME are for another Python too.
        return [sys.executable, "-I", "-m", name]
    return [sys.executable, "-P", *(["-E"] if foreign_python_path() else []), "-m", name]


def _xdg(variable: str, default: str) -> Path:
    return expand(os.environ.get(variable) or default) / "hpcenv"


def require_utf8(folder: Path, setting: str) -> Path:
    """Refuse a folder whose path cannot be written in a record, or given to the installers."""
    try:
        str(folder).encode()
    except UnicodeEncodeError:
        # Imported late, since `hpcenv run` has no other use for it.
        from hpcenv.errors import InputError

        shown = os.fsencode(folder).decode(errors="backslashreplace")
        fix = f"set {setting} to a folder whose path is valid UTF-8"
        raise InputError(f"the path {shown} is not valid UTF-8, so hpcenv cannot use it", fix=fix) from None
    return folder


def home(from_profile: str | Path | None) -> Path:
    """The folder for state and, unless the profile moves them, builds."""
    return require_utf8(_home(from_profile), "HPCENV_HOME")


def _home(from_profile: str | Path | None) -> Path:
    return expand(os.environ.get("HPCENV_HOME") or from_profile or _xdg("XDG_DATA_HOME", "~/.local/share"))


def cache(from_profile: str | Path | None) -> Path:
    folder = expand(os.environ.get("HPCENV_CACHE") or from_profile or _xdg("XDG_CACHE_HOME", "~/.cache"))
    return require_utf8(folder, "HPCENV_CACHE")


def config() -> Path:
    """The user's own folder on the search path."""
    return _xdg("XDG_CONFIG_HOME", "~/.config")


def search_path() -> list[Path]:
    """Folders that may have site.yaml, recipes/, envs/ and templates/. The first that has a file is used."""
    extra = [expand(entry) for entry in os.environ.get("HPCENV_PATH", "").split(":") if entry]
    return [*extra, config(), Path("/etc/hpcenv"), SHIPPED]


def find(*relative: str) -> Path | None:
    """The first file on the search path with one of these relative names."""
    for folder, name in itertools.product(search_path(), relative):
        if os.path.isfile(folder / name):
            return folder / name
    return None


def named_files(subfolder: str) -> dict[str, Path]:
    """The YAML files in one subfolder of the search path, by name."""
    files: dict[str, Path] = {}
    for folder, pattern in itertools.product(reversed(search_path()), ("*.yml", "*.yaml")):
        files |= {path.stem: path for path in sorted((folder / subfolder).glob(pattern))}
    return files


def site_file(chosen: str | None) -> Path | None:
    """The path of the chosen profile, which may not exist. If none is chosen, the default profile, if any."""
    chosen = chosen or os.environ.get("HPCENV_SITE")
    if not chosen:
        return find("site.yaml", "site.yml")
    return named_files("recipes/sites").get(chosen) or expand(chosen)


def homes() -> Iterator[Path]:
    """The user's store, and then the shared ones. The profile is read only if it has to be."""
    if os.environ.get("HPCENV_HOME"):
        yield _home(None)
    storage: dict[str, str] = {}
    if profile := site_file(None):
        import yaml

        try:
            storage = yaml.safe_load(profile.read_bytes()).get("storage") or {}
        except yaml.YAMLError as error:
            raise ValueError from error
    yield _home(storage.get("home"))
    yield from map(expand, storage.get("shared") or ())
