"""Get the build that an order asks for: the one that is there, a new one made here, or one made in a job."""

from hpcenv.api import as_job as job_install
from hpcenv.api import installing
from hpcenv.api.installing import Order
from hpcenv.api.workspace import Workspace
from hpcenv.errors import InputError
from hpcenv.launch import slurm
from hpcenv.provision import modules as module_system
from hpcenv.spec.build import Build
from hpcenv.spec.resources import Resources


def refuse_idle_flags(resources: Resources, *useful: str) -> None:
    if idle := [f"--{name}" for name in resources.options() if name not in useful]:
        raise InputError(
            f"{' and '.join(idle)} would describe a job, and this command would submit none",
            fix="add --as-job to install on a compute node, or leave that out",
        )


def has_modules(workspace: Workspace) -> bool:
    return workspace.site.modules.on_login_node and module_system.find_system(workspace.site.modules) is not None


def obtain(
    order: Order, workspace: Workspace, resources: Resources, *, as_job: bool, force: bool, anew: bool = False
) -> Build:
    # hpcenv's own Python does not run on a node of another architecture.
    in_job = not order.finish_with and job_install.is_needed(order, workspace, asked=as_job)
    if build := installing.reusable(order, workspace, force=force, anew=anew, try_here=not in_job):
        return build
    if not in_job:
        if slurm.on_login_node():
            workspace.progress.note(f"this is a login node, so keeping to {workspace.workshop.threads} cores")
        return installing.install(order, workspace)
    if has_modules(workspace):
        # A wrong module should not cost a wait in the queue.
        installing.resolve_modules(order.recipe, Workspace(workspace.site))
    return job_install.install(order, workspace, resources)
