"""`bench list`, `compare`, `report`, `export` and `import`."""

import contextlib
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from hpcenv import folders
from hpcenv.bench import comparison, pools
from hpcenv.bench.history import load_history
from hpcenv.bench.selectors import select
from hpcenv.errors import HpcenvError, InputError, suggest
from hpcenv.progress import Progress
from hpcenv.redact import Redactor
from hpcenv.spec.bench import BenchListing, BenchPage, BenchResult, Comparison, Pool, Pooled
from hpcenv.store import benchmarks, files
from hpcenv.workspace import SiteChoice, Workspace


def list_benchmarks(
    *selectors: str, last: int | None = None, site: SiteChoice = None, progress: Progress | None = None
) -> BenchListing:
    """The results that match every selector, oldest first. A selector is a name, an id, or `key=value,...`."""
    found = select(load_history(Workspace(site, progress)).results, *selectors)
    return BenchListing(results=tuple(found if last is None else found[max(len(found) - last, 0) :]))


def benchmarks_as_csv(listing: BenchListing) -> str:
    return pools.as_csv(listing.results)


def some(pool: Pool, *selectors: str) -> list[BenchResult]:
    if found := select(pool.results, *selectors):
        return found
    if not pool.results:
        raise InputError("there are no benchmark results yet", fix="make some with `hpcenv bench run NAME`")
    names = {one.environment for one in pool.results}
    fix = suggest(selectors[0], names - set(selectors), otherwise="`hpcenv bench list` shows what there is")
    raise InputError(f"no result matches {' '.join(selectors)}", fix=fix)


def compare_benchmarks(
    baseline: str | None = None,
    candidate: str | None = None,
    *,
    tolerance: float = 0.1,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Comparison:
    """The candidate against the baseline, each a selector. With one or none, the last two runs of what it selects.

    There is a regression where the candidate is surely slower by more than `tolerance`, or no longer runs.
    """
    pool = load_history(Workspace(site, progress))
    if not 0 <= tolerance < 1:
        raise InputError("the tolerance is a share, below 100%", fix="leave it out for 10%")
    if baseline is None or candidate is None:
        chosen = [*filter(None, [baseline or candidate])]
        baseline, candidate = (",".join([*chosen, one]) for one in _last_two(_own_first(some(pool, *chosen))))
    before, after = _own_first(some(pool, baseline)), _own_first(some(pool, candidate))
    if {one.id for one in before} & {one.id for one in after}:
        raise InputError(f"{baseline} and {candidate} share results", fix="tell them apart, as in NAME,run=RUN")
    return comparison.compare((baseline, candidate), before, after, pool.stacks, tolerance)


def _own_first(results: list[BenchResult]) -> list[BenchResult]:
    """Other people's environments have the same names."""
    return [one for one in results if not one.imported] or results


def _last_two(results: Sequence[BenchResult]) -> list[str]:
    runs = comparison.grouped(reversed(results), lambda one: one.run)
    names = [*dict.fromkeys(one.environment for one in reversed(next(iter(runs.values()))))]
    if len(names) == 2:
        return [f"{name},{results[-1].run}" for name in names]
    if len(runs) < 2 or len(names) > 2:
        raise InputError("it is not clear what to compare", fix="name both: `hpcenv bench compare BASELINE CANDIDATE`")
    return [*runs][1::-1]


def report_benchmarks(
    output: str | Path = "benchmarks.html", *selectors: str, site: SiteChoice = None, progress: Progress | None = None
) -> BenchPage:
    """Draw the results on one page that needs no network, with each environment's latest verdict."""
    from hpcenv.bench.page import page

    workspace, path = Workspace(site, progress), files.writable(folders.expand(output), replaces=b"hpcenv benchmarks")
    results, reports, now = some(load_history(workspace), *selectors), [], datetime.now().astimezone()
    for name in workspace.builds.names():
        with contextlib.suppress(HpcenvError):
            reports += [*filter(None, [workspace.reports.latest(name, among=[workspace.builds.current(name).id])])]
    files.write_atomically(path, page(results, reports, now))
    return BenchPage(file=path, results=len(results), created=now)


def export_benchmarks(
    output: str | Path,
    *selectors: str,
    identify: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Pooled:
    """Add results to a file or a folder, keeping those that it has. Names of users and hosts stay only if asked."""
    workspace, path = Workspace(site, progress), folders.expand(output)
    pool = load_history(workspace)
    pool = benchmarks.part_of(pool, some(pool, *selectors))
    if not identify:
        pool = pools.anonymous(pool, benchmarks.salt(workspace.layout), Redactor.of_this_user())
    file: Path | None
    if path.is_dir() or str(output).endswith("/"):
        new = _lacking(pool, benchmarks.read_folder(path, workspace.progress))
        file = benchmarks.write_into(path, new) if new.results else None
    else:
        file = files.writable(path, replaces=b'"benchmarks"')
        with files.taking_turns(file):
            there = benchmarks.read(file) if file.exists() and file.stat().st_size else Pool(results=())
            new = _lacking(pool, there)
            files.write_atomically(file, benchmarks.merged([there, new]).model_dump_json() + "\n")
    if file and not file.stat().st_mode & 0o044:
        workspace.progress.warn(f"nobody else can read {file}: to share it there, run `chmod g+r` on it")
    return Pooled(file=file, added=len(new.results), known=len(pool.results) - len(new.results))


def _lacking(pool: Pool, there: Pool) -> Pool:
    """Those that are not there, or are there only without their names."""
    hidden = {one.id: one.anonymous for one in there.results}
    return benchmarks.part_of(pool, (one for one in pool.results if hidden.get(one.id, 2) > one.anonymous))


def import_benchmarks(*sources: str | Path, site: SiteChoice = None, progress: Progress | None = None) -> Pooled:
    """Add the results in exported files, or in folders of them, that are not here yet."""
    workspace = Workspace(site, progress)
    pool = benchmarks.merged(_read(folders.expand(source), workspace.progress) for source in sources)
    known = {one.id for one in load_history(workspace).results}
    theirs = (one.model_copy(update={"imported": True}) for one in pool.results if one.id not in known)
    new = benchmarks.part_of(pool, theirs)
    file = benchmarks.write_into(workspace.layout.benchmarks, new) if new.results else None
    return Pooled(file=file, added=len(new.results), known=len(pool.results) - len(new.results))


def _read(path: Path, progress: Progress) -> Pool:
    try:
        pool = benchmarks.read_folder(path, progress) if path.is_dir() else benchmarks.read(path)
    except HpcenvError as error:
        raise InputError(error.message, fix=error.fix) from None
    if not pool.results:
        raise InputError(f"{path} holds no results", fix="give what `hpcenv bench export` wrote")
    return pool
