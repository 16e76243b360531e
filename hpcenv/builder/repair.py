"""Replace a damaged build."""

import contextlib

from hpcenv.builder.pipeline import InstallOptions, make_build
from hpcenv.errors import HpcenvError
from hpcenv.launch.job import builds_in_use
from hpcenv.provision.prefix import contents, integrity, package_cache
from hpcenv.provision.prefix.integrity import find_damage
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import PullSpec
from hpcenv.workspace import Workspace


def rebuild(build: Build, damage: integrity.Damage, workspace: Workspace, options: InstallOptions) -> Build:
    """Make a build again from its stored spec. The damaged one is deleted, unless a job uses it."""
    spec = workspace.required_spec(build)
    if spec.definition:
        raise HpcenvError(
            f"{build.name} was built from a definition file, so it has no lock to be made again from",
            fix=f"run `hpcenv build-container {spec.definition} --name {build.name}`",
        )
    if damage.changed and not (build.image or build.pack):
        # The cache's copy is a link to the same file.
        with contextlib.suppress(OSError, ValueError):
            packages = contents.installed_packages(build.path)
            changed = [package for package in packages if package.files.keys() & damage.changed]
            package_cache.evict(changed, workspace.context)
    if isinstance(spec, PullSpec) and spec.source.digest is None:
        workspace.progress.warn(f"pulling {spec.source.uri} as it is now; it may have changed")
    made = make_build(spec.replace(pack=spec.pack or (workspace.site.pack and not build.image)), workspace, options)
    if damage.changed and not (made.image or made.pack):
        integrity.accept_wrong_hashes(made.path, workspace.layout.files(made.id))
    if not builds_in_use([build.id], workspace.jobs):
        for claim in workspace.builds.claims(build.name):
            if claim.id == build.id:
                workspace.builds.delete(claim)
    return made


def warn_of_shared_damage(workspace: Workspace) -> None:
    for name in workspace.layout.all_names():
        with contextlib.suppress(HpcenvError):
            if find_damage(workspace.builds.current(name), workspace.builds).changed:
                workspace.progress.warn(f"{name} shares files that were changed: run `hpcenv repair {name}`")
