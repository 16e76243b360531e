"""`pull-container` and `build-container`."""

import dataclasses
import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from hpcenv.api import create
from hpcenv.api.environments import build_and_describe
from hpcenv.builder.pipeline import refuse_idle_flags
from hpcenv.cuda import needs
from hpcenv.errors import InputError
from hpcenv.planner.fit import check_fit
from hpcenv.planner.project import adapt_project
from hpcenv.planner.releases import find_recipe
from hpcenv.planner.steps import CreateOptions, plan_recipe
from hpcenv.planner.targets import targets_for
from hpcenv.progress import Progress
from hpcenv.provision import existing
from hpcenv.provision.conda.platforms import this_platform
from hpcenv.provision.container import pull, references
from hpcenv.provision.container.build import is_definition, read_definition
from hpcenv.provision.container.pull import is_image
from hpcenv.spec.build_spec import BuildSpec, ImageSource
from hpcenv.spec.model import checked_name
from hpcenv.spec.packages import SolveTarget
from hpcenv.spec.recipe import Recipe, load_recipe, recipe_files
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Environment
from hpcenv.spec.target import Target
from hpcenv.workspace import SiteChoice, Workspace


def build_container(
    source: str | Path,
    *,
    name: str | None = None,
    base: str | Path | None = None,
    python: str | None = None,
    as_of: date | str | None = None,
    modules: Sequence[str] = (),
    solve: bool = False,
    no_https: bool = False,
    force: bool = False,
    ignore_misfit: bool = False,
    as_job: bool = False,
    resources: Resources | None = None,
    target: Target | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Build an image from a definition file, or from anything that `create` takes.

    `base` is a URI, a container recipe, a container's name or a SIF file. PyPI packages alone go on top of its Python.
    """
    workspace, resources = Workspace(site, progress), resources or Resources()
    profile, path = workspace.site, Path(source)
    if references.is_uri(str(source)):
        raise InputError(f"{source} is an image already", fix=f"use `hpcenv pull-container {source}`")
    if not (as_job or profile.install_as_job):
        refuse_idle_flags(resources, "partition", "gres", "gpus", "gpus-per-node", "constraint")
    if is_definition(path):
        if base or python or as_of or solve:
            raise InputError("a definition file names its own base and packages", fix="leave out those flags")
        read_definition(path, Workspace(profile).context)
        generic = path.stem.lower() in ("singularity", "apptainer", "container")
        recipe = Recipe(
            name=existing.name_for(path.absolute().parent if generic else Path(path.stem)), image=str(path.absolute())
        )
        order = BuildSpec(name=recipe.name, recipe=recipe, definition=path.absolute(), plain_http=no_https)
    else:
        wishes = CreateOptions(resources, target, solve=solve, python=python)
        recipe = create.dated(find_recipe(source), as_of)
        order = _with_packages(recipe, base, workspace, wishes, no_https=no_https, ignore_misfit=ignore_misfit)
    names = profile.module_names(*profile.modules.always, *profile.containers.modules, *modules)
    recipe = order.recipe.model_copy(update={"modules": names})
    order = order.model_copy(update={"name": checked_name(name or order.name), "recipe": recipe})
    return build_and_describe(order, workspace, resources.for_install(), as_job=as_job, force=force)


def _with_packages(
    recipe: Recipe,
    base: str | Path | None,
    workspace: Workspace,
    wishes: CreateOptions,
    *,
    no_https: bool,
    ignore_misfit: bool,
) -> BuildSpec:
    if recipe.request is None:
        raise InputError(f"{recipe.name} lists no packages to add", fix=f"use `hpcenv pull-container {recipe.name}`")
    if recipe.request.editable:
        workspace.progress.note("installing fixed copies of the editable folders, since an image never changes")
        recipe = recipe.with_request(direct=(*recipe.request.direct, *recipe.request.editable), editable=())
        recipe = recipe.model_copy(update={"locks": ()})
    assert recipe.request is not None
    if recipe.modules or recipe.cuda == "modules":
        workspace.progress.warn("the recipe's modules do not reach inside an image, so they are left out")
    chosen = base or recipe.image
    image = _base(str(chosen or workspace.site.containers.base), recipe, workspace)
    recipe = recipe.model_copy(
        update={"modules": (), "cuda": None if recipe.cuda in ("modules", "image") else recipe.cuda}
    )
    targets: list[Target] = []
    assert recipe.request is not None
    if chosen and not (recipe.request.conda or wishes.python):
        recipe = adapt_project(recipe, workspace.context, python=None)
        pins = next((lock for lock in recipe.locks if lock.platform == this_platform() and not wishes.solve), None)
        recipe = recipe.model_copy(update={"aim": SolveTarget(platform=this_platform()), "pins": pins, "locks": ()})
    else:
        # An image is where a site that bans conda, or has CUDA as modules, wants conda's packages.
        modules = workspace.site.modules.model_copy(update={"always": ()})
        inside = Workspace(
            workspace.site.model_copy(update={"conda": True, "cuda": None, "modules": modules}), workspace.progress
        )
        recipe, targets = plan_recipe(recipe, inside, wishes)
        # It brings its own C library.
        targets = [target.model_copy(update={"glibc": None}) for target in targets]
        gpu = wishes.gpu or recipe.cuda is not None
        check_fit(recipe.name, needs.of_recipe(recipe), targets, workspace.progress, gpu=gpu, refuse=not ignore_misfit)
    if recipe.aim and recipe.aim.platform != this_platform():
        raise InputError(
            f"an image for {recipe.aim.platform} cannot be built on {this_platform()}",
            fix="use `hpcenv create --pack`, or build it on a machine of that kind and use `hpcenv export`",
        )
    place = image.image or ""
    local = not references.is_uri(place)
    return BuildSpec(
        name=recipe.name,
        recipe=recipe.model_copy(update={"image": place}),
        source=None if local else find_source(image, place, workspace, no_https=no_https),
        targets=tuple(targets),
        ignore_misfit=ignore_misfit,
        afresh=wishes.solve,
        fingerprints=(*create.fingerprints(recipe), *([str(Path(place).stat().st_mtime_ns)] if local else [])),
    )


def _base(base: str, recipe: Recipe, workspace: Workspace) -> Recipe:
    """A recipe whose `image` is a URI or a file."""
    if references.is_uri(base):
        return recipe.model_copy(update={"image": references.checked_uri(base)})
    if workspace.builds.exists(base) and (build := workspace.usable_build(base)).image:
        return Recipe(name=base, image=str(build.path))
    if Path(base).is_file() and is_image(Path(base)):
        return Recipe(name=base, image=str(Path(base).absolute()))
    if base in recipe_files() and (found := load_recipe(base)).command == "pull-container":
        return found
    raise InputError(
        f"{base!r} is not an image to build on",
        fix="give a docker:// URI, a SIF file, a container from `hpcenv list`, or a container recipe",
    )


def pull_container(
    source: str | Path,
    *,
    name: str | None = None,
    modules: Sequence[str] = (),
    no_https: bool = False,
    force: bool = False,
    as_job: bool = False,
    resources: Resources | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Environment:
    """Pull the image of a recipe, or at a URI, and publish it under a name."""
    workspace = Workspace(site, progress)
    recipe, profile = _container_recipe(str(source)), workspace.site
    assert recipe.image is not None
    name, uri = checked_name(name or recipe.name), references.checked_uri(recipe.image)
    resources = resources or Resources()
    if not (as_job or profile.install_as_job):
        refuse_idle_flags(resources)
    if recipe.cuda:
        targets = targets_for(workspace, Resources(), gpu=True)
        check_fit(name, needs.of_recipe(recipe), targets, workspace.progress, gpu=True, refuse=False)
    names = profile.module_names(*profile.modules.always, *profile.containers.modules, *recipe.modules, *modules)
    order = BuildSpec(
        name=name,
        recipe=recipe.model_copy(update={"image": uri, "modules": names}),
        source=find_source(recipe, uri, workspace, no_https=no_https),
    )
    return build_and_describe(order, workspace, resources, as_job=as_job, force=force)


def find_source(recipe: Recipe, uri: str, workspace: Workspace, *, no_https: bool) -> ImageSource:
    mirrors, context = workspace.site.mirrors, workspace.context
    if recipe.registry:
        if recipe.registry not in mirrors.registries:
            raise InputError(
                f"{recipe.name} is in the registry called {recipe.registry!r}, whose address is not in the profile",
                fix=f"set mirrors.registries.{recipe.registry} to its host or a mirror, or give a full URI",
            )
        registries = {"default": mirrors.registries[recipe.registry]}
        context = dataclasses.replace(context, mirrors=mirrors.model_copy(update={"registries": registries}))
    return pull.find_source(uri, context, no_https=no_https, download_mb=recipe.download_mb)


def _container_recipe(source: str) -> Recipe:
    if references.is_uri(source):
        return Recipe(name=references.default_name(references.checked_uri(source)), image=source)
    if (
        source not in recipe_files()
        and not Path(source).exists()
        and re.fullmatch(r"\w[\w./-]*:[\w.-]+|\w[\w-]*/[\w-]+", source)
    ):
        raise InputError(f"{source!r} is neither a recipe nor a URI", fix=f"for an image, write docker://{source}")
    recipe = load_recipe(source)
    if recipe.request:
        raise InputError(f"{source} lists packages, not an image", fix=f"use `hpcenv {recipe.command} {source}`")
    return recipe
