"""Make a container: pull it, build it from a definition file, or put a recipe's packages on top of an image."""

import dataclasses
import os
import platform
import re
import shutil
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hpcenv.builder.prefix import earlier_solution, fill, keep_lock, prove, with_sound_cache
from hpcenv.cuda import needs
from hpcenv.errors import HpcenvError, InputError
from hpcenv.provision.container import inventory, runtime
from hpcenv.provision.container.build import build_sif, read_definition
from hpcenv.provision.container.pull import pull_image, seal_image
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import relocation
from hpcenv.provision.pypi.install import install_pypi
from hpcenv.provision.pypi.solve import locate_pins, solve_pypi
from hpcenv.provision.pypi.uv import Uv
from hpcenv.redact import without_credentials
from hpcenv.render.scripts import definition
from hpcenv.spec.build import Build, Image, Runtime
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.packages import Solution, SolveTarget
from hpcenv.spec.versions import at_least
from hpcenv.store import files
from hpcenv.verify.imports import check_imports, raise_on_failure
from hpcenv.workspace import Workspace

INSIDE = Path("/opt/hpcenv")
# A build goes beside any that the base holds already.
_LAYERS = "ls -d /opt/hpcenv* 2>/dev/null | sed 's/^/has /'"
_GLIBC = 'for f in /lib*/libc.so.6 /lib/*/libc.so.6 /usr/lib*/libc.so.6; do [ -x "$f" ] && "$f" && break; done'


def image_context(workspace: Workspace) -> InstallContext:
    tmp = os.environ.get("APPTAINER_TMPDIR") or os.environ.get("SINGULARITY_TMPDIR")
    return dataclasses.replace(workspace.context, tmp=Path(tmp)) if tmp else workspace.context


def build_image(order: BuildSpec, draft: Build, workspace: Workspace) -> Build:
    found, context = (
        runtime.find_runtime(workspace.site.containers.runtime, draft.modules),
        image_context(workspace),
    )
    draft = draft.model_copy(update={"path": draft.path / f"{draft.name}.sif", "architecture": platform.machine()})
    if order.recipe.request:
        return _with_packages(order, draft, found, workspace, context)
    if order.definition:
        text, plain = read_definition(order.definition, context)
        files.write_atomically(workspace.layout.definition(draft.id), without_credentials(text))
        folder, plain = order.definition.parent, plain or order.plain_http
        build_sif(text, folder, draft.path, found, draft.modules, context, plain_http=plain)
        image = seal_image(draft.path, str(order.definition), None, found, context)
    else:
        assert order.source is not None
        image = pull_image(order.source, draft.path, found, draft.modules, context)
    files.write_atomically(workspace.layout.order(draft.id), order.text())
    return inspect_image(draft.model_copy(update={"image": image}), context)


def inspect_image(draft: Build, context: InstallContext) -> Build:
    build = inventory.read_inventory(draft, context)
    if build.framework and build.packages and build.python:
        # Not fatal: some GPU images import only beside a driver, and the pull was long.
        try:
            raise_on_failure(check_imports(build, context), context.progress)
        except HpcenvError as error:
            context.progress.warn(f"on this machine, {error.message}\n`hpcenv verify {build.name}` tries it on a node")
    return build


def _with_packages(
    order: BuildSpec, draft: Build, found: Runtime, workspace: Workspace, context: InstallContext
) -> Build:
    request, name = order.recipe.request, order.recipe.image or ""
    assert request is not None
    with context.scratch() as scratch:
        file = scratch / "base.sif" if order.source else Path(name)
        if order.source:
            image = pull_image(order.source, file, found, draft.modules, context)
        elif file.exists():
            image = Image(uri=name, digest=None, sif_sha256=None, runtime=found)
        else:
            raise InputError(f"the image to build on, {file}, is gone", fix="give another with --base")
        blank = {"path": file, "image": image, "framework": None, "gpu": False, "cuda": None}
        base = inventory.read_inventory(draft.model_copy(update=blank), context)
        said = inventory.output_of(base, f"{_GLIBC}; {_LAYERS}; {base.python or 'true'} -V 2>&1", context)
        order = _for_glibc(order, said)
        inside = INSIDE.with_name(f"{INSIDE.name}{said.count('has /opt/') or ''}")
        staged = draft.model_copy(update={"path": scratch / "files", "modules": None, "kind": "conda"})
        staged.path.mkdir()
        if request.conda:
            staged, solution = with_sound_cache(lambda: fill(order, staged, workspace, context), staged, context)
            relocation.rewrite(staged.path, inside)
            site = None
        else:
            solution, site = _on_top(order, base, said, staged.path, workspace, context)
        keep_lock(order, solution, draft, workspace)
        shutil.copyfile(workspace.layout.lock(draft.id), staged.path / "conda-lock.yml")
        text = definition(
            staged.moved_to(inside), base=file, base_name=image.uri, files=staged.path, site=site and inside / site
        )
        files.write_atomically(workspace.layout.definition(draft.id), text)
        assert base.image is not None
        build_sif(text, scratch, draft.path, base.image.runtime, draft.modules, context, plain_http=False)
    image = seal_image(draft.path, image.uri, None, found, context)
    build = inventory.read_inventory(draft.model_copy(update={"image": image}), context)
    if not request.conda:
        return inspect_image(build, context)
    own = {"packages": staged.packages, "framework": staged.framework, "gpu": staged.gpu}
    python = staged.moved_to(inside).python
    build = build.model_copy(update=own | {"python": python, "cuda": "image" if staged.gpu else None})
    prove(order, build, workspace)
    return build


def _for_glibc(order: BuildSpec, said: str) -> BuildSpec:
    recipe, found = order.recipe, re.search(r"release version (\d+\.\d+)", said)
    if found is None:
        raise InputError(
            f"found no GNU C library in {recipe.image}, and conda's and PyPI's packages need one",
            fix="give --base an image of Debian, Ubuntu or Rocky Linux, on a machine that can run containers",
        )
    needed = needs.glibc_needed(recipe.pins.packages) if recipe.pins else None
    if needed and not at_least(found[1], needed):
        raise InputError(
            f"the locked packages need glibc {needed}, and {recipe.image} has {found[1]}",
            fix="give --base a newer image, or add --solve",
        )
    assert recipe.aim is not None
    aim: SolveTarget = recipe.aim.model_copy(update={"glibc": found[1]})
    return order.model_copy(update={"recipe": recipe.model_copy(update={"aim": aim})})


def _on_top(
    order: BuildSpec, base: Build, said: str, folder: Path, workspace: Workspace, context: InstallContext
) -> tuple[Solution, Path]:
    """PyPI packages for the image's own Python. What the image has stays, unless the recipe rules its version out."""
    recipe, version = order.recipe, re.search(r"^Python (3\.\d+)", said, re.MULTILINE)
    assert recipe.request is not None
    assert recipe.aim is not None
    if version is None or recipe.sources:
        why = "a source build needs a Python of its own" if version else f"{recipe.image} has no Python 3"
        raise InputError(why, fix="add `conda: [python=3.11]` to the recipe, or --python 3.11")
    site = Path(f"lib/python{version[1]}/site-packages")
    (folder / site).mkdir(parents=True)
    uv = Uv(folder, recipe.request, recipe.aim, context, recipe.origins)
    present = {package.name: package.version for package in base.packages}
    for wanted in map(Requirement, recipe.request.pip):
        name = canonicalize_name(wanted.name)
        if name in present and (wanted.url or not wanted.specifier.contains(present[name], prereleases=True)):
            context.progress.note(f"{wanted} goes in front of the image's {name} {present.pop(name)}")
    earlier = earlier_solution(order, workspace)
    if recipe.pins:
        wheels = locate_pins(recipe.pins.of("pip"), uv)
    else:
        wheels = solve_pypi(uv, present, preferred=earlier.of("pip") if earlier else ())
    installed = install_pypi(wheels, uv) if wheels else []
    return Solution(platform=recipe.aim.platform, request=recipe.request, packages=tuple(installed)), site
