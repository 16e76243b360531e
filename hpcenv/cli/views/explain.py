"""An explanation, for people."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.text import Text

if TYPE_CHECKING:
    from hpcenv.spec.finding import Explanation, Finding


def explanation(found: Explanation) -> Iterator[str | Text]:
    if found.state:
        job = f"job {found.job_id}" if found.job_id else "the job"
        node = f" on {found.node}" if found.node else ""
        status = f", exit status {found.exit_code}" if found.exit_code else ""
        yield Text(f"{job}: {found.state}{node}{status}", style="bold")
    for index, one in enumerate(found.findings):
        if index or found.state:
            yield ""
        yield from finding(one, label="also" if index else "cause")
    if not found.findings:
        yield f"No known failure{_among(found.logs)}."
    if found.notes:
        yield ""
        yield from (Text(f"note: {note}", style="dim") for note in found.notes)
    if found.bundle:
        yield ""
        yield f"Wrote {found.bundle}. Read it before you send it."


def finding(one: Finding, *, label: str = "cause") -> Iterator[str | Text]:
    yield Text.assemble((f"{label:>8}: ", "bold red"), one.cause)
    if one.evidence != one.cause:
        yield Text.assemble(("evidence: ", "bold"), one.evidence)
    if one.where:
        yield Text(f"    from: {one.where}", style="dim")
    yield Text.assemble(("     fix: ", "bold"), one.fix)


def _among(logs: tuple[str, ...]) -> str:
    if len(logs) > 2:
        return f" in {len(logs)} logs"
    return f" in {' or '.join(logs)}" if logs else ""
