"""Make and publish a build, on whichever machine this runs."""

import dataclasses
import hashlib
import os
import platform
from datetime import UTC, datetime
from pathlib import Path

from hpcenv.api.fitting import weigh
from hpcenv.api.workspace import Workspace
from hpcenv.cuda import fit, needs, wheels
from hpcenv.errors import HpcenvError, InputError
from hpcenv.launch import slurm
from hpcenv.provision import choices, conda, existing, inventory, lockfile, modules, prefix, pull, runtime
from hpcenv.provision.workshop import Workshop
from hpcenv.render.scripts import activation_script
from hpcenv.spec.build import Build, ModuleSetup
from hpcenv.spec.model import Model
from hpcenv.spec.packages import FRAMEWORK_PACKAGES, framework_among
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.resources import Resources
from hpcenv.spec.target import Target
from hpcenv.spec.versions import at_least
from hpcenv.store import files
from hpcenv.verify import proof


class Order(Model):
    """A settled recipe, and the name to publish its build under."""

    name: str
    recipe: Recipe
    source: pull.Source | None = None
    targets: tuple[Target, ...] = ()
    ignore_misfit: bool = False
    finish_with: Resources | None = None
    """The job that finishes a build for another architecture."""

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
    if try_here and not build.image and not order.finish_with:
        try:
            _prove_here(build, workspace.workshop)
        except HpcenvError as error:
            workspace.progress.warn(f"{order.name} no longer works, perhaps after a purge: {error.message}")
            return None
    workspace.progress.note(f"{order.name} is already there, made from the same recipe; --force makes it anew")
    return build


def _prove_here(build: Build, workshop: Workshop) -> None:
    if build.python:
        proof.require_sound(proof.examine(build, workshop), workshop.progress)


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
        build = _pull(order.source, draft, workspace) if order.source else _populate(order, draft, workspace)
        builds.publish(build, activation=activation_script(build))
    return build


def _refuse_odd_path(root: Path, *, container: bool) -> None:
    if not container and ":" in str(root):
        raise InputError(
            f"an environment cannot be built in {root}, since a colon ends an entry of PATH",
            fix="set HPCENV_HOME, or storage.builds in the site profile, to a folder with no colon",
        )


def _populate(order: Order, draft: Build, workspace: Workspace) -> Build:
    recipe, progress = order.recipe, workspace.progress
    assert recipe.request is not None
    assert recipe.aim is not None
    folder, python = draft.path, draft.path / "bin" / "python"
    solution = prefix.populate(folder, recipe.request, recipe.pins, recipe.aim, workspace.workshop)
    packages = tuple(sorted((package.summary() for package in solution.packages), key=lambda one: one.name))
    meant = [one for one in packages if recipe.framework and FRAMEWORK_PACKAGES.get(one.name) == recipe.framework.name]
    framework = framework_among(meant or packages) or recipe.framework
    # A framework that came as a dependency shows only now.
    cuda = recipe.cuda if recipe.framework else recipe.cuda or existing.cuda_source(packages, None, wants_gpu=False)
    from_wheel = recipe.cuda in ("conda", "pip") and wheels.framework_requirement(recipe.request) is not None
    # JAX and later TensorFlows find NVIDIA's own wheels of these unaided.
    unaided = not framework or framework.name != "tensorflow" or at_least(framework.version, "2.18")
    build = draft.model_copy(
        update={
            "python": str(python) if python.exists() else None,
            "framework": framework,
            "gpu": cuda is not None,
            "cuda": cuda,
            "library_path": prefix.link_cuda_libraries(folder) if from_wheel else None,
            "cuda_data": None if unaided else prefix.cuda_data(folder),
            "architecture": conda.architecture_of(solution.platform),
            "glibc": needs.glibc_needed(solution.packages),
            "hooks": prefix.activation_hooks(folder),
            "packages": packages,
        }
    )
    if build.python:
        if order.finish_with:
            exam = proof.examine_in_job(build, order.finish_with, workspace.jobs, progress)
        else:
            exam = proof.examine(build, workspace.workshop)
        proof.require_sound(exam, progress)
        # What was foreseen has been said already.
        foreseen = needs.of_recipe(recipe)
        if not recipe.framework or all(fit.fits(foreseen, one, wants_gpu=build.gpu) for one in order.targets):
            weigh(
                build.name, proof.evidence(exam), order.targets, progress, gpu=build.gpu, refuse=not order.ignore_misfit
            )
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
    build = inventory.inspected(
        draft.model_copy(update={"path": target, "image": image, "architecture": platform.machine()}), workshop
    )
    if build.framework and build.packages:
        # Not fatal: some GPU images import only beside a driver, and the pull was long.
        try:
            _prove_here(build, workshop)
        except HpcenvError as error:
            workspace.progress.warn(
                f"on this machine, {error.message}\n`hpcenv verify {build.name}` tries it on a node"
            )
    return build
