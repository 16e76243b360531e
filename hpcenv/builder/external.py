"""Environments and images that the user already has."""

import os
import secrets
from pathlib import Path

from hpcenv.errors import InputError
from hpcenv.provision import existing
from hpcenv.provision import modules as module_system
from hpcenv.spec.build import Build, ModuleSetup
from hpcenv.workspace import Workspace


def _temporary_id(path: Path) -> str:
    return f"{existing.name_for(path.absolute())}-{secrets.token_hex(4)}"


def resolve_site_modules(workspace: Workspace, *names: str) -> ModuleSetup | None:
    full = workspace.site.module_names(*names)
    return module_system.resolve(full, workspace.site.modules).setup if full else None


def describe_prefix(folder: Path, *, gpu: bool) -> Build:
    """A conda environment or venv, to be entered just as the user's own jobs enter it."""
    return existing.describe_prefix(folder, _temporary_id(folder), wants_gpu=gpu)


def describe_image(file: Path, workspace: Workspace) -> Build:
    containers = workspace.site.containers
    modules = resolve_site_modules(workspace, *containers.modules)
    return existing.describe_image(file, _temporary_id(file), containers.runtime, modules, workspace.context)


def active_prefix(*, gpu: bool) -> Build | None:
    """The venv or conda environment of this shell, unless it has no framework, as conda's base seldom has."""
    folder = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    try:
        build = describe_prefix(Path(folder), gpu=gpu) if folder else None
    except InputError:
        return None
    return build if build and build.framework else None
