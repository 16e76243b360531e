"""Make a conda environment or a venv, as a folder or packed, and prove that it works."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from packaging.utils import canonicalize_name

from hpcenv.builder.source import build_wheels
from hpcenv.cuda import needs
from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree
from hpcenv.planner.fit import check_fit
from hpcenv.provision import lockfile, modules, space
from hpcenv.provision.conda.platforms import this_platform
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import bytecode, contents, integrity, package_cache, squashfs
from hpcenv.provision.prefix.finish import describe_build, mark_managed, post_link_scripts
from hpcenv.provision.prefix.populate import populate
from hpcenv.provision.pypi import venv
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.packages import Solution
from hpcenv.spec.recipe import Recipe
from hpcenv.store import files
from hpcenv.verify.imports import check_imports, check_imports_in_job, observed_requirements, raise_on_failure
from hpcenv.workspace import Workspace

T = TypeVar("T")


def build_prefix(order: BuildSpec, draft: Build, workspace: Workspace, context: InstallContext | None = None) -> Build:
    context = context or workspace.context
    if draft.modules:
        context = dataclasses.replace(context, variables=modules.variables(draft.modules), modules=draft.modules.load)
    if not draft.pack:
        return with_sound_cache(lambda: _make_folder(order, draft, workspace, context), draft, context)
    assert order.recipe.aim is not None
    with (
        squashfs.node_local_context(squashfs.private_folder(draft.pack), context) as local,
        squashfs.mksquashfs(draft.pack, order.recipe.aim.platform, local, use_conda=workspace.site.conda) as program,
    ):
        draft.path.mkdir()
        if pins := order.recipe.pins:
            # Compressed, it is about as large as its packages were.
            size = sum(package.size or 0 for package in pins.packages)
            space.require([space.Need(draft.pack.image.parent, size, "the image", "storage.builds")])
        build, solution = with_sound_cache(lambda: fill(order, draft, workspace, local), draft, local)
        if build.is_venv:
            venv.close(build.path)
        build = squashfs.squash(build, program, local)
    # What is proved is the image, and the way into it.
    delete_tree(build.path)
    prove(order, build, workspace)
    keep_lock(order, solution, build, workspace)
    return build


def with_sound_cache(attempt: Callable[[], T], draft: Build, context: InstallContext) -> T:
    """Start again if the cache turns out to have been purged or edited: once for conda's part and once for uv's."""
    for _ in range(3):
        try:
            try:
                return attempt()
            except package_cache.CorruptCacheError:
                raise
            except HpcenvError:
                # A spoilt file may be why it failed.
                with contextlib.suppress(OSError, ValueError):
                    package_cache.audit(
                        draft.path, contents.installed_packages(draft.path), integrity.seal(draft.path), context
                    )
                raise
        except package_cache.CorruptCacheError as error:
            context.progress.warn(f"{error.message}, so they are being fetched again")
            delete_tree(draft.path)
            draft.path.mkdir()
    return attempt()


def _make_folder(order: BuildSpec, draft: Build, workspace: Workspace, context: InstallContext) -> Build:
    build, solution = _installed(order, draft, workspace, context)

    def finish() -> None:
        integrity.save(workspace.layout.files(build.id), build.path, _sealed(build, context))
        keep_lock(order, solution, build, workspace)

    if order.finish_with:
        # That job runs the post-link scripts, which change files.
        prove(order, build, workspace)
        finish()
    else:
        # The import takes one core for seconds, and this takes another.
        with ThreadPoolExecutor(1) as pool:
            finishing = pool.submit(finish)
            try:
                prove(order, build, workspace)
            except HpcenvError:
                finishing.result()
                raise
            finishing.result()
    if build.is_venv:
        venv.close(build.path)
    return build


def fill(order: BuildSpec, draft: Build, workspace: Workspace, context: InstallContext) -> tuple[Build, Solution]:
    """A finished folder that is to go into an image."""
    build, solution = _installed(order, draft, workspace, context)
    _sealed(build, context)
    return build, solution


def _earlier_recipe(order: BuildSpec, workspace: Workspace) -> Recipe | None:
    if not (order.afresh or order.recipe.pins):
        with contextlib.suppress(HpcenvError):
            before = workspace.stored_spec(workspace.builds.current(order.name))
            return before.recipe if before else None
    return None


def earlier_solution(order: BuildSpec, workspace: Workspace) -> Solution | None:
    """An update keeps the version of each package whose own line has not changed."""
    request, before = order.recipe.request, _earlier_recipe(order, workspace)
    pins = before.pins if before else None
    if not (request and pins) or pins.request.as_of != request.as_of:
        return None
    edited = {*request.conda, *request.pip} - {*pins.request.conda, *pins.request.pip}
    names = {canonicalize_name(spec_name(spec)) for spec in edited}
    kept = tuple(one for one in pins.packages if canonicalize_name(one.name) not in names)
    return pins.model_copy(update={"packages": kept})


def _installed(order: BuildSpec, draft: Build, workspace: Workspace, context: InstallContext) -> tuple[Build, Solution]:
    recipe = order.recipe
    before = _earlier_recipe(order, workspace) if recipe.sources else None
    builder = functools.partial(build_wheels, recipe, draft.modules, workspace, context, before)
    solution = populate(draft.path, recipe, context, earlier=earlier_solution(order, workspace), build_wheels=builder)
    build = describe_build(draft, recipe, solution)
    mark_managed(build)
    if build.python and solution.platform == this_platform():
        bytecode.add(build.path, contents.installed_packages(build.path), context)
    elif build.pack and (scripts := post_link_scripts(build.path)):
        context.progress.warn(f"the post-link scripts of {', '.join(scripts)} cannot run on this architecture")
    return build, solution


def _sealed(build: Build, context: InstallContext) -> integrity.Stats:
    packages, stats = contents.installed_packages(build.path), integrity.seal(build.path)
    contents.check_no_overwrites(build.path, packages)
    package_cache.audit(build.path, packages, stats, context)
    return stats


def prove(order: BuildSpec, build: Build, workspace: Workspace) -> None:
    """The framework imports, its CUDA libraries load, and what it really needs fits some target."""
    if not build.python:
        return
    progress = workspace.progress
    if order.finish_with:
        exam = check_imports_in_job(build, order.finish_with, workspace)
    else:
        exam = check_imports(build, workspace.context)
    try:
        raise_on_failure(exam, progress)
    except HpcenvError as error:
        request = order.recipe.request
        if exam.failed("import") and order.recipe.foreign and request and request.pip and not request.as_of:
            error.fix += "; for an old project, --as-of DATE takes PyPI as it stood when that last worked"
        raise
    foreseen = needs.of_recipe(order.recipe) if order.recipe.framework else None
    refuse = not order.ignore_misfit
    check_fit(
        build.name,
        observed_requirements(exam),
        order.targets,
        progress,
        gpu=build.gpu,
        refuse=refuse,
        foreseen=foreseen,
    )


def keep_lock(order: BuildSpec, solution: Solution, build: Build, workspace: Workspace) -> None:
    recipe = order.recipe.model_copy(update={"pins": solution})
    files.write_atomically(workspace.layout.order(build.id), order.model_copy(update={"recipe": recipe}).text())
    portable = recipe.model_copy(update={"modules": ()}) if build.kind == "container" else recipe
    files.write_atomically(workspace.layout.lock(build.id), lockfile.lock_text(build.name, portable))
