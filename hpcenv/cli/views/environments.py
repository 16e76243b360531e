"""Environments and recipes, as text."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.filesize import decimal
from rich.text import Text

from hpcenv.cli.views.text import Lines, table
from hpcenv.cli.views.verify import verdict, verification

if TYPE_CHECKING:
    from hpcenv.spec.packages import Change, Package
    from hpcenv.spec.results import Cleaning, Environment, Listing, Plan, RecipeListing, Removal, Verdict, Written

_CUDA_FROM = {"conda": "conda packages", "pip": "PyPI packages", "modules": "modules", "image": "the image"}


def _packages(packages: Sequence[Package]) -> Lines:
    yield from table(((one.name, one.version, one.manager) for one in packages), ("PACKAGE", "VERSION", "FROM"))


def _count(packages: Sequence[Package]) -> str:
    conda = sum(package.manager == "conda" for package in packages)
    return f"{conda} from conda, {len(packages) - conda} from PyPI"


def _facts(found: Environment) -> Lines:
    rows = {
        "framework": found.framework,
        "CUDA": found.cuda and f"from {_CUDA_FROM[found.cuda]}",
        "modules": " ".join(found.modules),
        "packages": None if found.image else _count(found.packages),
        "image": found.image,
        "digest": found.digest,
        "path": f"{found.path}{'' if found.present else '  (gone: run `hpcenv repair`)'}",
        "shared": found.shared and f"from {found.shared}",
        "lock": found.lock,
    }
    yield from table((f"  {key}", value) for key, value in rows.items() if value)


def _changes(changes: Sequence[Change]) -> Lines:
    yield "Changes from the previous build:" if changes else "The packages are those of the previous build."
    for one in changes:
        sign, style = ("+", "green") if one.before is None else ("-", "red") if one.after is None else ("~", "yellow")
        versions = " -> ".join(filter(None, (one.before, one.after)))
        yield Text(f"  {sign} {one.name} {versions} ({one.manager})", style=style)


def made(found: Environment) -> Lines:
    if found.changes is not None:
        yield from _changes(found.changes)
    yield Text(f"{found.name} is ready", style="bold")
    yield from _facts(found)
    if found.verification:
        yield ""
        yield from verification(found.verification)
    elif found.framework:
        yield f"Next: hpcenv verify {found.name}{' --gres gpu:1' if found.gpu else ''}"
    else:
        yield f"Next: hpcenv run {found.name} -- COMMAND"


def environment(found: Environment) -> Lines:
    yield Text(f"{found.name}: made from {found.recipe} on {found.created.astimezone():%Y-%m-%d %H:%M}", style="bold")
    yield from _facts(found)
    if last := found.last_report:
        yield f"Last verified on {last.created.astimezone():%Y-%m-%d %H:%M}, on {last.node}: {verdict(last)}"
    else:
        yield "Not verified yet."
    if len(found.builds) > 1:
        states = ("current" if one.current else "on disk" if one.present else "lock only" for one in found.builds)
        rows = zip(found.builds, states, strict=True)
        yield ""
        yield from table(
            ((one.build, f"{one.created.astimezone():%Y-%m-%d %H:%M}", state) for one, state in rows),
            ("BUILD", "MADE", "STATE"),
        )
    if found.packages:
        yield ""
        yield from _packages(found.packages)


def plan(found: Plan) -> Lines:
    yield from _packages(found.packages)
    yield ""
    yield Text(f"{found.name} would be {'packed' if found.packed else 'built'} in {found.path}", style="bold")
    asked, indexes = (*found.request.conda, *found.request.pip), found.request.indexes
    rows = {
        "packages": f"{_count(found.packages)}, {'all pinned' if found.pinned else 'and what they need'}",
        "asked for": " ".join(asked) if found.pinned and len(asked) < len(found.packages) else None,
        "for": found.aim.platform + "".join(f", {limit}" for limit in found.aim.constraints),
        "channels": " ".join(found.request.channels) if found.request.conda else None,
        "indexes": " ".join(filter(None, (indexes.default, *indexes.extra, *indexes.find_links))),
        "PyPI as of": found.request.as_of,
        "CUDA": found.cuda and f"from {_CUDA_FROM[found.cuda]}",
        "modules": " ".join(found.modules),
    }
    yield from table((f"  {key}", value) for key, value in rows.items() if value)


def _last_verdict(last: Verdict | None) -> str:
    if last is None:
        return "never"
    result = "FAILED" if not last.ok else f"passed on {last.device}" if last.device else "not trained"
    return f"{result} {last.created.astimezone():%Y-%m-%d}" + (f" (stale: {last.stale})" if last.stale else "")


def listing(found: Listing) -> Lines:
    if not found.environments:
        yield "No environments yet. `hpcenv recipes` shows what can be made."
        return
    rows = (
        (
            one.name,
            "packed" if one.packed else one.kind,
            one.framework,
            one.cuda,
            f"{one.created.astimezone():%Y-%m-%d}",
            _last_verdict(one.verdict),
            one.path if one.present else "(gone)",
        )
        for one in found.environments
    )
    yield from table(rows, ("NAME", "KIND", "FRAMEWORK", "CUDA", "MADE", "VERIFIED", "PATH"))


def recipes(found: RecipeListing) -> Lines:
    rows = ((one.name, one.command, one.description) for one in found.recipes)
    yield from table(rows, ("RECIPE", "COMMAND", "WHAT IT IS"))
    yield "Any TensorFlow from 1.15 on can be created by its version, as in tf2.15_gpu or tf2.4.1_cpu."


def removal(found: Removal) -> Lines:
    yield f"removed {found.name}"
    for path in found.kept:
        yield f"kept {path}, which a job still uses; `hpcenv clean` frees it when that has ended"


def cleaning(found: Cleaning) -> Lines:
    verb, freed = ("would delete", "would free") if found.dry_run else ("deleted", "freed")
    yield from (f"{verb} {path}" for path in found.deleted)
    yield from (f"kept {path}, which a job uses or which is being made" for path in found.kept)
    if found.cached_packages:
        yield f"{verb} {found.cached_packages} packages from the cache"
    yield (
        f"{freed} {decimal(found.freed_bytes)} and {found.freed_inodes:,} inodes"
        if found.freed_inodes
        else "nothing to free"
    )


def lock(found: Written) -> Lines:
    yield f"wrote {found.file}"


def export(found: Written) -> Lines:
    yield f"wrote {found.file} ({decimal(found.size or 0)})"
    file = shlex.quote(found.file.name if found.file else "")
    yield f"Next, on the other cluster: hpcenv import {file} --sha256 {found.sha256}"


def module(found: Written) -> Lines:
    yield f"wrote {found.file}"
    yield f"Next: module use {shlex.quote(str(found.file and found.file.parent))} && module load {found.name}"


def kernel(found: Written) -> Lines:
    yield f"wrote {found.file}"
    yield f"Jupyter now offers {found.name} as a kernel."
