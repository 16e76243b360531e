"""Settle a recipe for its targets, and refuse or warn of a misfit."""

from collections.abc import Sequence
from dataclasses import dataclass

from hpcenv.cuda import wheels
from hpcenv.cuda.module_names import is_cuda_module
from hpcenv.planner.cuda import choose_cuda_source, could_use_gpu, fit_to_targets, with_inferences
from hpcenv.planner.project import adapt_project, unlocked, with_cuda_packages, with_python
from hpcenv.planner.targets import targets_or
from hpcenv.planner.venv import without_conda
from hpcenv.spec.recipe import CudaSource, Recipe
from hpcenv.spec.resources import Resources
from hpcenv.spec.target import Target
from hpcenv.workspace import Workspace


@dataclass(frozen=True)
class CreateOptions:
    """What the command line adds to a recipe."""

    resources: Resources
    target: Target | None = None
    modules: Sequence[str] = ()
    cuda: CudaSource | None = None
    solve: bool = False
    python: str | None = None
    known: Sequence[Target] | None = None
    """The targets, where they were settled when the environment was first made."""

    @property
    def gpu(self) -> bool:
        return self.resources.gpu_request() is not None or bool(self.target and self.target.has_gpu)


def plan_recipe(recipe: Recipe, workspace: Workspace, wishes: CreateOptions) -> tuple[Recipe, list[Target]]:
    """The recipe as it will be built, and the targets that it is for. Uses no network."""
    progress = workspace.progress
    recipe = with_inferences(_for_site(recipe, workspace, wishes) if recipe.request else recipe)
    if recipe.cuda is None and recipe.request and wheels.uses_cuda_if_given(recipe.request):
        modules = workspace.site.module_names(*recipe.modules, *wishes.modules)
        if wishes.gpu or wishes.cuda or any(map(is_cuda_module, modules)):
            recipe = recipe.model_copy(update={"cuda": "conda"})
    undecided = recipe.cuda is None and recipe.request is not None and could_use_gpu(recipe.request)
    gpu = wishes.gpu or undecided or recipe.cuda is not None
    targets = list(wishes.known or ()) or targets_or(wishes.target, workspace, wishes.resources, gpu=gpu)
    if undecided and (wishes.gpu or any(target.has_gpu for target in targets)):
        progress.note(f"taking a GPU build of {recipe.framework}, since the target nodes have GPUs; -p can name others")
        recipe = recipe.model_copy(update={"cuda": "conda"})
    if recipe.request is None:
        return recipe, targets
    recipe = choose_cuda_source(
        recipe, workspace.site, progress, modules=wishes.modules, cuda=wishes.cuda, solve=wishes.solve
    )
    return fit_to_targets(with_cuda_packages(recipe, workspace.context), targets, progress), targets


def _for_site(recipe: Recipe, workspace: Workspace, wishes: CreateOptions) -> Recipe:
    if wishes.solve and recipe.locks:
        recipe = unlocked(recipe)
    recipe = adapt_project(recipe, workspace.context, python=wishes.python)
    if not workspace.site.conda or recipe.venv:
        return without_conda(recipe, list(wishes.modules), workspace.site, workspace.progress)
    return with_python(recipe, workspace.context)
