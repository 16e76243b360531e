"""The stored results of benchmarks."""

import contextlib
from pathlib import Path

from hpcenv.bench import outcomes
from hpcenv.bench.plans import Plan
from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree
from hpcenv.launch.status import statuses
from hpcenv.redact import Redactor
from hpcenv.spec.bench import Pool
from hpcenv.spec.job import JobFolder, JobRecord
from hpcenv.store import benchmarks, files
from hpcenv.workspace import Workspace


def load_history(workspace: Workspace) -> Pool:
    """Every result, with those of any job that has ended since they were last read."""
    collect(workspace)
    return benchmarks.read_folder(workspace.layout.benchmarks, workspace.progress)


def collect(workspace: Workspace, *, quiet: bool = False) -> set[str | None]:
    """Keep the results of jobs that have ended. Returns those of which a file is still awaited."""
    entries, late = [], set()
    # A job's copy of the programs goes once there is nothing more to collect.
    for path in workspace.layout.jobs.glob("*-bench-*/programs"):
        with contextlib.suppress(HpcenvError):
            if (record := _record(path.parent)).job_id:
                entries.append((JobFolder(path=path.parent), record))
    states = statuses(entries, workspace.jobs, workspace.progress)
    for (folder, record), status in zip(entries, states, strict=True):
        if status.ended and _collect(folder, workspace):
            late.add(record.job_id)
        if not quiet and (not status.ended or record.job_id in late):
            workspace.progress.note(f"job {record.job_id} is {status.state.lower()}, and has results still to come")
    return late


def _record(folder: Path) -> JobRecord:
    return files.load(folder / "job.json", JobRecord, fix="")


def _collect(folder: JobFolder, workspace: Workspace) -> bool:
    scrub = Redactor(names=(), homes=(), values=Redactor.of_this_user().values)
    try:
        plan, record = files.load(folder.path / "plan.json", Plan, fix=""), _record(folder.path)
        results, late = outcomes.of_job(plan, folder, record, scrub)
    except (HpcenvError, ValueError, LookupError) as error:
        workspace.progress.warn(f"the results in {folder.path} cannot be read: {error}")
        return False
    if results:
        benchmarks.write_into(workspace.layout.benchmarks, Pool(stacks=plan.stacks, results=tuple(results)))
    # Until the record has its state, that the job has ended is only a guess.
    if record.state and not late:
        delete_tree(folder.path / "programs")
    return late
