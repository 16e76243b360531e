"""Turn the signs that logs show into findings: root causes first, and without what follows from them."""

import re
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from hpcenv.diagnose import reader
from hpcenv.diagnose.catalogue import Failure, Rank, catalogue
from hpcenv.diagnose.scanner import Hit, Log, scan, scan_text
from hpcenv.spec.build import Build
from hpcenv.spec.finding import Finding

_RANKS: tuple[Rank, ...] = typing.get_args(Rank)
_PLACEHOLDER = re.compile(r"\{(\w+)(?:\|([^}]*))?\}")


def findings_in_text(text: str, build: Build | None = None) -> list[Finding]:
    """The known failures in a program's output, most likely first. `build` is what the program ran in."""
    return diagnose([scan_text(text)], [build] if build else [])


def findings_in_files(paths: Iterable[Path], build: Build | None = None) -> list[Finding]:
    """The same, for the logs of one job. A log that was never written is passed over."""
    logs = [scan(reader.chunks_of(path), str(path)) for path in paths if path.exists()]
    return diagnose(logs, [build] if build else [])


def diagnose(logs: Sequence[Log], builds: Sequence[Build], *, gpu: bool | None = None) -> list[Finding]:
    """`gpu` is whether the job asked for one, if that is known."""
    hits = _merged(logs)
    known = {row.id: row for row in catalogue().failure}
    rows = [known[id] for id in hits if id in known]
    if gpu is False or (gpu is None and _looks_like_a_cpu_node(hits)):
        rows = [row for row in rows if row.without_gpu != "harmless"]
    if gpu is False and (needy := [row for row in rows if row.without_gpu]):
        hits["no-gpu-requested"] = hits[needy[0].id]
        rows = [known["no-gpu-requested"], *(row for row in rows if row not in needy)]
    rows = [row for row in rows if not row.only_with or hits.keys() & row.only_with]
    explained = {id for row in rows for id in row.explains}
    rows = [row for row in rows if row.id not in explained]
    rows.sort(key=lambda row: _RANKS.index(row.rank))
    if any(row.rank not in ("warning", "last-resort") for row in rows):
        rows = [row for row in rows if row.rank != "last-resort"]
    else:
        # A job survives a warning, so whatever else ended it comes first. One such guess is enough.
        guesses = [row for row in known.values() if row.rank == "last-resort" and row in rows]
        rows = guesses[:1] + [row for row in rows if row.rank == "warning"]
    findings: dict[str, Finding] = {}
    for row in rows:
        findings.setdefault(hits[row.id].line, _finding(row, hits[row.id], builds))
    return list(findings.values())


def ran_on_the_cpu(logs: Sequence[Log]) -> bool:
    """Whether a framework said that it found no GPU, which `diagnose` takes to be harmless."""
    hits = _merged(logs)
    return _looks_like_a_cpu_node(hits) or any(
        row.without_gpu == "harmless" and row.id in hits for row in catalogue().failure
    )


def _merged(logs: Sequence[Log]) -> dict[str, Hit]:
    hits: dict[str, Hit] = {}
    for log in logs:
        for id, hit in log.hits.items():
            hits.setdefault(id, hit)
    return hits


def _looks_like_a_cpu_node(hits: Mapping[str, Hit]) -> bool:
    return "node-has-no-gpu" in hits or ("gpu-is-optional" in hits and "gpu-libraries-missing" not in hits)


def _finding(row: Failure, hit: Hit, builds: Sequence[Build]) -> Finding:
    def fill(text: str) -> str:
        return _PLACEHOLDER.sub(lambda place: hit.values.get(place[1]) or place[2] or "?", text)

    guilty = {canonicalize_name(fill(name)) for name in row.packages}
    cause = fill(row.cause)
    for build in builds:
        installed = [f"{one.name} {one.version}" for one in build.packages if canonicalize_name(one.name) in guilty]
        if installed:
            cause += f" ({build.name} has {', '.join(installed)})"
    return Finding(id=row.id, cause=cause, evidence=hit.line, fix=fill(row.fix), where=hit.where)
