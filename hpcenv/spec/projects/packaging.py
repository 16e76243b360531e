"""The files in which a package's folder may give its dependencies and programs."""

import contextlib
import re
from pathlib import Path

from hpcenv.errors import InputError
from hpcenv.spec.text import read_text

_USUAL = ("pyproject.toml", "setup.py", "setup.cfg")
_LISTS = ("*.txt", "*.in", "*.pip", "req*/*.txt", "req*/*.in", "dep*/*.txt")
_NOT_A_LIST = re.compile(r"(?i)licen[cs]e|readme|cmakelists|manifest|change|history|notice|authors|version")


def packaging_files_in(folder: Path) -> list[Path]:
    """The usual files, whether or not they exist, and the lists of requirements that they name."""
    return [*(folder / name for name in _USUAL), *requirement_lists_in(folder)]


def requirement_lists_in(folder: Path) -> list[Path]:
    """Found by their names in the text, since a setup.py can read a file in any way."""
    others = [path for pattern in _LISTS for path in sorted(folder.glob(pattern)) if not _NOT_A_LIST.match(path.name)]
    lists: list[Path] = []
    unread = [folder / name for name in _USUAL] if others else []
    while unread:
        with contextlib.suppress(InputError):
            text = read_text(unread.pop())
            named = [path for path in others if path not in lists and _is_named(path.relative_to(folder), text)]
            lists += named
            unread += named
    return sorted(lists)


def _is_named(path: Path, text: str) -> bool:
    """A script may put a name together, as in f"requirements/{extra}.txt"."""
    start = re.split(r"[-_.]", path.parts[0])[0]
    is_computed = re.search(rf"""["']{re.escape(start)}\w*[-_/]?(["']|\{{|%s)""", text)
    return path.name in text or bool(start.startswith("req") and is_computed)
