"""The results of `verify` and `check`, as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from hpcenv.cli.views.output import Lines, optional, table

if TYPE_CHECKING:
    from hpcenv.spec.report import Check, Report
    from hpcenv.spec.results import Fit, Verification

_STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "skip": "dim"}


def verdict(report: Report) -> str:
    if not report.ok:
        return "FAILED"
    if report.metrics.accuracy is None:
        return "nothing failed, but nothing was trained"
    return f"passed, on the {'GPU' if report.gpus_used else 'CPU'}"


def _checks(checks: Sequence[Check], *, fix_for: Sequence[str]) -> Lines:
    width = max(len(check.id) for check in checks)
    new_line = "\n" + " " * (width + 10)
    for check in checks:
        line = Text.assemble("  ", (check.status, _STYLES[check.status]), f"  {check.id:{width}}  ")
        line.append(check.detail.replace("\n", new_line), style="dim" if check.status == "skip" else "")
        if check.status in fix_for:
            line.append(f"{new_line}fix: {check.fix}")
        yield line
    yield ""


def verification(result: Verification) -> Lines:
    if result.nodes:
        yield from _nodes(result)
        return
    for report in result.reports:
        where = optional(" on {}", report.node) + optional(", job {}", report.job_id)
        style = _STYLES["pass" if report.ok else "fail"]
        yield Text.assemble((f"{report.name}{where}: ", "bold"), (verdict(report), style))
        yield from _checks(report.checks, fix_for=["warn"])
    for finding in result.findings:
        yield Text.assemble(("cause: ", "bold red"), finding.cause.replace("\n", "\n       "))
        yield Text.assemble(("  fix: ", "bold"), finding.fix or "")
    yield f"Script and logs: {result.folder}"


def _nodes(result: Verification) -> Lines:
    rows = []
    for node in result.nodes:
        seconds = None if node.train_seconds is None else f"{node.train_seconds:.1f} s"
        notes = ", ".join(node.marks) or None
        detail = " ".join(node.detail.split())[:100]
        rows.append((node.node, node.kind, node.status, node.driver_version, seconds, notes, detail))
    yield from table(rows, ("NODE", "KIND", "RESULT", "DRIVER", "TRAINING", "NOTES", "DETAIL"))
    if result.exclude:
        yield f"To avoid the failed and slow nodes, give sbatch --exclude={','.join(result.exclude)}"
    if failed := [report for report in result.reports if not report.ok]:
        yield f"To see why {failed[0].node} failed, run: hpcenv explain {failed[0].job_id}"
    if not result.reports:
        yield "No job ran, so nothing was verified."


def fit(result: Fit) -> Lines:
    for report in result.reports:
        if not report.ok:
            answer = Text("DOES NOT FIT", _STYLES["fail"])
        elif any(check.status == "warn" for check in report.checks):
            answer = Text("may fit", _STYLES["warn"])
        else:
            answer = Text("fits", _STYLES["pass"])
        where = report.target.name if report.target else ""
        yield Text.assemble((f"{report.name} on {where}: ", "bold"), answer)
        yield from _checks(report.checks, fix_for=["warn", "fail"])
    if result.advice:
        yield f"To get only nodes that it fits, {result.advice}"
