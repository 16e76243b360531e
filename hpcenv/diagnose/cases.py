"""Collect what is known about one job: Slurm's record, hpcenv's record, its log files, builds and reports."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hpcenv.diagnose.scanner import Log
from hpcenv.diagnose.tasks import ArrayTask, indices_of, of_plain_array, of_stored_array
from hpcenv.errors import HpcenvError, InputError, ProcessError
from hpcenv.files import read_end
from hpcenv.launch import history, lookup, plain_jobs, queues, slurm
from hpcenv.launch.history import CLOCK_SLACK, SlurmJob
from hpcenv.launch.logs import own_start
from hpcenv.launch.status import Ending, leading_task, read_ending, read_jobs
from hpcenv.spec.build import Build
from hpcenv.spec.job import JobFolder, JobRecord, JobState
from hpcenv.spec.report import Report, SubmitChecks
from hpcenv.store import files
from hpcenv.store.jobs import Jobs
from hpcenv.store.layout import Layout

_MAX_TASKS = 20
_REPORT_DELAY_SECONDS = 30.0


@dataclass
class TaskGroup:
    """The tasks of an array that ended in the same way."""

    indices: list[int]
    ending: Ending
    status_lines: list[str]
    log_files: set[Path]
    """With links resolved."""


@dataclass
class Case:
    job_id: str | None = None
    state: JobState | None = None
    exit_code: int | None = None
    node: str | None = None
    gpu: bool | None = None
    status_lines: list[str] = field(default_factory=list)
    """The state of the job, or of each of its tasks, as scontrol prints it."""
    log_files: list[Path] = field(default_factory=list)
    log_starts: dict[Path, int] = field(default_factory=dict)
    logs: list[Log] = field(default_factory=list)
    script: str | None = None
    builds: list[Build] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    before_queue: SubmitChecks = field(default_factory=SubmitChecks)
    start_folder: str | None = None
    submit_line: list[str] = field(default_factory=list)
    """These two are set for a job that hpcenv did not submit."""
    stored_job: queues.StoredJob | None = None
    groups: list[TaskGroup] = field(default_factory=list)
    """Set for an array whose tasks are not all in one state. The group that gives the job its state is first."""


def of_job(job_id: str, layout: Layout) -> Case | None:
    """Look up a job by its id. Return None if neither hpcenv nor Slurm knows it."""
    number, _, task = job_id.partition("_")
    stored_jobs = [job for job in Jobs(layout).newest_first() if job[1].job_id == number]
    if task:
        stored_jobs = [(folder.of_task(task), record) for folder, record in stored_jobs if task in record.task_names]
    cluster = _cluster_to_ask(job_id, [record for _, record in stored_jobs])
    if cluster and not slurm.chosen_clusters() and _has_newer_job_here(job_id, stored_jobs[0][0]):
        cluster = None
    slurm_jobs, failure = [], None
    try:
        if job_id[0].isdigit() and slurm.is_installed():
            slurm_jobs = history.look_up(job_id, cluster)
    except ProcessError as error:
        failure = error.message
    on_that_cluster = [job for job in stored_jobs if _cluster_of(job[1]) == cluster]
    for folder, record in on_that_cluster:
        # Ids start again when a cluster is reinstalled, so accounting may have an older job with this id.
        is_newer = all(job.submitted < _submit_time(folder) - CLOCK_SLACK for job in slurm_jobs)
        if is_newer or history.is_same_job(folder, record, slurm_jobs):
            return _of_stored_job(folder, record, slurm_jobs, layout)
    if stored_jobs and not slurm_jobs and not slurm.clusters_flag():
        return _of_stored_job(*stored_jobs[0], [], layout)
    if failure:
        fix = "try again when `squeue` works, or give the path of the job's log"
        raise HpcenvError(f"Slurm does not answer about job {job_id}: {failure}", fix=fix)
    if not slurm_jobs:
        return None
    case = _of_slurm_jobs(slurm_jobs)
    case.job_id = job_id
    case.state = JobState(plain_jobs.status_of(job_id, slurm_jobs).state)
    case.groups = _groups(of_plain_array(slurm_jobs), slurm_jobs, None)
    case.start_folder = slurm_jobs[0].folder
    case.submit_line = history.submit_line(slurm_jobs[0], cluster).split()
    case.script = history.batch_script(job_id, cluster)
    # A script from `hpcenv render` names its builds.
    case.builds = _load_builds(re.findall(r"\(build ([^\s/]+)\)", case.script or ""), layout)
    if not case.log_files and case.node:
        case.notes.append(f"cannot find the log of job {job_id}; give its path to `hpcenv explain`")
    return case


def _has_newer_job_here(job_id: str, folder: JobFolder) -> bool:
    with contextlib.suppress(ProcessError):
        return any(job.submitted > _submit_time(folder) for job in history.look_up(job_id))
    return False


def _cluster_of(record: JobRecord) -> str | None:
    return record.cluster if slurm.is_elsewhere(record) else None


def _cluster_to_ask(job_id: str, records: list[JobRecord]) -> str | None:
    """Choose the cluster whose job an id means. None is this machine's cluster."""
    chosen = slurm.chosen_clusters()
    if not job_id[0].isdigit():
        return None
    preferred = [record for record in records if chosen and lookup.is_on_chosen_cluster(record)]
    if not slurm.clusters_flag():
        preferred += filter(slurm.can_reach, records)
    if preferred:
        return _cluster_of(preferred[0])
    if chosen and not slurm.names_one_cluster(chosen):
        raise InputError(f"job {job_id} may be on any of the clusters {chosen}", fix="give one of them to --clusters")
    return chosen if chosen and chosen != slurm.configured_cluster() else None


def of_folder(path: Path, layout: Layout) -> Case:
    if not (path / "job.json").exists():
        raise InputError(f"{path} is a folder, but not that of an hpcenv job", fix="give a log in it, or a job id")
    try:
        record = files.load(path / "job.json", JobRecord, fix="give one of the logs in that folder")
    except HpcenvError as error:
        raise InputError(error.message, fix=error.fix) from None
    slurm_jobs = []
    if record.job_id and record.on_slurm and slurm.is_installed() and slurm.can_reach(record):
        with contextlib.suppress(ProcessError):
            slurm_jobs = history.look_up(record.job_id, _cluster_of(record))
    return _of_stored_job(JobFolder(path=path.absolute()), record, slurm_jobs, layout)


def _submit_time(folder: JobFolder) -> float:
    return (folder.script if folder.script.exists() else folder.path).stat().st_mtime


def _of_stored_job(folder: JobFolder, record: JobRecord, slurm_jobs: list[SlurmJob], layout: Layout) -> Case:
    case = _of_slurm_jobs(slurm_jobs) if history.is_same_job(folder, record, slurm_jobs) else Case()
    ending = _ending(folder, record)
    is_known_to_slurm = case.state is not None
    if not (is_known_to_slurm and ending.state == JobState.UNKNOWN and not ending.ended):
        case.state = ending.state
    if not is_known_to_slurm:
        is_lost = ending.is_lost or record.state == JobState.UNKNOWN
        case.status_lines = [_status_line(replace(ending, is_lost=is_lost), folder)]
    if case.state == JobState.CANCELLED and (failure := _failed_dependency(folder, record, layout)):
        job_id, state = failure
        case.status_lines = [f"{line} FailedDependency={job_id} WhichEndedAs={state}" for line in case.status_lines]
    elif not folder.task and case.state != JobState.COMPLETED:
        known = slurm_jobs if is_known_to_slurm else []
        case.groups = _groups(of_stored_array((folder, record)), known, folder)
    if slurm.is_elsewhere(record):
        case.notes.append(f"this is job {record.job_id} of the cluster {record.cluster}")
    case.job_id = f"{record.job_id}_{folder.task}" if folder.task else record.job_id
    case.exit_code, case.stored_job = ending.exit_code, (folder.of_task(None), record)
    case.script = read_end(folder.script)
    if re.search(r"(?m)^#SBATCH --(gres=.*gpu|gpus)", case.script):
        case.gpu = True
    if folder.users_script.exists():
        case.script = read_end(folder.users_script)
    if folder.checks.exists():
        with contextlib.suppress(HpcenvError):
            case.before_queue = files.load(folder.checks, SubmitChecks, fix="")
    logs = sorted(folder.path.glob(f"{folder.task}.*.log") if folder.task else folder.path.rglob("*.log"))
    # The logs of a user's own script are links to its output files.
    case.log_starts = {path.resolve(): own_start(path) for path in logs if path.is_symlink()}
    logs = [path.readlink() if path.is_symlink() else path for path in logs]
    case.log_files = list({path.resolve(): path for path in [*logs, *case.log_files]}.values())
    case.builds = _load_builds(record.builds, layout)
    case.reports = _load_reports(folder, record, layout)
    if case.reports and not case.node:
        case.node = case.reports[0].node
    return case


def _status_line(ending: Ending, folder: JobFolder | None) -> str:
    """Write an ending as scontrol would, for a job that Slurm has forgotten."""
    line = f"JobState={ending.state} Reason=None"
    if ending.exit_code is not None:
        line += f" ExitCode={ending.exit_code}:0"
    if ending.is_lost and folder:
        line += f" NoExitStatusIn={folder.path.parent}"
    return line


def _groups(tasks: Sequence[ArrayTask], slurm_jobs: Sequence[SlurmJob], folder: JobFolder | None) -> list[TaskGroup]:
    by_ending: dict[tuple[JobState, int | None], list[ArrayTask]] = defaultdict(list)
    for task in tasks:
        state = task.ending.state
        by_ending[state, task.ending.exit_code if state == JobState.FAILED else None].append(task)
    if len(by_ending) < 2:
        return []
    groups = []
    for members in by_ending.values():
        indices, ending = {task.index for task in members}, members[0].ending
        own_jobs = [job for job in slurm_jobs if indices.intersection(indices_of(job))]
        lines = [_slurm_line(job) for job in own_jobs[:_MAX_TASKS]] or [_status_line(ending, folder)]
        logs = [path for job in own_jobs[:_MAX_TASKS] for path in job.logs()]
        if folder:
            logs += [path for path in folder.path.glob("*.*.log") if _index_in(path) in indices]
        groups.append(TaskGroup(sorted(indices), ending, lines, {path.resolve() for path in logs}))
    leader = leading_task([group.ending for group in groups])
    return sorted(groups, key=lambda group: (group.ending is not leader, group.ending.state == JobState.COMPLETED))


def _index_in(log: Path) -> int | None:
    task = log.name.partition(".")[0]
    return int(task) if task.isdecimal() else None


def _failed_dependency(folder: JobFolder, record: JobRecord, layout: Layout) -> tuple[str, JobState] | None:
    """The id and state of the job whose failure kept a cancelled job from starting. In a chain, it is the first."""
    waiting, seen = [(folder.of_task(None), record)], set()
    for later_folder, later in waiting:
        if _has_started(later_folder, later) or later_folder.cancelled.exists():
            continue
        followed = set()
        for name in later.after:
            earlier_folder = JobFolder(path=folder.path.with_name(name))
            if earlier := Jobs(layout).read(earlier_folder):
                followed.add(earlier.job_id)
                if name not in seen:
                    seen.add(name)
                    waiting.append((earlier_folder, earlier))
        # The record lists neither a job of plain sbatch nor one task of an array.
        for job_id in _awaited_ids(later_folder):
            if job_id not in followed and (state := _state_of_failed(job_id, later)):
                return job_id, state
    failures = []
    for earlier_folder, earlier in reversed(waiting[1:]):
        ending = _ending(earlier_folder, earlier)
        if ending.ended and ending.state not in (JobState.COMPLETED, JobState.UNKNOWN):
            failures.append((str(earlier.job_id), ending.state))
    # A cancelled job may itself have waited for the one that failed.
    return min(failures, key=lambda failure: failure[1] == JobState.CANCELLED, default=None)


def _has_started(folder: JobFolder, record: JobRecord) -> bool:
    return bool(record.node) or folder.node.exists() or any(folder.path.glob("*.node"))


def _awaited_ids(folder: JobFolder) -> list[str]:
    with contextlib.suppress(OSError):
        if match := re.search(
            r"(?m)^#SBATCH --dependency=afterok:([\d_:]+)$", folder.script.read_text(errors="replace")
        ):
            return match[1].split(":")
    return []


def _state_of_failed(job_id: str, later: JobRecord) -> JobState | None:
    if later.on_slurm and slurm.is_installed() and slurm.can_reach(later):
        with contextlib.suppress(ProcessError):
            if tasks := history.look_up(job_id, _cluster_of(later)):
                status = plain_jobs.status_of(job_id, tasks)
                if status.ended and status.state != JobState.COMPLETED:
                    return JobState(status.state)
    return None


def _ending(folder: JobFolder, record: JobRecord) -> Ending:
    """Judge the job just as `hpcenv jobs` does."""
    whole = folder.of_task(None)
    if folder.task:
        record = record.replace(state=None)
    (tasks,) = read_jobs([(whole, record)], queues.ask_squeue([(whole, record)]))
    ending = tasks[record.task_names.index(folder.task)] if folder.task and record.array else leading_task(tasks)
    return (
        replace(ending, exit_code=read_ending(folder).exit_code)
        if ending.exit_code is None and ending.ended
        else ending
    )


def _of_slurm_jobs(tasks: list[SlurmJob]) -> Case:
    """Describe a job from its tasks. Those that failed come first, and those that completed are left out."""
    relevant = [task for task in tasks if task.state != JobState.COMPLETED] or tasks
    relevant.sort(key=lambda task: task.state in (JobState.PENDING, JobState.RUNNING))
    # If there are too many to read, each kind of ending still has a task among those that are.
    examples = {(task.state, task.exit_code): task.id for task in reversed(relevant)}
    relevant.sort(key=lambda task: task.id != examples[task.state, task.exit_code])
    gpu_answers = [task.gpu for task in tasks if task.gpu is not False]
    first = relevant[0]
    case = Case(state=first.state, exit_code=slurm.parse_exit_code(first.state, first.exit_code), node=first.node)
    case.gpu = gpu_answers[0] if gpu_answers else False
    for task in relevant[:_MAX_TASKS]:
        case.status_lines.append(_slurm_line(task))
        case.log_files += task.logs()
    if len(relevant) > _MAX_TASKS:
        case.notes.append(f"only {_MAX_TASKS} of {len(relevant)} tasks were read; to explain another, give JOB_TASK")
    return case


def _slurm_line(task: SlurmJob) -> str:
    line = f"JobId={task.id} JobState={task.state} Reason={task.reason} ExitCode={task.exit_code}"
    folder = f" NoOutputFolder={task.unwritable}" if task.unwritable else ""
    return f"{line} TimeLimit={task.time_limit}{folder}"


def _load_builds(ids: Iterable[str], layout: Layout) -> list[Build]:
    """Load the builds that have not been removed."""
    builds = []
    for id in dict.fromkeys(ids):
        with contextlib.suppress(HpcenvError):
            builds.append(files.load(layout.record(id), Build, fix=""))
    return builds


def _load_reports(folder: JobFolder, record: JobRecord, layout: Layout) -> list[Report]:
    """Find the job's report on each build. For a job with no id, it is the one made just as the job's record ended."""
    ended = (folder.path / "job.json").stat().st_mtime
    reports = []
    for build_id in dict.fromkeys(record.builds):
        by_delay = {}
        for path in (layout.reports / build_id.rpartition("-")[0]).glob("[!.]*.json"):
            with contextlib.suppress(HpcenvError):
                report = files.load(path, Report, fix="")
                delay = abs(report.created.timestamp() - ended)
                is_from_job = record.state is not None and delay < _REPORT_DELAY_SECONDS
                if record.job_id:
                    is_from_job = report.job_id == record.job_id
                if report.build == build_id and is_from_job:
                    by_delay[delay] = report
        if by_delay:
            reports.append(by_delay[min(by_delay)])
    return reports
