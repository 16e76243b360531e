"""What a job keeps of its code: the commit, and a snapshot or checksums that show a later change."""

import itertools
import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rich.filesize import decimal

from hpcenv.errors import InputError
from hpcenv.folders import SNAPSHOT_HOOK
from hpcenv.launch import JobContext, code, snapshot
from hpcenv.spec.build import Build
from hpcenv.spec.job import JobFolder

# The project's disk and the store's may have different clocks.
_CLOCK_SLACK = 600
_LIST_SECONDS, _LIST_SECONDS_FOR_SNAPSHOT = 0.5, 30.0
_PROGRAM_NAME = re.compile(r"(?<![\w.-])[\w.-]+\.(?:sh|bash|c\w{0,2}|h|hpp|pyx)\b")


@dataclass(frozen=True)
class JobCode:
    commit: code.Commit | None
    sums: bytes
    """Of the files whose change the job should report."""
    frozen: Sequence[Path] | None = None
    command: Sequence[str] = ()

    def write(self, folder: JobFolder) -> None:
        if self.frozen is not None:
            snapshot.write_snapshot(self.frozen, self.command, folder)
            (folder.snapshot / "listings").write_bytes(code.listings_for_bash(self.frozen))
        if self.sums:
            folder.code_sums.write_bytes(self.sums)
            # The node reads only the files that are newer than this list.
            os.utime(folder.code_sums, (time.time() - _CLOCK_SLACK,) * 2)


def watch_code(command: Sequence[str], builds: Sequence[Build], context: JobContext) -> JobCode:
    """Of the home folder, or one that is too large, only the files that the command names are watched."""
    home = Path.home().resolve()
    roots = [root for root in _roots(_tops(context)[0], builds, context) if not home.is_relative_to(root)]
    try:
        paths = code.code_files(roots, command, seconds=_LIST_SECONDS)
    except code.TooMuchCodeError as error:
        context.progress.note(f"{error.folder} is large, so the job will not notice if its code changes in the queue")
        paths = code.code_files([], command, seconds=_LIST_SECONDS)
    return JobCode(code.commit_of(Path.cwd()), code.sums_for_bash(paths))


def freeze_code(command: Sequence[str], build: Build, context: JobContext) -> JobCode:
    tops = _tops(context)
    for top in tops:
        roots = _roots(top, [build], context)
        try:
            paths = code.code_files(roots, command, seconds=_LIST_SECONDS_FOR_SNAPSHOT)
            break
        except code.TooMuchCodeError:
            if top == tops[-1]:
                raise
    if not paths:
        raise InputError(f"there is no code to freeze in {roots[0]}", fix="submit from the project's folder")
    index = snapshot.shell_script_in(command)
    script = None if index is None else Path(command[index]).resolve()
    if not has_start_up_file(build):
        _require_own_python_path(command, script, build)
    size, places = decimal(sum(path.stat().st_size for path in paths)), " and ".join(map(str, roots))
    context.progress.note(f"freezing {len(paths):,} files of code and settings ({size}) in {places}")
    watched = [path for path in _read_by_other_programs(paths, command) if path != script]
    return JobCode(code.commit_of(Path.cwd()), code.sums_for_bash(watched), paths, command)


def _read_by_other_programs(paths: Sequence[Path], command: Sequence[str]) -> list[Path]:
    """The files that the job's shells and compilers may read. A snapshot serves only Python."""
    others = [path for path in paths if path.suffix != ".py" and os.access(path, os.R_OK)]
    programs = [path for path in others if path.suffix in code.PROGRAMS]
    names = _names_in_shell(" ".join(command))
    for path in paths if programs else ():
        if path.suffix == ".py" and os.access(path, os.R_OK):
            names.update(_PROGRAM_NAME.findall(path.read_text(errors="replace")))
    while named := [path for path in programs if path.name in names]:
        programs = [path for path in programs if path.name not in names]
        for path in named:
            names |= _names_in_shell(path.read_text(errors="replace"))
    return [path for path in others if path.name in names]


def _names_in_shell(text: str) -> set[str]:
    """The names of the programs in a script, and of any other file that is not an argument of Python."""
    names = set(_PROGRAM_NAME.findall(text))
    for command in re.split(r"[\n;&|(`]", text.replace("\\\n", " ")):
        words = re.findall(r"[\w.-]+", command.partition("#")[0])
        names.update(itertools.takewhile(lambda word: not snapshot.PYTHON_COMMAND.fullmatch(word), words))
    return names


def has_start_up_file(build: Build) -> bool:
    """Without it, a snapshot reaches Python through PYTHONPATH."""
    return not (build.image or build.pack) and any(build.path.glob(f"lib/python*/site-packages/{SNAPSHOT_HOOK}"))


def _require_own_python_path(command: Sequence[str], script: Path | None, build: Build) -> None:
    text = " ".join(command) + ("\n" + script.read_text(errors="replace") if script else "")
    replaces_it = r"(?m)^[^#\n]*PYTHONPATH=(?!\S*\$\{?PYTHONPATH)|python[\d.]* +(-\w+ +)*-[a-zA-Z]*[EIS]\b"
    if re.search(replaces_it, text):
        raise InputError(
            f"in {build.name}, a snapshot works through PYTHONPATH, and this command replaces or ignores that",
            fix='add to it instead, as in PYTHONPATH="src:$PYTHONPATH", and leave out Python\'s -E, -I and -S',
        )


def _tops(context: JobContext) -> list[Path]:
    """The folders that may be the job's project, the widest first."""
    here = Path.cwd()
    repository = code.repository_of(here)
    # Some people keep the settings of their home folder in git.
    folders = [repository if repository != Path.home().resolve() else None, context.projects.find()[0]]
    return list(dict.fromkeys(filter(None, folders))) or [here]


def _roots(top: Path, builds: Sequence[Build], context: JobContext) -> list[Path]:
    """The project and the editable packages. One inside another is left out."""
    roots = list(dict.fromkeys([top, *(folder for build in builds for folder in _editable_folders(build, context))]))
    return [root for root in roots if not any(other in root.parents for other in roots)]


def _editable_folders(build: Build, context: JobContext) -> list[Path]:
    """As installers note them (PEP 610), so that adopted environments have them too."""
    urls = []
    if build.pack and (spec := context.stored_spec(build)) and spec.recipe.pins:
        urls += [package.url or "" for package in spec.recipe.pins.packages if package.editable]
    for path in (
        [] if build.image or build.pack else build.path.glob("lib/python*/site-packages/*.dist-info/direct_url.json")
    ):
        data = path.read_bytes()
        if re.search(rb'"editable": *true', data):
            urls.append(json.loads(data)["url"])
    folders = [Path(unquote(urlsplit(url).path)).resolve() for url in urls]
    return [folder for folder in folders if folder.is_dir()]
