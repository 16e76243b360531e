"""Install conda packages, with no conda executable."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hpcenv import process
from hpcenv.errors import HpcenvError
from hpcenv.files import digest
from hpcenv.provision import downloads, space
from hpcenv.provision.conda.platforms import this_platform
from hpcenv.provision.context import InstallContext, WorkerError
from hpcenv.provision.prefix import package_cache
from hpcenv.redact import without_credentials
from hpcenv.spec.packages import Artifact, SolveTarget

NETWORK_FIX = "check the channel's name and the network; behind a firewall, set mirrors.conda in the site profile"


def ask_rattler(
    verb: str,
    request: dict[str, Any],
    context: InstallContext,
    watch: Callable[[dict[str, Any]], None] = lambda _: None,
) -> Any:
    connection = context.network.conda
    request = request | {"verb": verb, "threads": context.threads, "verify": connection.verify}
    return context.ask_worker("hpcenv.provision.conda.worker", request, variables=connection.variables(), watch=watch)


def install_conda(
    packages: Sequence[Artifact], prefix: Path, aim: SolveTarget, context: InstallContext
) -> list[Artifact]:
    """Download what the cache lacks, check its hash, and link everything into `prefix`.

    Returns the packages with all that a lock or a list of URLs left out.
    """
    package_cache.require_room(packages, prefix, context)
    packages = _with_hashes(packages, context)
    sources = [(one, context.find_cached(one.installed_file)) for one in packages]
    request = {
        "packages": [one.model_dump() | ({"url": path.as_uri()} if path else {}) for one, path in sources],
        "prefix": prefix,
        "platform": aim.platform,
        "run_scripts": aim.platform == this_platform(),
        "cache": context.cache / "conda",
    }
    for package, path in sources:
        # rattler checks only what it downloads.
        if path and not package_cache.holds(package, context) and digest(path) != package.sha256:
            path.unlink()
            raise package_cache.CorruptCacheError([package.name])
    with context.progress.task(f"installing {len(packages)} conda packages") as task:

        def watch(state: dict[str, Any]) -> None:
            received = state.get("received")
            detail = f"{space.size_text(received)} downloaded" if received else ""
            task.update(done=state.get("linked", 0), total=len(packages), detail=detail)

        try:
            failed_scripts = _persisting(request, context, watch)
        except WorkerError as error:
            if purged := package_cache.evict_incomplete(packages, context):
                raise package_cache.CorruptCacheError(purged) from None
            fix = f"{NETWORK_FIX}; if a pinned file is gone from the channel, add --solve"
            if "mismatch" in error.message.lower():
                fix = "the file is not the one that was locked: try again, and tell the mirror's owner if it recurs"
            raise space.shortage_in(error.message) or HpcenvError(
                f"cannot install the conda packages: {process.tail(error.message)}", fix=fix
            ) from None
    # rattler notes where each package came from, password and all.
    if any(without_credentials(one.url or "") != (one.url or "") for one in packages):
        for record in prefix.glob("conda-meta/*.json"):
            record.write_text(without_credentials(record.read_text(encoding="utf-8")), encoding="utf-8")
    for name in failed_scripts:
        context.progress.warn(f"the post-link script of {name} failed, so that package may be incomplete")
    return [_completed(package, context) for package in packages]


def _persisting(request: dict[str, Any], context: InstallContext, watch: Callable[[dict[str, Any]], None]) -> list[str]:
    """rattler asks again when a server refuses, but not when a download breaks off."""
    for _ in range(3):
        try:
            return list(ask_rattler("install", request, context, watch))
        except WorkerError as error:
            if "error decoding response body" not in error.message:
                raise
            context.progress.note("a download broke off, so trying again")
    return list(ask_rattler("install", request, context, watch))


def _with_hashes(packages: Sequence[Artifact], context: InstallContext) -> list[Artifact]:
    """A lock must have MD5 sums, and the cache is trusted only by SHA-256, so a file that lacks one is fetched."""
    lacking = [package for package in packages if not (package.md5 and package.sha256)]
    found = {}
    for package, file in zip(lacking, downloads.fetch_all(lacking, context) if lacking else [], strict=True):
        md5 = package.md5 or digest(file, "md5")
        found[package.name] = package.model_copy(update={"sha256": file.parent.name, "md5": md5})
    return [found.get(package.name, package) for package in packages]


def _completed(package: Artifact, context: InstallContext) -> Artifact:
    if package.build_number is not None:
        return package
    about = json.loads((package_cache.conda_folder(package, context) / "info/index.json").read_bytes())
    noarch = about.get("noarch") if about.get("noarch") in ("python", "generic") else None
    found = {"build_number": about.get("build_number", 0), "noarch": noarch}
    return package.model_copy(update=found | {"depends": package.depends or tuple(about.get("depends", ()))})
