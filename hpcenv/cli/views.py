"""Results, on standard output, for people or as JSON."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from pydantic import BaseModel

    from hpcenv.spec.gpu import GpuInventory
    from hpcenv.spec.packages import Package
    from hpcenv.spec.report import Report
    from hpcenv.spec.results import Environment, Listing, Plan, RecipeListing, Removal, Verification

M = TypeVar("M", bound="BaseModel")
Lines = Iterator[str | Text]

_STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "skip": "dim"}
_CUDA_FROM = {"conda": "conda packages", "pip": "PyPI packages", "modules": "site modules", "image": "the image"}


def show(result: M, view: Callable[[M], Lines], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.model_dump(mode="json"), indent=2))
        return
    # Lines are never cut or folded, so that paths can be copied and searched for.
    console = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)
    for line in view(result):
        console.print(line)


def script(name: str, text: str, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"name": name, "script": text}, indent=2))
    else:
        sys.stdout.buffer.write(os.fsencode(text))
        sys.stdout.flush()


def _table(rows: Iterable[Sequence[object]], heading: Sequence[str] = ()) -> Lines:
    cells = [["-" if cell is None else str(cell) for cell in row] for row in ([heading, *rows] if heading else rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for index, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        yield Text(line, style="bold" if heading and index == 0 else "")


def _packages(packages: Sequence[Package]) -> Lines:
    yield from _table(((one.name, one.version, one.manager) for one in packages), ("PACKAGE", "VERSION", "FROM"))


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
        "path": f"{found.path}{'' if found.present else '  (gone: make it again)'}",
        "lock": found.lock,
    }
    yield from _table((f"  {key}", value) for key, value in rows.items() if value)


def made(found: Environment) -> Lines:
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
        yield f"Last verified on {last.created.astimezone():%Y-%m-%d %H:%M}, on {last.node}: {_verdict(last)}"
    else:
        yield "Not verified yet."
    if found.packages:
        yield ""
        yield from _packages(found.packages)


def plan(found: Plan) -> Lines:
    yield from _packages(found.packages)
    yield ""
    yield Text(f"{found.name} would be built in {found.path}", style="bold")
    rows = {
        "packages": f"{_count(found.packages)}, {'all pinned' if found.pinned else 'and what they need'}",
        "asked for": " ".join((*found.request.conda, *found.request.pip)),
        "channels": " ".join(found.request.channels),
        "CUDA": found.cuda and f"from {_CUDA_FROM[found.cuda]}",
        "modules": " ".join(found.modules),
    }
    yield from _table((f"  {key}", value) for key, value in rows.items() if value)


def listing(found: Listing) -> Lines:
    if not found.environments:
        yield "No environments yet. `hpcenv recipes` shows what can be made."
        return
    rows = (
        (
            one.name,
            one.kind,
            one.framework,
            one.cuda,
            f"{one.created.astimezone():%Y-%m-%d}",
            one.path if one.present else "(gone)",
        )
        for one in found.environments
    )
    yield from _table(rows, ("NAME", "KIND", "FRAMEWORK", "CUDA", "MADE", "PATH"))


def recipes(found: RecipeListing) -> Lines:
    rows = ((one.name, "create" if one.kind == "conda" else "pull-container", one.description) for one in found.recipes)
    yield from _table(rows, ("RECIPE", "COMMAND", "WHAT IT IS"))


def removal(found: Removal) -> Lines:
    yield f"removed {found.name}"
    for path in found.kept:
        yield f"kept {path}, which a job still uses; run `hpcenv remove {found.name}` again when it has ended"


def _verdict(report: Report) -> str:
    if not report.ok:
        return "FAILED"
    if report.metrics.accuracy is None:
        return "nothing failed, but nothing was trained"
    return f"passed, on the {'GPU' if report.gpus_used else 'CPU'}"


def verification(found: Verification) -> Lines:
    for report in found.reports:
        where = (f" on {report.node}" if report.node else "") + (f", job {report.job_id}" if report.job_id else "")
        yield Text.assemble(
            (f"{report.name}{where}: ", "bold"), (_verdict(report), _STYLES["pass" if report.ok else "fail"])
        )
        width = max(len(check.id) for check in report.checks)
        below = "\n" + " " * (width + 10)
        for check in report.checks:
            line = Text.assemble("  ", (check.status, _STYLES[check.status]), f"  {check.id:{width}}  ")
            line.append(check.detail.replace("\n", below), style="dim" if check.status == "skip" else "")
            if check.status == "warn":
                line.append(f"{below}fix: {check.fix}")
            yield line
        yield ""
    # One fault of the node shows in every report, and one fix may cure several checks.
    failures = [check for report in found.reports for check in report.checks if check.status == "fail"]
    for fix in dict.fromkeys(check.fix for check in failures):
        check = next(check for check in failures if check.fix == fix)
        subject = check.id.partition(":")[2]
        yield Text.assemble(("cause: ", "bold red"), f"{subject} {check.detail}".strip())
        yield Text.assemble(("  fix: ", "bold"), fix or "")
    yield f"Script and logs: {found.folder}"


def gpus(found: GpuInventory) -> Lines:
    if found.driver_version:
        yield f"driver {found.driver_version}" + (
            f", for CUDA up to {found.cuda_version}" if found.cuda_version else ""
        )
    if found.gpus:
        rows = (
            (
                gpu.index,
                gpu.name,
                None if gpu.memory_total_mib is None else f"{gpu.memory_total_mib} MiB",
                gpu.compute_cap,
                f"{gpu.mig_devices} slices" if gpu.mig_enabled or gpu.mig_devices else None,
            )
            for gpu in found.gpus
        )
        yield from _table(rows, ("GPU", "NAME", "MEMORY", "CAPABILITY", "MIG"))
    for problem in found.problems:
        yield Text.assemble(("problem: ", "bold red"), problem)
    if found.failure:
        if found.failure.cause not in found.problems:
            yield f"  cause: {found.failure.cause}"
        yield f"    fix: {found.failure.fix}"
