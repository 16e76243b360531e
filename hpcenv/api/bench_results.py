"""`bench list`, `compare`, `report`, `export` and `import`."""

import contextlib
from datetime import datetime
from pathlib import Path

from hpcenv import folders
from hpcenv.bench import comparison, sharing
from hpcenv.bench.history import load_history
from hpcenv.bench.selectors import last_two, prefer_own, require, select
from hpcenv.errors import HpcenvError, InputError
from hpcenv.progress import Progress
from hpcenv.spec.bench import BenchListing, BenchPage, Comparison, Pooled
from hpcenv.store import benchmarks, files
from hpcenv.workspace import SiteChoice, Workspace


def list_benchmarks(
    *selectors: str, last: int | None = None, site: SiteChoice = None, progress: Progress | None = None
) -> BenchListing:
    """List the results that match every selector, oldest first. A selector is a name, an id, or `key=value,...`."""
    results = select(load_history(Workspace(site, progress)).results, *selectors)
    start = 0 if last is None else max(len(results) - last, 0)
    return BenchListing(results=tuple(results[start:]))


def benchmarks_as_csv(listing: BenchListing) -> str:
    return sharing.as_csv(listing.results)


def compare_benchmarks(
    baseline: str | None = None,
    candidate: str | None = None,
    *,
    tolerance: float = 0.1,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Comparison:
    """Compare the results of two selectors. With one selector or none, compare the last two runs that match.

    There is a regression if the candidate is certainly slower by more than `tolerance`, or no longer runs.
    """
    if not 0 <= tolerance < 1:
        raise InputError("the tolerance must be from 0% to below 100%", fix="remove --tolerance to use 10%")
    pool = load_history(Workspace(site, progress))
    if baseline is None or candidate is None:
        baseline, candidate = last_two(pool.results, *filter(None, [baseline, candidate]))
    before, after = prefer_own(pool.results, baseline), prefer_own(pool.results, candidate)
    if {result.id for result in before} & {result.id for result in after}:
        raise InputError(f"some results match both {baseline} and {candidate}", fix="be more exact, as in NAME,run=RUN")
    return comparison.compare((baseline, candidate), before, after, pool.stacks, tolerance)


def report_benchmarks(
    output: str | Path = "benchmarks.html", *selectors: str, site: SiteChoice = None, progress: Progress | None = None
) -> BenchPage:
    """Draw the results on one page that needs no network, with each environment's latest `verify` report."""
    from hpcenv.bench.page import render_page

    workspace = Workspace(site, progress)
    path = files.writable(folders.expand(output), replaces=b"hpcenv benchmarks")
    results = require(load_history(workspace).results, *selectors)
    reports = []
    for name in workspace.builds.names():
        with contextlib.suppress(HpcenvError):
            reports.append(workspace.reports.latest(name, among=[workspace.builds.current(name).id]))
    now = datetime.now().astimezone()
    files.write_atomically(path, render_page(results, [report for report in reports if report], now))
    return BenchPage(file=path, results=len(results), created=now)


def export_benchmarks(
    output: str | Path,
    *selectors: str,
    identify: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Pooled:
    """Add results to a file or a folder, which keeps those that it has. `identify` keeps user and host names."""
    workspace = Workspace(site, progress)
    pool = load_history(workspace)
    pool = benchmarks.part_of(pool, require(pool.results, *selectors))
    if not identify:
        pool = sharing.anonymise(pool, benchmarks.salt(workspace.layout))
    return sharing.export(pool, output, workspace.progress)


def import_benchmarks(*sources: str | Path, site: SiteChoice = None, progress: Progress | None = None) -> Pooled:
    """Add the new results in exported files, or in folders of such files."""
    workspace = Workspace(site, progress)
    pool = benchmarks.merged(sharing.read_export(folders.expand(source), workspace.progress) for source in sources)
    known = {result.id for result in load_history(workspace).results}
    new = [result.replace(imported=True) for result in pool.results if result.id not in known]
    file = benchmarks.write_into(workspace.layout.benchmarks, benchmarks.part_of(pool, new)) if new else None
    return Pooled(file=file, added=len(new), known=len(pool.results) - len(new))
