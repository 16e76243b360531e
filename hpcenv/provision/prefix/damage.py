"""Whether a build's files are still as they were made."""

from hpcenv.errors import HpcenvError
from hpcenv.files import digest
from hpcenv.provision.prefix import integrity
from hpcenv.provision.prefix.integrity import Damage
from hpcenv.spec.build import Build
from hpcenv.spec.report import Check
from hpcenv.store.builds import Builds


def find_damage(build: Build, builds: Builds, depth: integrity.Depth = "files") -> Damage:
    """An adopted environment is the user's to change, and so is never damaged."""
    if build.origin != "built":
        return Damage()
    stored, layout = build.stored, builds.layout_of(build.name)
    if not stored.exists():
        return Damage(missing=[str(stored)])
    if not (build.pack or build.image):
        return integrity.examine(stored, layout.files(build.id), depth)
    if build.pack and not build.pack.program.exists():
        return Damage(missing=[str(build.pack.program)])
    sha256 = build.pack.sha256 if build.pack else build.image and build.image.sif_sha256
    touched = stored.stat().st_mtime_ns > layout.record(build.id).stat().st_mtime_ns
    return Damage(changed=[str(stored)] if (touched or depth == "hashes") and digest(stored) != sha256 else [])


def file_checks(build: Build, builds: Builds) -> list[Check]:
    if build.origin != "built":
        return []
    if found := find_damage(build, builds):
        return [Check.failed("files", str(found), fix=f"run `hpcenv repair {build.name}`")]
    return [Check.passed("files", "none is missing or changed")]


def require_intact(build: Build, builds: Builds, depth: integrity.Depth = "files") -> None:
    """For before a job, which would find this out only after its wait in the queue."""
    if found := find_damage(build, builds, depth):
        raise HpcenvError(f"{build.name} is damaged: {found}", fix=f"run `hpcenv repair {build.name}`")
