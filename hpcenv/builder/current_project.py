"""The environment that `.` means, for a command that runs something in it."""

from hpcenv.launch import slurm
from hpcenv.workspace import Workspace


def name_to_run(name: str, workspace: Workspace) -> str:
    """Resolve `.`, and first update its environment if the project's files have changed."""
    if name != ".":
        return name
    name = workspace.projects.current_name()
    if workspace.projects.changed_files(name) and not slurm.in_job():
        # Imported late, so that a command with nothing to update starts sooner.
        from hpcenv.builder.project import update_if_changed

        with workspace.projects.changing(name, workspace.progress):
            update_if_changed(name, workspace)
    link = workspace.projects.link_of(name)
    if link and link.build != workspace.builds.pointer(name).build:
        workspace.progress.warn(
            f"{name} was rolled back or changed by name, so it may differ from the project's files; "
            "`hpcenv create .` goes back to them"
        )
    return name
