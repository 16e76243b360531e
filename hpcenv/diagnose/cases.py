"""Gather what is known of one job: Slurm's record, hpcenv's, the logs' names, the builds and the reports."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hpcenv.errors import HpcenvError, InputError, ProcessError
from hpcenv.files import read_end
from hpcenv.launch import history, slurm
from hpcenv.launch.history import CLOCK_SLACK, SlurmJob
from hpcenv.launch.slurm import SlurmState
from hpcenv.launch.status import read_ending
from hpcenv.spec.build import Build
from hpcenv.spec.job import JobFolder, JobRecord, JobState
from hpcenv.spec.report import Report
from hpcenv.store import files
from hpcenv.store.jobs import Jobs
from hpcenv.store.layout import Layout

_MOST_TASKS = 20
_REPORT_DELAY = 30.0


@dataclass
class Case:
    job_id: str | None = None
    state: str | None = None
    exit_code: int | None = None
    node: str | None = None
    gpu: bool | None = None
    status_lines: list[str] = field(default_factory=list)
    """How the job, or each of its tasks, stands, in scontrol's words."""
    logs: list[Path] = field(default_factory=list)
    script: str | None = None
    builds: list[Build] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def of_job(job_id: str, layout: Layout) -> Case | None:
    """None if neither hpcenv nor Slurm knows the job."""
    own = Jobs(layout).find(job_id)
    try:
        known = history.look_up(job_id) if job_id[0].isdigit() and slurm.is_installed() else []
    except ProcessError as error:
        if own is None:
            raise HpcenvError(
                f"Slurm does not answer about job {job_id}: {error.message}",
                fix="try again when squeue works, or give the path of the job's log",
            ) from None
        known = []
    if own is not None:
        # Job ids start again when a cluster is reinstalled, and one home may serve several clusters.
        apart = known[0].submitted - _submitted(own[0]) if known else 0.0
        if apart < CLOCK_SLACK:
            return _of_own(*own, known if apart > -CLOCK_SLACK else [], layout)
    return _of_foreign(job_id, known, layout) if known else None


def of_folder(path: Path, layout: Layout) -> Case:
    folder = JobFolder(path=path.absolute())
    if not (path / "job.json").exists():
        raise InputError(f"{path} is a folder, and not that of an hpcenv job", fix="name one log in it, or a job id")
    try:
        record = files.load(path / "job.json", JobRecord, fix="name one of the logs beside it")
    except HpcenvError as error:
        raise InputError(error.message, fix=error.fix) from None
    known: list[SlurmJob] = []
    if record.job_id and record.on_slurm and slurm.is_installed():
        with contextlib.suppress(ProcessError):
            known = [
                job for job in history.look_up(record.job_id) if abs(job.submitted - _submitted(folder)) < CLOCK_SLACK
            ]
    return _of_own(folder, record, known, layout)


def _submitted(folder: JobFolder) -> float:
    return (folder.script if folder.script.exists() else folder.path).stat().st_mtime


def _of_own(folder: JobFolder, record: JobRecord, known: list[SlurmJob], layout: Layout) -> Case:
    script = read_end(folder.script)
    if known:
        case = _of_slurm(known)
        ending = read_ending(folder, SlurmState(JobState(str(case.state)), exit_code=case.exit_code))
        case.state = ending.state
    else:
        ending = read_ending(folder)
        state, status = record.state or ending.state, ending.exit_code
        line = f"JobState={state} Reason=None{'' if status is None else f' ExitCode={status}:0'}"
        case = Case(state=state, status_lines=[line])
    if re.search(r"(?m)^#SBATCH --(gres=.*gpu|gpus)", script):
        case.gpu = True
    case.job_id, case.script = record.job_id, script or None
    case.exit_code = ending.exit_code
    case.logs = list(dict.fromkeys([*sorted(folder.path.rglob("*.log")), *case.logs]))
    case.builds = _builds(record.builds, layout)
    case.reports = _reports(folder, record, layout)
    case.node = case.node or next((report.node for report in case.reports), None)
    return case


def _of_foreign(job_id: str, known: list[SlurmJob], layout: Layout) -> Case:
    case = _of_slurm(known)
    case.job_id, case.script = job_id, history.batch_script(job_id)
    # A script from `hpcenv render` names its builds.
    case.builds = _builds(re.findall(r"\(build ([^\s/]+)\)", case.script or ""), layout)
    if not case.logs and case.node:
        case.notes.append(f"no log of job {job_id} was found: give its path to `hpcenv explain`")
    return case


def _of_slurm(known: list[SlurmJob]) -> Case:
    troubled = [job for job in known if job.state != "COMPLETED"] or known
    troubled.sort(key=lambda job: job.state in ("PENDING", "RUNNING"))
    jobs, first = troubled[:_MOST_TASKS], troubled[0]
    case = Case(state=first.state, exit_code=first.exit_status, node=first.node)
    case.gpu = next((job.gpu for job in known if job.gpu is not False), False)
    case.logs = list(dict.fromkeys(path for job in jobs for path in job.logs()))
    for job in jobs:
        line = f"JobId={job.id} JobState={job.state} Reason={job.reason} ExitCode={job.exit_code}"
        folder = f" NoOutputFolder={job.unwritable}" if job.unwritable else ""
        case.status_lines.append(f"{line} TimeLimit={job.time_limit}{folder}")
    if len(troubled) > _MOST_TASKS:
        case.notes.append(f"{_MOST_TASKS} of {len(troubled)} tasks were read: name another as JOB_TASK")
    return case


def _builds(ids: Iterable[str], layout: Layout) -> list[Build]:
    """Those that have not been removed since."""
    found = []
    for id in dict.fromkeys(ids):
        with contextlib.suppress(HpcenvError):
            found.append(files.load(layout.record(id), Build, fix=""))
    return found


def _reports(folder: JobFolder, record: JobRecord, layout: Layout) -> list[Report]:
    """A report is made as its job's record is last written, which also ties it to a job that has no id."""
    ended = (folder.path / "job.json").stat().st_mtime

    def distance(report: Report) -> float:
        return abs(report.created.timestamp() - ended)

    def belongs(report: Report) -> bool:
        if record.job_id:
            return report.job_id == record.job_id
        return record.state is not None and distance(report) < _REPORT_DELAY

    found = []
    for build in dict.fromkeys(record.builds):
        candidates = []
        for path in (layout.reports / build.rpartition("-")[0]).glob("[!.]*.json"):
            with contextlib.suppress(HpcenvError):
                if (report := files.load(path, Report, fix="")).build == build and belongs(report):
                    candidates.append(report)
        found += sorted(candidates, key=distance)[:1]
    return found
