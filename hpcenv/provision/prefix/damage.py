"""Whether a build's files are still as they were made."""

from hpcenv.errors import HpcenvError
from hpcenv.files import digest
from hpcenv.provision.prefix import integrity
from hpcenv.provision.prefix.integrity import Damage
from hpcenv.spec.build import Build
from hpcenv.spec.report import Check
from hpcenv.store.builds import Builds


def find_damage(build: Build, builds: Builds, depth: integrity.Depth = "files") -> Damage:
    """Find a build's missing or changed files. The user may change an adopted environment, so that has none."""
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
    changed = (touched or depth == "hashes") and digest(stored) != sha256
    return Damage(changed=[str(stored)] if changed else [])


def file_checks(build: Build, builds: Builds) -> list[Check]:
    if build.origin != "built":
        return []
    if damage := find_damage(build, builds):
        return [Check.failed("files", str(damage), fix=f"run `hpcenv repair {build.name}`")]
    return [Check.passed("files", "none is missing or changed")]


def require_intact(build: Build, builds: Builds, depth: integrity.Depth = "files") -> None:
    """Fail if a build is damaged. A job would find that out only after its wait in the queue."""
    if damage := find_damage(build, builds, depth):
        raise HpcenvError(f"{build.name} is damaged: {damage}", fix=f"run `hpcenv repair {build.name}`")
