"""`add .`, `uninstall .` and `upgrade .`: change a project's file, its lock and its environment, or none of them."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from hpcenv.builder import project
from hpcenv.builder.file_changes import FileChanges
from hpcenv.builder.launchers import refresh_launchers
from hpcenv.errors import InputError
from hpcenv.planner import checkout as checkouts
from hpcenv.planner.project import path_of
from hpcenv.planner.stored import choose_manager, exact_pin, require_asked, unpinned, without_packages
from hpcenv.spec.packages import Manager
from hpcenv.spec.project_link import ProjectLink
from hpcenv.spec.projects.editing import Edit, edited, name_in
from hpcenv.spec.recipe import PackageRecipe
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Environment
from hpcenv.spec.text import read_text
from hpcenv.store.builds import Update
from hpcenv.store.project_files import LOCK_NAME, is_lock
from hpcenv.workspace import Workspace

_SOURCES = ("pixi.toml", "pyproject.toml")
_OTHER_LOCKS = {"poetry.lock": "poetry lock", "pixi.lock": "pixi lock", "pylock.toml": "the tool that wrote it"}


@contextlib.contextmanager
def editing_project(workspace: Workspace, resources: Resources, *, as_job: bool) -> Iterator["ProjectEditor"]:
    """An editor of the working folder's project, which no other command changes meanwhile."""
    name = workspace.projects.current_name()
    with workspace.projects.changing(name, workspace.progress):
        project.update_if_changed(name, workspace)
        yield ProjectEditor(name, workspace, resources, as_job=as_job)


class ProjectEditor:
    def __init__(self, name: str, workspace: Workspace, resources: Resources, *, as_job: bool) -> None:
        self._workspace = workspace
        self._name = name
        link = workspace.projects.link_of(self._name)
        assert link is not None
        self._link: ProjectLink = link
        self._flags = link.flags.replace(
            as_job=as_job or link.flags.as_job, resources=resources.over(link.flags.resources)
        )
        self._source = link.folder if link.is_usual else link.source
        recipe = checkouts.load(os.path.relpath(self._source), link.flags.packages)
        self._file = Path(recipe.files[0])
        if is_lock(self._file.name):
            sources = [link.folder / name for name in _SOURCES if (link.folder / name).is_file()]
            self._source = self._file = next(iter(sources), self._file)
        self._recipe = self._read()
        self._changes = FileChanges()
        self._added: set[str] = set()
        self._made: str | None = None
        build = workspace.build_of(self._name)
        self._pins, packages = workspace.required_spec(build).recipe.pins, build.packages
        self._python = next((package.version for package in packages if package.name == "python"), None)

    def _read(self) -> PackageRecipe:
        return checkouts.load(os.path.relpath(self._source), self._link.flags.packages)

    def add(self, packages: Sequence[str], manager: Manager | None) -> Environment:
        with self._all_or_nothing():
            for package in packages:
                if self._has_already(package, manager):
                    continue
                edit = self._addition(self._with_own_version(package), manager)
                other = self._recipe.request.pip if manager == "conda" else self._recipe.request.conda
                if manager and edit.name and edit.name in map(name_in, other):
                    self._apply(Edit(edit.name, None))
                self._apply(edit)
            return self._finish(self._install(free=()))

    def _has_already(self, package: str, manager: Manager | None) -> bool:
        """A name alone does not take away the version that the file gives."""
        request = self._recipe.request
        lines = {"conda": request.conda, "pip": request.pip, None: self._lines(self._recipe)}[manager]
        line = self._line_for(canonicalize_name(package), lines)
        if line:
            note = f"{self._file.name} asks for {line} already; for a newer version, run `hpcenv upgrade . {package}`"
            self._workspace.progress.note(note)
        return line is not None

    def _with_own_version(self, package: str) -> str:
        """Give the file's version to a package that only gets an extra, or moves between conda and PyPI."""
        line = self._line_for(name_in(package), self._lines(self._recipe))
        if line is None or not re.fullmatch(r"[\w.-]+(\[[^\]]*\])?", package):
            return package
        version = re.search(r"[<>=!~][^;]*", line.partition(";")[0])
        # conda's 1.2 means 1.2.*, and may be followed by a build.
        return package + re.sub(r"^=([\d.]*\d).*", r"==\1.*", version[0].strip()) if version else package

    def _line_for(self, name: str, lines: Sequence[str]) -> str | None:
        return next((line for line in lines if Edit(name, line, python=self._python).changes(line)), None)

    def uninstall(self, packages: Sequence[str]) -> Environment:
        places = self._places()
        by_place = {place: name for name, place in places.items()}
        packages = [by_place.get(os.path.realpath(package.removeprefix("-e ")), package) for package in packages]
        build = self._workspace.build_of(self._name)
        names = require_asked(packages, self._recipe.replace(pins=self._pins), build, str(self._file))
        with self._all_or_nothing():
            for name in names:
                place = places.get(name)
                if place and os.path.isabs(place):
                    self._apply(Edit(name, None, place=os.path.relpath(place, self._file.resolve().parent)))
                self._apply(Edit(name, None, place=place))
            if left := [line for line in self._lines(self._read()) if name_in(line) in names]:
                raise InputError(f"hpcenv cannot take {left[0]} out of the project's files", fix="remove it yourself")
            return self._finish(self._install(free=()))

    def _places(self) -> dict[str, str]:
        """The folder, file or repository of each package that is not from an index."""
        places = {}
        for package in self._pins.of("pip") if self._pins else []:
            if package.commit:
                places[package.name] = package.repository
            elif package.built_from:
                places[package.name] = os.path.realpath(package.built_from.partition(", ")[0])
            elif package.url and package.url.startswith("file:"):
                places[package.name] = os.path.realpath(path_of(package.url))
        return places

    def upgrade(self, packages: Sequence[str]) -> Environment:
        """A named package moves past its own exact pin, and the pin follows. Ranges stay as they are."""
        names = [name_in(package) for package in packages]
        lines = [
            line for line in self._lines(self._recipe) if Edit(name_in(line), line, python=self._python).changes(line)
        ]
        pins = {name_in(line): line for line in lines if name_in(line) in names and exact_pin(line)}
        with self._all_or_nothing():
            for package, name in zip(packages, names, strict=True):
                if canonicalize_name(package) != name:
                    pins.pop(name, None)
                    self._apply(self._addition(package, None))
                elif name in pins:
                    self._apply(Edit(name, unpinned(pins[name])))
            made = self._install(free=names or None)
            versions = {canonicalize_name(package.name): package.version for package in made.packages}
            for name, line in pins.items():
                version = versions[canonicalize_name(name)].partition("+")[0]
                self._apply(Edit(name, re.sub(r"(?<==)[\d][^;\s]*", version, line, count=1)))
            return self._finish(made)

    @staticmethod
    def _lines(recipe: PackageRecipe) -> list[str]:
        return [*recipe.request.conda, *recipe.request.pip]

    def _addition(self, package: str, manager: Manager | None) -> Edit:
        is_conda_file = self._file.suffix in (".yml", ".yaml") or bool(self._recipe.request.conda)
        recipe = self._recipe.replace(pins=self._pins)
        manager = manager or (choose_manager(package, recipe, self._workspace.progress) if is_conda_file else "pip")
        location = package.removeprefix("-e ").strip()
        if name_in(package) or not os.path.exists(location):
            return Edit(name_in(package), package, manager)
        path = os.path.relpath(location, self._file.parent)
        line = package.removesuffix(location) + (path if path.startswith(".") else f"./{path}")
        return Edit(_name_of_folder(Path(location)), line)

    def _apply(self, edit: Edit) -> None:
        # A requirements file may have the package in another file that it includes.
        origin = Path(self._recipe.origins.get(edit.name, "").rpartition(":")[0]).absolute()
        is_asked = edit.name in map(name_in, self._lines(self._recipe))
        path = (
            origin
            if is_asked and origin.is_file() and origin.resolve().is_relative_to(self._link.folder)
            else self._file
        )
        is_new = bool(edit.line and name_in(edit.line)) and not is_asked and not self._is_direct(edit.name)
        edit = dataclasses.replace(edit, python=self._python, is_new=is_new and edit.name not in self._added)
        self._added.add(edit.name)
        text = read_text(path)
        if edit.is_new and path.suffix == ".toml" and edited(path, text, Edit(edit.name, None)) != text:
            self._workspace.progress.warn(f"an extra or a group lists {edit.name} too: check that the versions agree")
        self._changes.write(path, edited(path, text, edit))

    def _is_direct(self, name: str) -> bool:
        """Whether the project's file takes it from a folder or a URL."""
        return name in self._recipe.origins or name in map(name_in, self._recipe.request.direct)

    def _install(self, *, free: Sequence[str] | None) -> Environment:
        """Build from the changed file, keeping the current versions except the `free` ones. None frees all."""
        workspace, link = self._workspace, self._link
        build = workspace.build_of(self._name)
        pins, recipe = self._pins, self._read()
        changed = {name_in(line) for line in self._lines(recipe) if line not in self._lines(self._recipe)}
        kept = without_packages(pins, {*changed, *(free or ())}) if pins and free is not None else None
        notes = tuple(note for note in recipe.notes if note not in self._recipe.notes and "lock" not in note)
        recipe = recipe.replace(preferred=kept, notes=notes)
        checkout = checkouts.Checkout(recipe, self._name, link.flags.packages, link.source, tuple(link.files))
        upgrades = free is None or bool(free)
        update = Update(starts_from=build.id)
        made = project.install_checkout(
            checkout, self._flags, workspace, solve=free is None, upgrades=upgrades, update=update
        )
        self._made = made.build
        return made

    def _finish(self, made: Environment) -> Environment:
        workspace, folder = self._workspace, self._link.folder
        self._changes.require_untouched()
        has_uv_lock = (folder / "uv.lock").exists() and self._file.name == "pyproject.toml"
        if has_uv_lock:
            from hpcenv.provision.pypi.uv_lock import update_uv_lock

            self._changes.remember(folder / "uv.lock")
            update_uv_lock(folder, workspace.required_spec(workspace.build_of(self._name)), made, workspace.context)
        if self._link.is_usual and (not has_uv_lock or (folder / LOCK_NAME).exists()):
            self._changes.remember(folder / LOCK_NAME)
            project.write_lock(self._name, self._link, workspace)
        link = workspace.projects.link_of(self._name)
        if link:
            workspace.projects.save(self._name, link.replace(flags=self._link.flags))
            project.note_written(self._name, list(link.files), workspace)
        written = [os.path.relpath(path) for path in self._changes.changed()]
        workspace.progress.note(f"changed {' and '.join(written)}" if written else "no file of the project has changed")
        for name, command in _OTHER_LOCKS.items():
            if written and (folder / name).exists():
                workspace.progress.warn(f"hpcenv does not write {name}; update it with {command}")
        return made

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        workspace, builds = self._workspace, self._workspace.builds
        pointer = builds.pointer(self._name)
        try:
            yield
        except BaseException:
            is_undone = self._changes.undo()
            link = workspace.projects.link_of(self._name)
            # Another command's build stays.
            if link and self._made and self._made != pointer.build and builds.pointer(self._name).build == self._made:
                builds.point_at(
                    builds.load(self._name, pointer.build), Update(starts_from=self._made, earlier=pointer.earlier)
                )
                refresh_launchers(self._name, workspace)
            if link is None or builds.pointer(self._name).build == pointer.build:
                workspace.projects.save(self._name, self._link)
            if self._changes and is_undone:
                workspace.progress.note("the project's files and its environment are as they were")
            raise


def _name_of_folder(folder: Path) -> str:
    """The name of a folder's package, if its files give that plainly."""
    for file in (folder / name for name in ("pyproject.toml", "setup.cfg", "setup.py")):
        if file.is_file() and (match := re.search(r"""\bname *= *["']?([\w.-]+)""", read_text(file))):
            return canonicalize_name(match[1])
    return ""
