"""Verdicts on environments and nodes, for people."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from hpcenv.cli.views.text import Lines, table

if TYPE_CHECKING:
    from hpcenv.spec.gpu import GpuInventory
    from hpcenv.spec.report import Check, Report
    from hpcenv.spec.results import Fit, SiteSummary, Verification
    from hpcenv.spec.target import Target

_STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "skip": "dim"}


def verdict(report: Report) -> str:
    if not report.ok:
        return "FAILED"
    if report.metrics.accuracy is None:
        return "nothing failed, but nothing was trained"
    return f"passed, on the {'GPU' if report.gpus_used else 'CPU'}"


def _checks(checks: Sequence[Check], *, fix_for: Sequence[str]) -> Lines:
    width = max(len(check.id) for check in checks)
    below = "\n" + " " * (width + 10)
    for check in checks:
        line = Text.assemble("  ", (check.status, _STYLES[check.status]), f"  {check.id:{width}}  ")
        line.append(check.detail.replace("\n", below), style="dim" if check.status == "skip" else "")
        yield line.append(f"{below}fix: {check.fix}") if check.status in fix_for else line


def _cause(cause: str, fix: str | None) -> Lines:
    yield Text.assemble(("cause: ", "bold red"), cause.replace("\n", "\n       "))
    yield Text.assemble(("  fix: ", "bold"), fix or "")


def verification(found: Verification) -> Lines:
    if found.nodes:
        yield from _nodes(found)
        return
    for report in found.reports:
        where = (f" on {report.node}" if report.node else "") + (f", job {report.job_id}" if report.job_id else "")
        style = _STYLES["pass" if report.ok else "fail"]
        yield Text.assemble((f"{report.name}{where}: ", "bold"), (verdict(report), style))
        yield from _checks(report.checks, fix_for=["warn"])
        yield ""
    for finding in found.findings:
        yield from _cause(finding.cause, finding.fix)
    yield f"Script and logs: {found.folder}"


def _nodes(found: Verification) -> Lines:
    rows = (
        (
            one.node,
            one.kind,
            one.status,
            one.driver_version,
            None if one.train_seconds is None else f"{one.train_seconds:.1f} s",
            ", ".join(one.marks) or None,
            " ".join(one.detail.split())[:100],
        )
        for one in found.nodes
    )
    yield from table(rows, ("NODE", "KIND", "RESULT", "DRIVER", "TRAINING", "MARKS", ""))
    if found.exclude:
        yield f"To keep off the sick and slow nodes, give sbatch --exclude={','.join(found.exclude)}"
    if failed := next((report for report in found.reports if not report.ok), None):
        yield f"For a failed node's cause and fix: hpcenv explain {failed.job_id} (that is {failed.node}'s job)"
    if not found.reports:
        yield "No job ran, so nothing was verified."


def fit(found: Fit) -> Lines:
    for report in found.reports:
        doubts = any(check.status == "warn" for check in report.checks)
        result = ("DOES NOT FIT", "fail") if not report.ok else ("may fit", "warn") if doubts else ("fits", "pass")
        where = report.target.name if report.target else ""
        yield Text.assemble((f"{report.name} on {where}: ", "bold"), (result[0], _STYLES[result[1]]))
        yield from _checks(report.checks, fix_for=["warn", "fail"])
        yield ""
    if found.advice:
        yield f"To get only nodes that it fits, {found.advice}"


def _target_row(target: Target) -> tuple[object, ...]:
    gpu = target.gpu or ("unknown" if target.has_gpu else None)
    offers = target.containers
    containers = offers and ", ".join(
        [
            (offers.runtime or "no runtime on PATH").replace(" version", ""),
            *(["user namespaces"] if offers.user_namespaces else []),
            *(["FUSE"] if offers.fuse else []),
        ]
    )
    return (
        target.name,
        len(target.nodes) or None,
        gpu if target.vendor in (None, "NVIDIA") else f"{target.vendor}: unsupported",
        target.compute_cap,
        target.driver,
        target.architecture,
        target.glibc,
        f"{target.observed.astimezone():%Y-%m-%d}" if target.observed else None,
        containers,
    )


def site(found: SiteSummary) -> Lines:
    yield f"profile {found.name}: {found.file}" if found.file else "No profile; `hpcenv site init` writes one."
    heading = ("TARGET", "NODES", "GPU", "CAPABILITY", "DRIVER", "CPU", "GLIBC", "SEEN", "CONTAINERS")
    yield from table(map(_target_row, found.targets), heading)
    problems = [(target.name, target.problem) for target in found.targets if target.problem]
    problems += [(probe.kind, f"not probed: {probe.problem}") for probe in found.probes if not probe.node]
    for where, problem in problems:
        yield Text.assemble(("problem: ", "bold red"), f"{where}: {problem}")
    if not found.probes and any(target.nodes and not target.observed for target in found.targets):
        yield "`hpcenv site probe` fills in what is missing."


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
        yield from table(rows, ("GPU", "NAME", "MEMORY", "CAPABILITY", "MIG"))
    for problem in found.problems:
        yield Text.assemble(("problem: ", "bold red"), problem)
    if found.failure:
        if found.failure.cause not in found.problems:
            yield f"  cause: {found.failure.cause}"
        yield f"    fix: {found.failure.fix}"
