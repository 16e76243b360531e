"""Get VS Code ready for an environment, and tell when its archives may be deleted."""

import platform
from pathlib import Path

from hpcenv.builder.interpreter import ensure_interpreter
from hpcenv.launch.status import status_of
from hpcenv.planner.targets import job_targets
from hpcenv.provision import code_server
from hpcenv.provision.conda.platforms import platform_of
from hpcenv.spec.build import Build
from hpcenv.spec.editor import Editor
from hpcenv.spec.packages import SolveTarget
from hpcenv.spec.resources import Resources
from hpcenv.spec.versions import at_least
from hpcenv.workspace import Workspace


def prepare_editor(build: Build, request: Resources | None, workspace: Workspace) -> Editor:
    """Install code-server if need be: for the nodes that `request` could get, or without one for this machine."""
    site, layout = workspace.site, workspace.layout
    if site.conda:
        target = _target(build, request, workspace)
        server = code_server.from_conda(target, layout.code_server, site.storage.node_local, workspace.context)
    else:
        server = code_server.from_path()
    link = workspace.projects.link_of(build.name)
    folder = link.folder if link and link.folder.is_dir() else Path.cwd()
    workspace.progress.note(f"VS Code will open {folder}")
    return Editor(server=server, folder=folder, python=ensure_interpreter(build, workspace), user_data=layout.vscode)


def _target(build: Build, request: Resources | None, workspace: Workspace) -> SolveTarget:
    nodes = job_targets(workspace, request) if request else []
    architecture = build.architecture or next((node.architecture for node in nodes if node.architecture), None)
    glibcs = [node.glibc for node in nodes if node.glibc] or [platform.libc_ver()[1]]
    # conda-forge builds for these two, so no more archives than that are needed.
    glibc = "2.28" if all(at_least(version, "2.28") for version in glibcs) else "2.17"
    return SolveTarget(platform=platform_of(architecture or platform.machine()), glibc=glibc)


def unused_archives(workspace: Workspace) -> list[Path]:
    """The folder of code-server's archives, unless one is being made or a job of VS Code has not ended."""
    archives = workspace.layout.code_server
    if not archives.is_dir() or any(archives.glob("hpcenv-*")):
        return []
    for folder, record in workspace.jobs.newest_first():
        is_editor = record.kind == "serve" and "vscode-0" in record.tasks
        if is_editor and not status_of((folder, record), workspace).ended:
            return []
    return [archives]
