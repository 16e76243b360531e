"""Read what `create` was given as a project: choose between its file and its lock, and name its environment."""

import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from hpcenv.errors import InputError
from hpcenv.planner import project_lock
from hpcenv.planner.project import load_packages, local_archives, packaging_files, path_of
from hpcenv.provision.conda.platforms import this_platform
from hpcenv.spec import projects
from hpcenv.spec.packages import Solution
from hpcenv.spec.project_link import LockedSource, PackageChoices
from hpcenv.spec.projects.folder import preferred_to
from hpcenv.spec.recipe import PackageRecipe, recipe_files
from hpcenv.store.project_files import LOCK_NAME, is_lock
from hpcenv.workspace import Workspace

_NONE = ("none",)
_PROJECT_FILE = re.compile(r"(environment|requirements|pyproject|setup|pixi|poetry|pylock|uv|conda|env)\b.*")


@dataclass(frozen=True)
class Checkout:
    recipe: PackageRecipe
    name: str
    choices: PackageChoices
    source: Path | None = None
    """The folder or file that was given. None for a recipe that was given by its name."""
    files: tuple[str, ...] = ()
    """Those whose change makes the environment stale."""

    @property
    def folder(self) -> Path | None:
        return self.source and (self.source if self.source.is_dir() else self.source.parent)


def read_checkout(
    given: str | Path, name: str | None, choices: PackageChoices, workspace: Workspace, *, solve: bool, locked: bool
) -> Checkout:
    if str(given) == "." and not projects.source_in(Path()) and (root := workspace.projects.find()[0]):
        given = os.path.relpath(root)
    path = Path(given)
    if str(given) in recipe_files() or not path.exists():
        if locked:
            raise InputError(f"--locked is for a project, and {given} is not one", fix="give a project's folder")
        recipe = load(given, choices)
        return Checkout(recipe, name or recipe.name, choices)
    folder = (path if path.is_dir() else path.absolute().parent).resolve()
    source = folder if path.is_dir() else folder / path.name
    own_name, given_choices = name or _name_with(source, folder, workspace), choices
    link = workspace.projects.link_of(own_name) if own_name else None
    earlier = link.flags.packages if link and link.folder == folder else None
    recipe, choices, files = _file_or_lock(path, _with_remembered(choices, earlier, workspace), solve=solve)
    if locked and (recipe.stale_lock or solve or not _has_lock(recipe)):
        problem = (
            f"the lock is stale: {recipe.stale_lock}" if recipe.stale_lock else f"no lock would be used for {given}"
        )
        raise InputError(f"{problem}, and --locked was given", fix="run `hpcenv create .` and `hpcenv lock .`")
    if own_name and not name and not path.is_dir():
        # A file stands for the name in it, also if another environment was made from it with --name.
        default = _free_name(recipe, source, folder, workspace)
        if default != own_name:
            return read_checkout(given, default, given_choices, workspace, solve=solve, locked=locked)
    if earlier:
        dropped = PackageChoices(python=None if choices.python else earlier.python, cpu=earlier.cpu and not choices.cpu)
        if dropped.as_flags():
            workspace.progress.note(f"no longer using {dropped.as_flags()}; give that again to keep it")
    name = own_name or _free_name(recipe, source, folder, workspace)
    return Checkout(recipe, name, choices, source, files)


def load(source: str | Path, choices: PackageChoices) -> PackageRecipe:
    return load_packages(source, choices.as_of, extras=choices.extras, groups=choices.groups)


def _has_lock(recipe: PackageRecipe) -> bool:
    return bool(recipe.locks or recipe.pins or recipe.locked_source) or is_lock(recipe.files[0])


def _with_remembered(given: PackageChoices, earlier: PackageChoices | None, workspace: Workspace) -> PackageChoices:
    """Extras, groups and `--as-of today` stay until others are given."""
    kept = PackageChoices()
    if earlier:
        kept = PackageChoices(
            extras=() if given.extras else earlier.extras, groups=() if given.groups else earlier.groups
        )
    if flags := kept.as_flags():
        workspace.progress.note(f"keeping {flags}; `--{'extra' if kept.extras else 'group'} none` drops that")
    if earlier and earlier.as_of == "today" and not given.as_of:
        given = given.replace(as_of="today")
    # An environment that has none does not take those of the lock again.
    unset = _NONE if earlier else ()
    return given.replace(extras=given.extras or kept.extras or unset, groups=given.groups or kept.groups or unset)


def _without_none(choices: PackageChoices) -> PackageChoices:
    extras, groups = (() if names == _NONE else tuple(sorted(set(names))) for names in (choices.extras, choices.groups))
    return choices.replace(extras=extras, groups=groups)


def _file_or_lock(
    path: Path, choices: PackageChoices, *, solve: bool
) -> tuple[PackageRecipe, PackageChoices, tuple[str, ...]]:
    folder = path if path.is_dir() else path.parent
    lock_path = folder / LOCK_NAME
    is_given = path.name == LOCK_NAME and not path.is_dir()
    try:
        lock = load(lock_path, PackageChoices()) if lock_path.is_file() and (is_given or _is_usual(path)) else None
    except InputError as error:
        source = projects.source_in(folder)
        if is_given or source is None or is_lock(source.name):
            raise
        if not solve:
            fix = "take one side of a merge conflict, or run `hpcenv create . --solve` and `hpcenv lock .`"
            raise InputError(str(error), fix=fix) from None
        return _file_alone(source, choices, lock_path)
    # Whoever names a lock means that lock, unless it says which file it stands for.
    source = _source_of(lock, folder) if lock and (lock.locked_source or not is_given) else None
    if lock is None or source is None:
        return _file_alone(lock_path if lock else path, choices, lock_path if path.is_dir() else None)
    if not (path.is_dir() or is_given or lock.locked_source):
        # Whoever names a file does not mean some other tool's lock of it.
        return _file_alone(path, choices, None)
    if lock.locked_source:
        choices = lock.locked_source.choices.replace(**choices.model_dump(exclude_defaults=True))
    choices = _without_none(choices)
    recipe = load(source if path.is_dir() or is_given else path, choices)
    return _best_of(recipe, lock, lock_path, choices, solve=solve), choices, _watched(recipe, lock_path)


def _file_alone(
    path: Path, choices: PackageChoices, watched_lock: Path | None
) -> tuple[PackageRecipe, PackageChoices, tuple[str, ...]]:
    choices = _without_none(choices)
    recipe = load(path, choices)
    return recipe, choices, _watched(recipe, watched_lock)


def _is_usual(path: Path) -> bool:
    return path.is_dir() or projects.source_in(path.parent) == path


def _source_of(lock: PackageRecipe, folder: Path) -> Path | None:
    """The file that a lock was made from, or its folder if that is the usual file."""
    usual = projects.source_in(folder)
    if lock.locked_source and (folder / lock.locked_source.file).is_file():
        file = folder / lock.locked_source.file
        return folder if file == usual else file
    is_related = usual and (usual.name in lock.lock_sources or not lock.lock_sources)
    return folder if is_related else None


def _best_of(
    recipe: PackageRecipe, lock: PackageRecipe, lock_path: Path, choices: PackageChoices, *, solve: bool
) -> PackageRecipe:
    if solve:
        return recipe
    solution = next((one for one in lock.locks if one.platform == this_platform()), None) or next(
        iter(lock.locks), None
    )
    if solution is None:
        return recipe.replace(notes=(*recipe.notes, f"not using {lock_path}, which has nothing for Linux"))
    reason = _why_stale(recipe, lock.locked_source, solution, lock_path, choices)
    # A wheel that was built from a folder is on the machine of whoever made the lock.
    kept = solution.replace(packages=tuple(package for package in solution.packages if not package.built_from))
    if reason:
        if choices.as_of and choices.as_of != (lock.locked_source.choices.as_of if lock.locked_source else None):
            return recipe.replace(stale_lock=reason, notes=(*recipe.notes, f"{lock_path} is stale: {reason}"))
        note = f"{lock_path} is stale: {reason}. Keeping its versions where they still hold; `hpcenv lock .` updates it"
        return recipe.replace(stale_lock=reason, preferred=kept, notes=(*recipe.notes, note))
    if kept != solution:
        notes = (*recipe.notes, f"taking the versions of {lock_path}")
        return recipe.replace(preferred=kept, locked_source=lock.locked_source, notes=notes)
    return lock.replace(name=recipe.name, files=recipe.files, notes=(f"reading {lock_path}", *lock.notes))


def _why_stale(
    recipe: PackageRecipe, locked: LockedSource | None, solution: Solution, lock_path: Path, choices: PackageChoices
) -> str | None:
    if locked:
        return project_lock.why_stale(project_lock.describe_source(recipe, lock_path.parent.resolve(), choices), locked)
    if flags := choices.replace(extras=(), groups=()).as_flags():
        return f"it was not made with {flags}"
    return project_lock.why_unsatisfied(recipe, solution)


def _watched(recipe: PackageRecipe, lock_path: Path | None) -> tuple[str, ...]:
    paths = [*recipe.files, *([os.path.abspath(lock_path)] if lock_path else [])]
    others = [*packaging_files(recipe), *local_archives(recipe)]
    if recipe.files:
        others.append(Path(recipe.files[0]).with_name(".python-version"))
    if recipe.files and lock_path:
        # A `git pull` may bring one.
        others += [path for path in preferred_to(Path(recipe.files[0])) if not path.exists()]
    return tuple(dict.fromkeys([*paths, *map(str, others)]))


def _name_with(source: Path, folder: Path, workspace: Workspace) -> str | None:
    """The environment that this project has already."""
    name = workspace.projects.name_in(folder)
    link = workspace.projects.link_of(name) if name else None
    is_same = link and (link.source == source or (link.is_usual and is_usual_source(source)))
    return name if is_same else None


def is_usual_source(source: Path) -> bool:
    if source.is_dir() or source.name == LOCK_NAME:
        return True
    usual = projects.source_in(source.parent)
    return usual == source or bool(usual and is_lock(usual.name) and source.name in ("pyproject.toml", "pixi.toml"))


def _free_name(recipe: PackageRecipe, source: Path, folder: Path, workspace: Workspace) -> str:
    """The project's own name, unless another checkout has that."""
    wanted = recipe.name
    if not (source.is_dir() or _PROJECT_FILE.fullmatch(source.name)):
        return wanted
    part = re.sub(r"[^A-Za-z0-9_.+-]", "_", folder.name if folder.name != wanted else folder.parent.name)
    longer = f"{wanted}-{part.removeprefix(f'{wanted}-')}"[:58]
    names = itertools.chain([wanted, longer], (f"{longer}-{number}" for number in itertools.count(2)))
    name = next(name for name in names if _other_folder(name, folder, workspace) is None)
    if name != wanted:
        owner = _other_folder(wanted, folder, workspace)
        workspace.progress.note(f"calling it {name}, since {wanted} belongs to {owner}; here, `.` means it too")
    return name


def _other_folder(name: str, folder: Path, workspace: Workspace) -> Path | None:
    """The other checkout that has an environment of this name."""
    if link := workspace.projects.link_of(name):
        return link.folder if link.folder != folder and link.source.exists() else None
    if not workspace.builds.exists(name) or workspace.builds.own_pointer(name) is None:
        return None
    # The first release recorded no project, but a build tells by the folders that it uses in place.
    spec = workspace.stored_spec(workspace.builds.current(name))
    urls = spec.recipe.request.editable if spec and spec.recipe.request else ()
    used = [path_of(url).resolve() for url in urls]
    is_ours = any(path.is_relative_to(folder) for path in used)
    return next((path for path in used if path.exists() and not is_ours and projects.source_in(path)), None)
