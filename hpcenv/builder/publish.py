"""Make and publish a build, on whichever machine this runs."""

import os
from datetime import UTC, datetime

from hpcenv.builder import archive, image, prefix
from hpcenv.builder.launchers import refresh_launchers
from hpcenv.errors import InputError
from hpcenv.launch import slurm
from hpcenv.planner.cuda import check_cuda_modules
from hpcenv.provision import modules
from hpcenv.render.scripts import activation_script
from hpcenv.spec.build import Build, ModuleSetup, Pack
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.recipe import Recipe
from hpcenv.workspace import Workspace


def resolve_modules(recipe: Recipe, workspace: Workspace) -> ModuleSetup | None:
    if not recipe.modules:
        return None
    resolved = modules.resolve(recipe.modules, workspace.site.modules)
    check_cuda_modules(recipe, resolved.loaded, workspace.site)
    if resolved.setup.load != recipe.modules:
        workspace.progress.note(f"the modules, by their full names: {' '.join(resolved.setup.load)}")
    return resolved.setup


def install_here(order: BuildSpec, workspace: Workspace) -> Build:
    """Nothing is published, and nothing is left, unless every step works."""
    builds, recipe, root = workspace.builds, order.recipe, workspace.site.storage.node_local
    if recipe.kind == "conda" and ":" in str(builds.root):
        raise InputError(
            f"an environment cannot be built in {builds.root}, since a colon ends an entry of PATH",
            fix="set HPCENV_HOME, or storage.builds in the site profile, to a folder with no colon",
        )
    setup = resolve_modules(recipe, workspace)
    order = order.model_copy(update={"same_as": order.inputs})
    order = order.model_copy(update={"recipe": recipe.model_copy(update={"modules": setup.load if setup else ()})})
    pack = Pack(image=builds.root, root=root, uid=os.geteuid()) if order.pack else None
    job_id = os.environ["SLURM_JOB_ID"] if slurm.in_job() else None
    with builds.begin(order.name, job_id=job_id, local=pack.folder_of(pack.uid) if pack else None) as claim:
        draft = Build(
            id=claim.id,
            name=order.name,
            kind=recipe.kind,
            path=claim.local or claim.folder,
            created=datetime.now(UTC),
            recipe=recipe.name,
            inputs=order.inputs,
            framework=recipe.framework,
            gpu=recipe.cuda is not None,
            cuda=recipe.cuda,
            modules=setup,
            variables=recipe.variables,
            is_venv=recipe.venv,
            pack=pack and pack.model_copy(update={"image": claim.folder / f"{order.name}.sqsh"}),
        )
        if order.bundle:
            build = archive.build_from_export(order, draft, workspace)
        elif recipe.kind == "container":
            build = image.build_image(order, draft, workspace)
        else:
            build = prefix.build_prefix(order, draft, workspace)
        builds.publish(build, activation=activation_script(build))
    refresh_launchers(build, workspace)
    return build
