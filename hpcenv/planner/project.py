"""Adapt a project's own file to this site: its channels, its pins, and what it expected another index to have."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from hpcenv.cuda import wheels
from hpcenv.errors import InputError
from hpcenv.planner import pytorch_channels
from hpcenv.planner.dates import with_date
from hpcenv.planner.options import CreateOptions
from hpcenv.planner.pytorch_channels import parent_channel
from hpcenv.planner.releases import find_recipe
from hpcenv.progress import Progress
from hpcenv.provision import git
from hpcenv.provision.container.references import is_uri
from hpcenv.provision.context import InstallContext
from hpcenv.provision.downloads import local_path
from hpcenv.redact import redacted
from hpcenv.spec.conda_spec import CondaSpec, spec_name, with_channel
from hpcenv.spec.packages import exact_version
from hpcenv.spec.projects.exports import portable
from hpcenv.spec.projects.options import from_flags
from hpcenv.spec.projects.packaging import packaging_files_in
from hpcenv.spec.recipe import PackageRecipe
from hpcenv.spec.torch_indexes import requirements_on
from hpcenv.workspace import Workspace

# Anaconda's own channels, whose terms of use ask most institutions to pay.
_ANACONDA = ("defaults", "anaconda", "main", "free", "r", "pkgs/main", "pkgs/r", "pkgs/free")


def load_packages(
    source: str | Path, as_of: date | str | None, *, extras: Sequence[str] = (), groups: Sequence[str] = ()
) -> PackageRecipe:
    """Load a recipe or a project's file, which must list packages, and apply --as-of."""
    recipe = None if is_uri(str(source)) else find_recipe(source, from_flags(extras, groups))
    if not isinstance(recipe, PackageRecipe):
        raise InputError(f"{source} is a container image", fix=f"use `hpcenv pull-container {source}`")
    return with_date(recipe, as_of)


def adapt_project(recipe: PackageRecipe, workspace: Workspace, options: CreateOptions) -> PackageRecipe:
    """Change what this site cannot give as it is written, and tell the user of each change."""
    context, solve = workspace.context, options.solve
    progress, request = context.progress, recipe.request
    for note in recipe.notes:
        progress.note(note)
    recipe = recipe.replace(notes=())
    _warn_of_credentials(recipe, progress)
    if recipe.locks and not solve:
        if request.as_of != recipe.locks[0].request.as_of:
            raise InputError("a lock leaves nothing for --as-of to choose", fix="add --solve, or leave out --as-of")
        packages = tuple(package.summary() for package in recipe.locks[0].packages)
        return recipe.replace(cuda=recipe.cuda or wheels.cuda_source(packages, recipe.modules, wants_gpu=False))
    if recipe.locks:
        # A lock that does not say what was asked for is treated as an export of its versions.
        lists_all = len(request.conda) == len(recipe.locks[0].of("conda"))
        recipe = recipe.with_request(exported=request.exported or lists_all).replace(locks=())
    written = recipe.request
    recipe = _use_site_channels(recipe, context)
    if workspace.site.conda and not recipe.pins:
        recipe = pytorch_channels.translate(recipe, written, workspace, options)
    if recipe.foreign:
        recipe = _limit_jaxlib(recipe, progress)
        recipe = _limit_tensorflow_gpu(recipe, progress)
    return recipe


def drop_stale_pins(recipe: PackageRecipe, progress: Progress, *, solve: bool) -> PackageRecipe:
    if solve:
        return recipe.replace(pins=None)
    if recipe.pins and (recipe.pins.request != recipe.request or recipe.sources):
        progress.note("solving again, because the packages differ from those that were pinned")
        return recipe.replace(pins=None)
    return recipe


def fingerprints(recipe: PackageRecipe) -> tuple[str, ...]:
    """Hash the user's files that go into a build. Of an editable folder, only the files that list its needs count."""
    paths = []
    # Pins have the hashes of these.
    if not recipe.pins:
        paths += [path_of(url) for url in recipe.request.local_urls()]
        paths += [source.path for source in recipe.sources if source.path]
    return tuple(git.fingerprint(path) for path in [*paths, *packaging_files(recipe)] if path.exists())


def packaging_files(recipe: PackageRecipe) -> list[Path]:
    """Where the editable folders may list their dependencies and programs."""
    return [path for url in recipe.request.editable for path in packaging_files_in(path_of(url))]


def local_archives(recipe: PackageRecipe) -> list[Path]:
    """The user's own wheels and source archives that a recipe names."""
    return [path for path in map(path_of, recipe.request.local_urls()) if path.is_file()]


def path_of(url_with_extras: str) -> Path:
    return local_path(re.sub(r"\[.*\]$", "", url_with_extras))


def _use_site_channels(recipe: PackageRecipe, context: InstallContext) -> PackageRecipe:
    request, note = recipe.request, context.progress.note
    spec_channels = [CondaSpec.parse(spec).channel for spec in request.conda]
    replacements: dict[str, tuple[str, ...]] = {}
    for channel in dict.fromkeys(filter(None, [*request.channels, *spec_channels])):
        mapped, urls = context.mirrors.channels.get(channel), context.network.channels.get(channel, ())
        if not (mapped or urls) and "://" not in context.mirrors.channels.get(parent_channel(channel), "://"):
            mapped = context.mirrors.channels[parent_channel(channel)]
        if mapped and "://" not in mapped:
            replacements[channel] = (mapped,)
            note(f"using the channel {mapped} for {channel}, as the profile says")
        elif not mapped and urls and (len(urls) > 1 or channel == "defaults"):
            replacements[channel] = urls
        elif not (mapped or urls) and channel in _ANACONDA:
            replacements[channel] = ("conda-forge",)
            note(f"using conda-forge for the channel {channel}, which needs a licence; mirrors.channels can map it")
    if not replacements:
        return recipe
    specs = []
    for channel, spec in zip(spec_channels, request.conda, strict=True):
        new = replacements.get(channel, (channel,))
        specs.append(with_channel(spec, new[0] if len(new) == 1 else ""))
    renamed = [old for old, new in replacements.items() if "://" not in new[0]]
    if renamed and (request.exported or any(CondaSpec.parse(spec).build for spec in specs)):
        specs, changes = portable(specs, f"those of {' or '.join(renamed)}")
        for change in changes:
            note(change)
    channels = [new for old in (*request.channels, *replacements) for new in replacements.get(old, (old,))]
    return recipe.with_request(channels=tuple(dict.fromkeys(channels)), conda=tuple(specs))


def _limit_jaxlib(recipe: PackageRecipe, progress: Progress) -> PackageRecipe:
    """Keep jaxlib no newer than JAX. JAX refuses a newer one, and its older releases do not tell the resolver."""
    request = recipe.request
    jax = [line for line in request.pip if spec_name(line) == "jax"]
    version = exact_version(jax[0]) if jax else None
    if not version or "jaxlib" in map(spec_name, (*request.pip, *request.conda, *request.constraints)):
        return recipe
    progress.note(f"keeping to jaxlib<={version}, since JAX {version} refuses a later one")
    return recipe.with_request(constraints=(*request.constraints, f"jaxlib<={version}"))


def _limit_tensorflow_gpu(recipe: PackageRecipe, progress: Progress) -> PackageRecipe:
    request = recipe.request
    limits = [requirement.specifier for requirement in requirements_on(request, ("tensorflow-gpu",), limits=True)]
    allows_both = all(limit.contains("2.12.0") and limit.contains("2.11.0") for limit in limits)
    if not (allows_both and requirements_on(request, ("tensorflow-gpu",))):
        return recipe
    progress.note("keeping to tensorflow-gpu<2.12, since that package ended there; later releases are `tensorflow`")
    return recipe.with_request(constraints=(*request.constraints, "tensorflow-gpu<2.12"))


def _warn_of_credentials(recipe: PackageRecipe, progress: Progress) -> None:
    """Name what this build can use, and the stored spec will lack."""
    urls = [recipe.request.model_dump(mode="json"), [source.git for source in recipe.sources]]
    if redacted(urls) != urls:
        progress.warn(
            "a URL holds a password, which is not stored, so `add` and `repair` will lack it; "
            "keep it in ~/.netrc, or write ${VARIABLE} in its place"
        )
    for source in recipe.sources:
        # The builder reports each of `variables` that it leaves out.
        if source.public().replace(variables=source.variables) != source:
            progress.warn(
                f"the build of {source.name} holds a credential, which is not stored, so `add` will lack it; "
                "export it, and write ${VARIABLE} in its place"
            )
