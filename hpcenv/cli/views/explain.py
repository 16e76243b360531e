"""The causes of a failure, as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.text import Text

from hpcenv.cli.views.output import Lines, optional

if TYPE_CHECKING:
    from hpcenv.spec.finding import Explanation, Finding


def explanation(result: Explanation) -> Lines:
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
        yield f"No known failure{optional(' in {}', logs)}."
    if result.notes:
        yield ""
        yield from (Text(f"note: {note}", style="dim") for note in result.notes)
    if result.bundle:
        yield f"\nWrote {result.bundle}. Read it before you send it."


def finding(item: Finding, *, is_first: bool) -> Lines:
    yield Text.assemble(("   cause: " if is_first else "    also: ", "bold red"), item.cause)
    if item.evidence != item.cause:
        yield Text.assemble(("evidence: ", "bold"), item.evidence)
    if item.where:
        yield Text(f"    from: {item.where}", style="dim")
    yield Text.assemble(("     fix: ", "bold"), item.fix)
