"""Make and publish a build, on whichever machine this runs."""

import dataclasses
import hashlib
import os
from datetime import UTC, datetime
from pathlib import Path

from hpcenv.api.workspace import Workspace
from hpcenv.errors import HpcenvError, InputError
from hpcenv.launch import slurm
from hpcenv.provision import choices, inventory, lockfile, modules, prefix, pull, runtime
from hpcenv.render.scripts import activation_script
from hpcenv.spec.build import Build, ModuleSetup
from hpcenv.spec.model import Model
from hpcenv.spec.packages import framework_among
from hpcenv.spec.recipe import Recipe
from hpcenv.store import files
from hpcenv.store.builds import Claim
from hpcenv.verify.proof import prove


class Order(Model):
    """A settled recipe, and the name to publish its build under."""

    name: str
    recipe: Recipe
    source: pull.Source | None = None

    @property
    def inputs(self) -> str:
        text = self.recipe.model_dump_json(exclude={"name", "description", "download_mb"}, exclude_defaults=True)
        return hashlib.sha256(text.encode()).hexdigest()


def reusable(order: Order, workspace: Workspace, *, force: bool, anew: bool, try_here: bool) -> Build | None:
    """The name's current build, if it is just what is being asked for."""
    if force or not workspace.builds.exists(order.name):
        return None
    build = workspace.builds.current(order.name)
    if build.kind != order.recipe.kind:
        raise InputError(
            f"{order.name} is already the name of a {'container' if build.image else 'conda environment'}",
            fix="choose another with --name, or replace it with --force",
        )
    moved = build.image and order.source and order.source.digest not in (None, build.image.digest)
    if anew or build.inputs != order.inputs or moved or not build.witness.exists():
        return None
    if try_here and not build.image:
        try:
            prove(build, workspace.workshop)
        except HpcenvError as error:
            workspace.progress.warn(f"{order.name} no longer works, perhaps after a purge: {error.message}")
            return None
    workspace.progress.note(f"{order.name} is already there, made from the same recipe; --force makes it anew")
    return build


def resolve_modules(recipe: Recipe, workspace: Workspace) -> ModuleSetup | None:
    if not recipe.modules:
        return None
    resolved = modules.resolve(recipe.modules, workspace.site.modules)
    choices.refuse_misfits(recipe, resolved.loaded, workspace.site)
    if resolved.setup.load != recipe.modules:
        workspace.progress.note(f"the modules, by their full names: {' '.join(resolved.setup.load)}")
    return resolved.setup


def install(order: Order, workspace: Workspace) -> Build:
    """Nothing is published, and nothing is left, unless every step works."""
    builds = workspace.builds
    _refuse_odd_path(builds.root, container=order.source is not None)
    setup = resolve_modules(order.recipe, workspace)
    if builds.exists(order.name):
        workspace.progress.note(
            f"this will replace {order.name}; its present build stays on disk until `hpcenv remove {order.name}`"
        )
    with builds.begin(order.name, job_id=os.environ["SLURM_JOB_ID"] if slurm.in_job() else None) as claim:
        draft = Build(
            id=claim.id,
            name=order.name,
            kind=order.recipe.kind,
            path=claim.folder,
            created=datetime.now(UTC),
            recipe=order.recipe.name,
            inputs=order.inputs,
            framework=order.recipe.framework,
            gpu=order.recipe.cuda is not None,
            cuda=order.recipe.cuda,
            modules=setup,
            variables=order.recipe.variables,
        )
        if order.source:
            build = _pull(order.source, draft, workspace)
        else:
            build = _populate(order.recipe, draft, claim, workspace)
        builds.publish(build, activation=activation_script(build))
    return build


def _refuse_odd_path(root: Path, *, container: bool) -> None:
    if not container and ":" in str(root):
        raise InputError(
            f"an environment cannot be built in {root}, since a colon ends an entry of PATH",
            fix="set HPCENV_HOME, or storage.builds in the site profile, to a folder with no colon",
        )


def _populate(recipe: Recipe, draft: Build, claim: Claim, workspace: Workspace) -> Build:
    assert recipe.request is not None
    folder, python = claim.folder, claim.folder / "bin" / "python"
    solution = prefix.populate(folder, recipe.request, recipe.pins, workspace.workshop)
    packages = tuple(sorted((package.summary() for package in solution.packages), key=lambda one: one.name))
    own_cuda = recipe.cuda == "conda" and any(package.name == "cudatoolkit" for package in packages)
    build = draft.model_copy(
        update={
            "python": str(python) if python.exists() else None,
            "framework": framework_among(packages) or recipe.framework,
            "library_path": prefix.link_cuda_libraries(folder) if own_cuda else None,
            "hooks": prefix.activation_hooks(folder),
            "packages": packages,
        }
    )
    prove(build, workspace.workshop)
    with workspace.progress.task("writing the lock, and making the files read-only"):
        lock = lockfile.lock_text(solution, modules=build.modules.load if build.modules else ())
        files.write_atomically(workspace.layout.lock(build.id), lock)
        prefix.seal(folder)
    return build


def _pull(source: pull.Source, draft: Build, workspace: Workspace) -> Build:
    found = runtime.find_runtime(workspace.site.containers.runtime, draft.modules)
    target = draft.path / f"{draft.name}.sif"
    tmp = os.environ.get("APPTAINER_TMPDIR") or os.environ.get("SINGULARITY_TMPDIR")
    workshop = dataclasses.replace(workspace.workshop, tmp=Path(tmp)) if tmp else workspace.workshop
    image = pull.pull(source, target, found, draft.modules, workshop)
    build = inventory.inspected(draft.model_copy(update={"path": target, "image": image}), workshop)
    if build.framework and build.packages:
        # Not fatal: some GPU images import only beside a driver, and the pull was long.
        try:
            prove(build, workshop)
        except HpcenvError as error:
            workspace.progress.warn(
                f"on this machine, {error.message}\n`hpcenv verify {build.name}` tries it on a node"
            )
    return build
