"""Collect the results of benchmark jobs, and load the stored ones."""

import contextlib
import time
from collections.abc import Sequence

from hpcenv.bench.comparison import slow_nodes
from hpcenv.bench.outcomes import read_results
from hpcenv.bench.plans import Plan
from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree
from hpcenv.launch.status import statuses
from hpcenv.launch.wait import wait_for_job
from hpcenv.spec.bench import BenchRun, Pool
from hpcenv.spec.job import JobFolder, JobRecord
from hpcenv.store import benchmarks, files
from hpcenv.workspace import Workspace


def load_history(workspace: Workspace) -> Pool:
    """Load every result, including those of jobs that have ended since the last call."""
    _collect_ended(workspace)
    return benchmarks.read_folder(workspace.layout.benchmarks, workspace.progress)


def wait_for_results(run: str, job_ids: Sequence[str], expected: int, workspace: Workspace) -> BenchRun:
    try:
        for job_id in job_ids:
            wait_for_job(job_id, workspace)
        while _collect_ended(workspace, quiet=True).intersection(job_ids):
            time.sleep(1)
    except KeyboardInterrupt:
        workspace.progress.note("to get the results when the jobs have ended, run `hpcenv bench list`")
        raise
    results = tuple(result for result in load_history(workspace).results if result.run == run)
    if len(results) < expected:
        workspace.progress.warn(f"{expected - len(results)} of {expected} runs were cancelled or never started")
    for node, share in slow_nodes(results).items():
        workspace.progress.warn(f"{node} is slow: it has {share:.0%} of the speed of similar nodes")
    states = {result.status for result in results}
    ok = len(results) == expected and "ok" in states and "failed" not in states
    return BenchRun(ok=ok, run=run, job_ids=tuple(job_ids), results=results)


def _collect_ended(workspace: Workspace, *, quiet: bool = False) -> set[str | None]:
    """Store the results of jobs that have ended. Return the ids of those whose files have not all arrived."""
    jobs = []
    # A job's copy of the programs is deleted once there is nothing more to collect.
    for programs in workspace.layout.jobs.glob("*-bench-*/programs"):
        with contextlib.suppress(HpcenvError):
            record = files.load(programs.with_name("job.json"), JobRecord, fix="")
            if record.job_id:
                jobs.append((JobFolder(path=programs.parent), record))
    late = set()
    for (folder, record), status in zip(jobs, statuses(jobs, workspace.jobs, workspace.progress), strict=True):
        if status.ended and _collect(folder, workspace):
            late.add(record.job_id)
        if not quiet and (not status.ended or record.job_id in late):
            workspace.progress.note(f"job {record.job_id} is {status.state.lower()}; more results will come")
    return late


def _collect(folder: JobFolder, workspace: Workspace) -> bool:
    """Store the results of one job, and return whether some of its files may still arrive."""
    try:
        plan = files.load(folder.path / "plan.json", Plan, fix="")
        record = files.load(folder.path / "job.json", JobRecord, fix="")
        results, is_late = read_results(plan, folder, record)
    except (HpcenvError, ValueError, LookupError) as error:
        workspace.progress.warn(f"cannot read the results in {folder.path}: {error}")
        return False
    if results:
        benchmarks.write_into(workspace.layout.benchmarks, Pool(stacks=plan.stacks, results=tuple(results)))
    # Until the record has a state, it is only a guess that the job has ended.
    if record.state and not is_late:
        delete_tree(folder.path / "programs")
    return is_late
