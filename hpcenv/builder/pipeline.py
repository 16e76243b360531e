"""Get the build that an order asks for: the one that is there, a new one made here, or one made in a job."""

from hpcenv.errors import InputError
from hpcenv.launch import slurm
from hpcenv.provision import modules as module_system
from hpcenv.provision.prefix.damage import find_damage
from hpcenv.redact import credentials_among
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.resources import Resources
from hpcenv.workspace import Workspace


def refuse_idle_flags(resources: Resources, *useful: str) -> None:
    if idle := [f"--{name}" for name in resources.options() if name not in useful]:
        raise InputError(
            f"{' and '.join(idle)} would describe a job, and this command would submit none",
            fix="add --as-job to install on a compute node, or leave that out",
        )


def has_modules(workspace: Workspace) -> bool:
    return workspace.site.modules.on_login_node and module_system.find_system(workspace.site.modules) is not None


def get_or_build(order: BuildSpec, workspace: Workspace, resources: Resources, *, as_job: bool, force: bool) -> Build:
    order = _without_secrets(order, workspace)
    build = None if force else _reusable(order, workspace)
    return build or make(order, workspace, resources, as_job=as_job)


def _without_secrets(order: BuildSpec, workspace: Workspace) -> BuildSpec:
    """A recipe's variables go into its activation, its modulefile and its export, which others may read."""

    def kept(variables: dict[str, str]) -> dict[str, str]:
        for name in (secret := credentials_among(variables)):
            workspace.progress.warn(
                f"{name} looks like a credential, so it is left out: export it, or put it in the profile's `variables`"
            )
        return {name: value for name, value in variables.items() if name not in secret}

    sources = tuple(one.model_copy(update={"variables": kept(one.variables)}) for one in order.recipe.sources)
    recipe = order.recipe.model_copy(update={"variables": kept(order.recipe.variables), "sources": sources})
    return order.model_copy(update={"recipe": recipe})


def make(order: BuildSpec, workspace: Workspace, resources: Resources, *, as_job: bool) -> Build:
    # Imported late, so that asking for what is already there is quick.
    from hpcenv.builder.job import install_in_job, is_needed
    from hpcenv.builder.publish import install_here, resolve_modules

    # hpcenv's own Python does not run on a node of another architecture.
    if order.finish_with or not is_needed(order, workspace, asked=as_job):
        if slurm.on_login_node():
            workspace.progress.note(f"this is a login node, so keeping to {workspace.context.threads} cores")
        return install_here(order, workspace)
    if has_modules(workspace):
        # A wrong module should not cost a wait in the queue.
        resolve_modules(order.recipe, Workspace(workspace.site))
    return install_in_job(order, workspace, resources)


def _reusable(order: BuildSpec, workspace: Workspace) -> Build | None:
    """A build of the name, current or earlier, that is whole and is just what is being asked for."""
    builds, name, note = workspace.builds, order.name, workspace.progress.note
    if not builds.exists(name):
        return None
    current = builds.current(name)
    if current.kind != order.recipe.kind:
        raise InputError(
            f"{name} is already the name of a {'container' if current.image else 'conda environment'}",
            fix="choose another with --name, or replace it with --force",
        )
    if order.afresh or order.definition:
        return None
    inputs = order.inputs
    candidates = [current] if current.inputs == inputs else reversed(builds.finished(name))
    build = next((one for one in candidates if one.inputs == inputs and one.witness.exists()), None)
    if build is None or _has_moved(order, build, workspace):
        return None
    if found := find_damage(build, workspace.builds, "folders"):
        workspace.progress.warn(f"{name} is damaged, so it is being made again: {found}")
        return None
    if build.id == current.id:
        note(f"{name} is already there, made from the same recipe; --force makes it anew")
        return build
    from hpcenv.builder.launchers import refresh_launchers

    note(f"going back to {build.id}, which was made from the same recipe; --force makes it anew")
    builds.point_at(build)
    refresh_launchers(build, workspace)
    return build


def _has_moved(order: BuildSpec, build: Build, workspace: Workspace) -> bool:
    """Whether a tag now stands for another image than the one that was pulled, or built upon."""
    if not (order.source and order.source.digest):
        return False
    stored = workspace.stored_spec(build)
    return not stored or not stored.source or stored.source.digest != order.source.digest
