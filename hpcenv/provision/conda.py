"""Solve and install conda packages, with no conda executable."""

import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpcenv import process
from hpcenv.errors import HpcenvError, InputError
from hpcenv.provision import space
from hpcenv.provision.workshop import WorkerError, Workshop
from hpcenv.spec.packages import Aim, Artifact, Request

_WORKER = "hpcenv.provision.rattler_worker"
_NETWORK_FIX = "check the channel's name and the network; behind a firewall, set mirrors.conda in the site profile"


def platform_of(architecture: str) -> str:
    return f"linux-{architecture.replace('x86_64', '64')}"


def architecture_of(conda_platform: str) -> str:
    return conda_platform.replace("linux-64", "x86_64").removeprefix("linux-")


def this_platform() -> str:
    return platform_of(platform.machine())


def channel_url(channel: str, workshop: Workshop) -> str:
    import rattler
    from rattler.exceptions import InvalidChannelError, InvalidUrlError

    mirror = workshop.mirrors.conda
    try:
        config = rattler.ChannelConfig(f"{mirror}/") if mirror else rattler.ChannelConfig()
        return rattler.Channel(channel, config).base_url.rstrip("/")
    except (InvalidChannelError, InvalidUrlError) as error:
        raise InputError(f"{channel!r} is not a conda channel: {error}", fix="give its name or its URL") from None


def solve(request: Request, aim: Aim, workshop: Workshop) -> list[Artifact]:
    named = [spec.rpartition("::") for spec in request.conda]
    channels = [*request.channels, *(channel for channel, _, _ in named if channel)]
    name_of = {channel_url(channel, workshop): channel for channel in channels}
    question = {
        "channels": list(name_of),
        "specs": [f"{channel_url(channel, workshop)}::{spec}" if channel else spec for channel, _, spec in named],
        **aim.model_dump(),
        "glibc": aim.glibc or platform.libc_ver()[1],
        "cache": workshop.cache / "repodata",
        "threads": workshop.threads,
    }
    try:
        with workshop.progress.task("solving conda packages"):
            answer = workshop.ask_worker(_WORKER, question)
    except WorkerError as error:
        raise _explain_solve(error) from None
    for fields in answer:
        fields["channel"] = name_of.get(fields["channel"].rstrip("/"), fields["channel"])
    return sorted((Artifact(**fields) for fields in answer), key=lambda package: package.name)


def _explain_solve(error: WorkerError) -> HpcenvError:
    said = "\n".join(line[:200] for line in error.message.strip().splitlines()[:25])
    if error.kind == "InvalidMatchSpecError":
        return InputError(f"a conda package is miswritten: {said}", fix="write it as `numpy` or `numpy=1.19`")
    if error.kind == "SolverError":
        return InputError(
            f"the conda packages cannot be installed together:\n{said}",
            fix="check the spelling and versions of the packages above; one that is only on PyPI goes under pip:",
        )
    return space.shortage_in(said) or HpcenvError(f"cannot read the conda channel: {said}", fix=_NETWORK_FIX)


def locate(pins: Sequence[Artifact], workshop: Workshop) -> list[Artifact]:
    """Pinned packages, with the URLs that they have at this site."""
    urls = {channel: channel_url(channel, workshop) for channel in {pin.channel or "" for pin in pins}}
    return [pin.model_copy(update={"url": f"{urls[pin.channel or '']}/{pin.subdir}/{pin.file}"}) for pin in pins]


def install(packages: Sequence[Artifact], prefix: Path, aim: Aim, workshop: Workshop) -> None:
    """Download what the cache lacks, check its hash, and link everything into `prefix`."""
    request = {
        "packages": [package.model_dump() for package in packages],
        "prefix": prefix,
        "platform": aim.platform,
        "run_scripts": aim.platform == this_platform(),
        "cache": workshop.cache / "conda",
        "threads": workshop.threads,
    }
    with workshop.progress.task(f"installing {len(packages)} conda packages") as task:

        def watch(state: dict[str, Any]) -> None:
            received = state.get("received")
            detail = f"{space.size_text(received)} downloaded" if received else ""
            task.update(done=state.get("linked", 0), total=len(packages), detail=detail)

        try:
            failed_scripts = workshop.ask_worker(_WORKER, request, watch=watch)
        except WorkerError as error:
            raise space.shortage_in(error.message) or HpcenvError(
                f"cannot install the conda packages: {process.tail(error.message)}",
                fix=f"{_NETWORK_FIX}; if a pinned file is gone from the channel, add --solve",
            ) from None
    for name in failed_scripts:
        workshop.progress.warn(f"the post-link script of {name} failed, so that package may be incomplete")
