"""The results of `verify`, `check` and `explain`, as text."""

from __future__ import annotations

from collections.abc import Sequence

from rich.text import Text

import hpcenv
from hpcenv.cli.views.output import Lines, optional, table

_STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "skip": "dim"}


def verdict(report: hpcenv.Report) -> str:
    if not report.ok:
        return "FAILED"
    if report.metrics.accuracy is None:
        return "nothing failed, but nothing was trained"
    return f"passed, on the {'GPU' if report.gpus_used else 'CPU'}"


def check_lines(checks: Sequence[hpcenv.Check], *, fix_for: Sequence[str]) -> Lines:
    width = max(len(check.id) for check in checks)
    new_line = "\n" + " " * (width + 10)
    for check in checks:
        line = Text.assemble("  ", (check.status, _STYLES[check.status]), f"  {check.id:{width}}  ")
        line.append(check.detail.replace("\n", new_line), style="dim" if check.status == "skip" else "")
        if check.status in fix_for:
            line.append(f"{new_line}fix: {check.fix}")
        yield line
    yield ""


def verification(result: hpcenv.Verification) -> Lines:
    if result.nodes:
        yield from _nodes(result)
        return
    for report in result.reports:
        where = optional(" on {}", report.node) + optional(", job {}", report.job_id)
        style = _STYLES["pass" if report.ok else "fail"]
        yield Text.assemble((f"{report.name}{where}: ", "bold"), (verdict(report), style))
        yield from check_lines(report.checks, fix_for=["warn"])
    for item in result.findings:
        yield Text.assemble(("cause: ", "bold red"), item.cause.replace("\n", "\n       "))
        yield Text.assemble(("  fix: ", "bold"), item.fix or "")
    yield f"Script and logs: {result.folder}"


def _nodes(result: hpcenv.Verification) -> Lines:
    rows = []
    for node in result.nodes:
        seconds = None if node.train_seconds is None else f"{node.train_seconds:.1f} s"
        speed = None if node.gflops is None else f"{node.gflops:,.0f}"
        notes = ", ".join(node.marks) or None
        detail = " ".join(node.detail.split())[:100]
        rows.append((node.node, node.kind, node.status, node.driver_version, speed, seconds, notes, detail))
    yield from table(rows, ("NODE", "KIND", "RESULT", "DRIVER", "GFLOPS", "TRAINING", "NOTES", "DETAIL"))
    if result.exclude:
        yield f"To avoid the failed and slow nodes, give sbatch --exclude={','.join(result.exclude)}"
    if failed := [report for report in result.reports if not report.ok]:
        yield f"To see why {failed[0].node} failed, run: hpcenv explain {failed[0].job_id}"
    if not result.reports:
        yield "No job ran, so nothing was verified."


def fit(result: hpcenv.Fit) -> Lines:
    for report in result.reports:
        if not report.ok:
            answer = Text("DOES NOT FIT", _STYLES["fail"])
        elif any(check.status == "warn" for check in report.checks):
            answer = Text("may fit", _STYLES["warn"])
        else:
            answer = Text("fits", _STYLES["pass"])
        where = report.target.name if report.target else ""
        yield Text.assemble((f"{report.name} on {where}: ", "bold"), answer)
        yield from check_lines(report.checks, fix_for=["warn", "fail"])
    if result.advice:
        yield f"To get only nodes that it fits, {result.advice}"


def script_fit(result: hpcenv.ScriptFit) -> Lines:
    (report,) = result.reports
    statuses = [check.status for check in report.checks]
    answer = Text("no fault found", _STYLES["pass"])
    if not report.ok:
        answer = Text("WILL FAIL", _STYLES["fail"])
    elif "warn" in statuses:
        answer = Text("may run, but read the warnings", _STYLES["warn"])
    yield Text.assemble((f"{report.name}: ", "bold"), answer, "; some of it was not checked" * ("skip" in statuses))
    labelled = []
    for check in report.checks:
        place = f"line {check.line}" if check.line else ""
        labelled.append(check.replace(id=f"{place:8} {check.id.partition(':')[0]}"))
    yield from check_lines(labelled, fix_for=["warn", "fail"])


def explanation(result: hpcenv.Explanation) -> Lines:
    if result.state:
        job = f"job {result.job_id}" if result.job_id else "the job"
        details = optional(" on {}", result.node) + optional(", exit status {}", result.exit_code)
        yield Text(f"{job}: {result.state}{details}", style="bold")
    for index, item in enumerate(result.findings):
        if index or result.state:
            yield ""
        yield from finding(item, is_first=index == 0)
    if not result.findings:
        logs = f"{len(result.logs)} logs" if len(result.logs) > 2 else " or ".join(result.logs)
        yield f"{'The run finished. ' * result.finished}No known failure{optional(' in {}', logs)}."
    if result.notes:
        yield ""
        yield from (Text(f"note: {note}", style="dim") for note in result.notes)
    if result.bundle:
        yield f"\nWrote {result.bundle}. Read it before you send it."
    if result.resubmit:
        yield f"\nTo run it again with more:\n  {result.resubmit}"


def finding(item: hpcenv.Finding, *, is_first: bool) -> Lines:
    yield Text.assemble(("   cause: " if is_first else "    also: ", "bold red"), item.cause)
    if item.evidence != item.cause:
        yield Text.assemble(("evidence: ", "bold"), item.evidence)
    if item.where:
        yield Text(f"    from: {item.where}", style="dim")
    yield Text.assemble(("     fix: ", "bold"), item.fix)
