"""Every decision about an environment, in order. Nothing here uses the network or changes a file."""

from dataclasses import dataclass, replace

from hpcenv.errors import InputError
from hpcenv.planner import cpu, cuda, extras, framework, markers, modules, project, python, torch_builds, venv
from hpcenv.planner.alternatives import what_would_fit
from hpcenv.planner.exact import requirements_of, with_exact_versions
from hpcenv.planner.fit import check_fit
from hpcenv.planner.options import CreateOptions
from hpcenv.planner.targets import choose_platform, targets_of, targets_or
from hpcenv.provision.conda.platforms import this_platform
from hpcenv.provision.prefix import paths
from hpcenv.spec.build_spec import Found, PackageSpec
from hpcenv.spec.model import checked_name
from hpcenv.spec.recipe import PackageRecipe, PlannedRecipe, Recipe
from hpcenv.spec.target import Target
from hpcenv.workspace import Workspace


@dataclass(frozen=True)
class Knowledge:
    """What solving has shown about a recipe. `search.py` plans again with it."""

    found: Found | None = None
    limits: tuple[str, ...] = ()
    """Constraints on the frameworks' releases."""
    open_release: bool = False
    """Choose no release, so that the solver shows the newest that is possible."""


_NOTHING = Knowledge()


def plan_packages(
    recipe: PackageRecipe, workspace: Workspace, options: CreateOptions, known: Knowledge = _NOTHING
) -> tuple[PlannedRecipe, list[Target]]:
    """Make every choice that a recipe leaves open. Return it as it will be built, and the targets that it is for."""
    site, progress = workspace.site, workspace.progress
    # What the project's file means on this site, and which Python it gets.
    recipe = markers.for_targets(recipe, workspace, options)
    recipe = project.adapt_project(recipe, workspace, options)
    if found := known.found:
        recipe = recipe.with_request(conda=(*recipe.request.conda, *found.conda), pip=(*recipe.request.pip, *found.pip))
    recipe = cpu.take_cpu_builds(recipe, options, progress)
    recipe = torch_builds.choose_index(recipe, workspace, gpu=options.gpu)
    recipe = python.apply_python_flag(recipe, options.python, progress)
    pythons = python.other_pythons(recipe) if site.conda else []
    if recipe.venv or not site.conda:
        recipe = venv.without_conda(recipe, options.modules, site, progress)
    else:
        recipe = python.add_python(recipe, progress)
    recipe = cpu.take_torch_from_conda(recipe, workspace)
    recipe = recipe.with_request(constraints=(*recipe.request.constraints, *known.limits))
    recipe = framework.infer_framework(recipe)
    recipe = project.drop_stale_pins(recipe, progress, solve=options.solve)
    # Which nodes it is for, and whether it is for their GPUs.
    gpu = options.gpu or cuda.may_use_gpu(recipe, options, site)
    targets = targets_of(options, workspace, gpu=gpu)
    usable = [target for target in targets if target.vendor in (None, "NVIDIA")]
    recipe = extras.choose_gpu_build(recipe, options, usable, site, progress)
    recipe = cuda.choose_gpu_or_cpu(recipe, options, targets, site, progress)
    # Where CUDA comes from: conda, wheels or modules.
    recipe = cuda.choose_cuda_source(recipe, options, site, progress)
    # Which platform, CUDA version and framework release those nodes can run.
    planned = choose_platform(recipe, usable, progress)
    if not planned.pins:
        planned = cuda.choose_cuda_version(planned, usable, progress)
    if not (planned.pins or known.open_release):
        planned = framework.choose_release(planned, usable, site, progress, pythons)
    return planned, targets


def plan_recipe(recipe: Recipe, workspace: Workspace, options: CreateOptions) -> tuple[Recipe, list[Target]]:
    """As `plan_packages`, for any recipe. One that only names an image leaves nothing to choose but its targets."""
    if isinstance(recipe, PackageRecipe):
        return plan_packages(recipe, workspace, options)
    return recipe, targets_or(options.target, workspace, options.resources, gpu=options.gpu or bool(recipe.cuda))


def plan_in_image(
    recipe: PackageRecipe, workspace: Workspace, options: CreateOptions, known: Knowledge = _NOTHING
) -> tuple[PlannedRecipe, list[Target]]:
    """As `plan_packages`, for a conda environment inside an image."""
    # There are no modules, and conda is allowed even where the site bans it.
    no_modules = workspace.site.modules.replace(always=())
    site = workspace.site.replace(conda=True, cuda=None, modules=no_modules)
    planned, targets = plan_packages(recipe, Workspace(site, workspace.progress), replace(options, modules=()), known)
    if planned.aim.platform != this_platform():
        raise InputError(
            f"an image for {planned.aim.platform} cannot be built on {this_platform()}",
            fix="use `hpcenv create --pack`, or build it on a machine of that kind and use `hpcenv export`",
        )
    # An image brings its own C library.
    return planned, [target.replace(glibc=None) for target in targets]


def plan_spec(
    recipe: PackageRecipe, workspace: Workspace, options: CreateOptions, known: Knowledge = _NOTHING
) -> PackageSpec:
    """The build spec of an environment, whether or not it fits."""
    site, name = workspace.site, checked_name(options.name or recipe.name)
    planned, targets = plan_packages(recipe, workspace, options, known)
    if site.pack and not options.pack:
        workspace.progress.note(f"packing it into one file, as the profile {site.name} requires")
    return PackageSpec.model_construct(
        name=name,
        recipe=planned,
        pack=options.pack or site.pack,
        targets=tuple(targets),
        ignore_misfit=options.ignore_misfit,
        afresh=options.solve,
        fingerprints=project.fingerprints(planned),
    )


def check_spec(spec: PackageSpec, workspace: Workspace, *, gpu: bool) -> None:
    """Refuse a spec that fits none of its targets, by its exact versions if it is pinned or solved."""
    recipe, site = spec.recipe, workspace.site
    requirements = requirements_of(recipe, spec.solved)
    gpu = gpu or recipe.cuda is not None or requirements.gpu
    if spec.solved and not recipe.pins:
        recipe = with_exact_versions(recipe, spec.solved).replace(pins=None)
    modules.check_cuda_modules(recipe, recipe.modules, site)
    fix = what_would_fit(recipe, spec.targets, site, gpu=gpu)
    check_fit(
        spec.name, requirements, spec.targets, workspace.progress, gpu=gpu, refuse=not spec.ignore_misfit, fix=fix
    )


def plan_environment(recipe: PackageRecipe, workspace: Workspace, options: CreateOptions) -> PackageSpec:
    """The build spec of an environment. Refuse one that fits none of its targets."""
    spec = plan_spec(recipe, workspace, options)
    if not (spec.recipe.venv or spec.pack or workspace.builds.exists(spec.name)):
        # The install checks it too, but perhaps only after a wait in the queue.
        paths.check_prefix(workspace.builds.root / f"{spec.name}-00000000", paths.BUILDS_SETTING)
    check_spec(spec, workspace, gpu=options.gpu)
    return spec
