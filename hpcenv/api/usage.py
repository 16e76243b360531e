"""The `usage` command."""

import contextlib
import math
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from hpcenv.diagnose import tasks as array_tasks
from hpcenv.diagnose.advice import Circumstances, advise
from hpcenv.errors import HpcenvError, InputError, ProcessError
from hpcenv.launch import accounting, history, measurements, nodes, plain_jobs, queues, samples, slurm
from hpcenv.launch.history import SlurmJob
from hpcenv.launch.lookup import find_job, last_job_id
from hpcenv.launch.measurements import Measurements
from hpcenv.launch.queues import StoredJob
from hpcenv.launch.status import read_jobs, status_of
from hpcenv.launch.stored_request import load_request
from hpcenv.progress import Progress
from hpcenv.provision.existing import as_gpu_build
from hpcenv.spec.frameworks import FRAMEWORKS
from hpcenv.spec.job import Array, Job, JobFolder, JobState
from hpcenv.spec.report import Explanation
from hpcenv.spec.resources import minutes
from hpcenv.spec.results import JobStatus
from hpcenv.spec.usage import Usage
from hpcenv.workspace import SiteChoice, Workspace

_LIMITS = {"out-of-memory": JobState.OUT_OF_MEMORY, "time-limit": JobState.TIMEOUT}


def usage(
    job_id: str | None = None,
    *,
    clusters: str | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Usage:
    """Measure what a job has used, and advise on its next request. The default is the last job.

    JOB_TASK means one task of an array or of a role. A figure that was not measured is None.
    """
    workspace = Workspace(site, progress)
    with slurm.choosing(clusters):
        job_id = last_job_id(workspace) if job_id is None else str(job_id).strip()
        if tasks := plain_jobs.find(job_id, workspace):
            status, cluster = plain_jobs.status_of(job_id, tasks), slurm.chosen_clusters()
            found = measurements.from_accounting(
                accounting.allocations(job_id, cluster), accounting.polling_seconds(cluster)
            )
            _add_states(found, array_tasks.of_plain_array(tasks))
            _add_plain_memory_kills(found, tasks, status)
            job = Circumstances(states=_states(status), site=workspace.site, is_one_task=False)
            return _advised(status, found, job, cluster)
        number, _, task = job_id.partition("_")
        stored_job = find_job(number, workspace)
        status = _task_status(stored_job, task, workspace) if task else status_of(stored_job, workspace)
        return _of_stored_job(stored_job, status, task, workspace)


def usage_after_wait(status: JobStatus, workspace: Workspace) -> Usage | None:
    """The job's own result matters more, so this does not fail."""
    with contextlib.suppress(HpcenvError, OSError):
        return _of_stored_job(find_job(str(status.job_id), workspace), status, "", workspace)
    return None


def resubmit_command(stored_job: StoredJob, explanation: Explanation, workspace: Workspace) -> str | None:
    """The command that runs a job again with more memory or time. None if that is not the fix, or cannot be had."""
    _, record = stored_job
    limits = [_LIMITS[finding.id] for finding in explanation.findings if finding.id in _LIMITS]
    if not (limits and record.job_id):
        return None
    task = (explanation.job_id or "").partition("_")[2] if record.array else ""
    try:
        load_request(stored_job)
        status = _task_status(stored_job, task, workspace) if task else status_of(stored_job, workspace)
        # A job may end as FAILED when Slurm kills only one of its steps or workers.
        flags = _of_stored_job(stored_job, status, task, workspace, also_ended_as=limits).suggested
    except (HpcenvError, OSError):
        return None
    if not any(flag.startswith(("--mem", "--time")) for flag in flags) or not (status.ended or record.array):
        return None
    words = ["hpcenv", "resubmit", str(status.job_id), *flags]
    if record.array and not task:
        words.append("--failed")
    if slurm.is_elsewhere(record):
        words.append(f"--clusters={record.cluster}")
    return shlex.join(words)


def _task_status(stored_job: StoredJob, task: str, workspace: Workspace) -> JobStatus:
    folder, record = stored_job
    if task not in record.task_names:
        raise InputError(f"job {record.job_id} has no task {task}", fix=f"run `hpcenv usage {record.job_id}`")
    status = status_of(stored_job, workspace).replace(job_id=f"{record.job_id}_{task}", tasks={})
    if not record.array:
        return status
    one_task = folder, record.replace(state=None, array=Array(spec=task))
    ((ending,),) = read_jobs([one_task], queues.ask_squeue([one_task]))
    return status.replace(state=ending.state, ended=ending.ended, node=ending.node)


def _states(status: JobStatus) -> list[str]:
    return list(Counter(status.tasks).elements()) or [status.state]


def _of_stored_job(
    stored_job: StoredJob, status: JobStatus, task: str, workspace: Workspace, also_ended_as: Sequence[str] = ()
) -> Usage:
    folder, record = stored_job
    cluster = record.cluster if slurm.is_elsewhere(record) else None
    has_roles = bool(record.tasks)
    states = [*_states(status), *also_ended_as]
    runs = [run for run in samples.read_runs(folder) if not task or run.task == task]
    allocations, polling = [], 0
    if measurements.needs_accounting(runs, has_roles=has_roles) and not (task and has_roles):
        allocations = _allocations(stored_job, str(status.job_id), cluster)
        polling = accounting.polling_seconds(cluster) if any(part.steps for part in allocations) else 0
    if runs:
        found = measurements.from_samples(
            runs, allocations, ended=status.ended, states=states, has_roles=has_roles, polling=polling
        )
    else:
        found = measurements.from_accounting(allocations, polling)
        if status.node:
            found.omit("it left no samples, as with a shell, a full disk, or an older hpcenv or template")
    if record.array and len(status.tasks) > 1:
        _add_states(found, array_tasks.of_stored_array(stored_job))
    elif record.array:
        found.tasks = [part.replace(state=status.state) for part in found.tasks]
    if record.kind == "serve" and len(found.tasks) == 1 and not found.tasks[0].memory_requested_mb:
        # Its one task has all the job's memory, but Slurm does not tell a step how much that is.
        for allocation in allocations or _allocations(stored_job, str(record.job_id), cluster):
            found.tasks = [found.tasks[0].replace(memory_requested_mb=allocation.requested_mb)]
    if JobState.OUT_OF_MEMORY in states:
        _add_memory_kills(found, folder)
    started = [state for state in _states(status) if state != JobState.PENDING]
    expected = len(record.tasks) if has_roles and not task else len(started)
    if found.tasks and (measured := len({part.task for part in found.tasks})) < expected and (runs or not has_roles):
        found.omit(f"only {measured} of {expected} tasks were measured")
        found.misses_tasks = True
    job = Job()
    with contextlib.suppress(HpcenvError):
        job = load_request(stored_job).job
    if found.time_limit is None and job.resources.time and math.isfinite(limit := minutes(job.resources.time)):
        found.time_limit = math.ceil(limit) * 60 if record.on_slurm else round(limit * 60)
    _note_reserved_gpu_memory(found, job)
    circumstances = Circumstances(
        states=states,
        site=workspace.site,
        request=job.resources,
        on_slurm=record.on_slurm,
        has_roles=has_roles,
        is_one_task=found.tasks_in_job == 1 and all(run.nodes == 1 for run in runs),
        signal_seconds=job.requeue.seconds if job.requeue else 0,
        cpu_build=_cpu_build(job) if found.gpus else None,
    )
    return _advised(status, found, circumstances, cluster, advises=record.kind in ("batch", "roles"))


def _add_states(found: Measurements, tasks: Sequence[array_tasks.ArrayTask]) -> None:
    states = {str(task.index): task.ending.state for task in tasks}
    found.tasks = [part.replace(state=states.get(part.task or "")) for part in found.tasks]


def _add_memory_kills(found: Measurements, folder: JobFolder) -> None:
    kills = {}
    for part in found.tasks:
        if part.state != JobState.COMPLETED and (kill := array_tasks.memory_kill_of(folder.of_task(part.task))):
            kills[part.task] = kill
    found.add_memory_kills(kills)


def _add_plain_memory_kills(found: Measurements, tasks: Sequence[SlurmJob], status: JobStatus) -> None:
    if JobState.OUT_OF_MEMORY not in _states(status):
        return
    kills = {}
    for task in tasks:
        if task.state != JobState.COMPLETED and (kill := array_tasks.memory_kill_in(task.logs(), task.raw_id)):
            kills[task.id.replace("+", "_").partition("_")[2] or None] = kill
    found.add_memory_kills(kills)


def _allocations(stored_job: StoredJob, job_id: str, cluster: str | None) -> list[accounting.Allocation]:
    """Ask Slurm only if the id still means this job."""
    folder, record = stored_job
    if record.on_slurm and slurm.can_reach(record) and slurm.is_installed():
        with contextlib.suppress(ProcessError):
            if history.is_same_job(folder, record, history.look_up(job_id, cluster)):
                return accounting.allocations(job_id, cluster)
    return []


def _note_reserved_gpu_memory(found: Measurements, job: Job) -> None:
    if not any((gpu.memory_peak_mb or 0) > 0.7 * (gpu.memory_total_mb or math.inf) for gpu in found.gpus):
        return
    for build in job.builds:
        for framework in build.frameworks:
            info = FRAMEWORKS[framework.name]
            if info.reserves_gpu_memory:
                found.omit(f"{info.title} takes most of a GPU's memory as it starts, however little it needs")


def _cpu_build(job: Job) -> str | None:
    builds = [as_gpu_build(build, wanted=True) for build in job.builds]
    if builds and all(build.framework and not build.gpu for build in builds):
        return str(builds[0].framework)
    return None


def _advised(
    status: JobStatus, found: Measurements, job: Circumstances, cluster: str | None, *, advises: bool = True
) -> Usage:
    if JobState.OUT_OF_MEMORY in job.states:
        found.misses_memory = True
    if not found.tasks:
        found.omit("it has not started" if status.state == JobState.PENDING else "nothing of it was measured")
    blank = Usage(job_id=str(status.job_id), name=status.name, state=status.state, ended=status.ended)
    result = found.summed_up(blank)
    if not advises:
        return result
    job = replace(job, has_all_gpus=not (found.misses_gpus or found.misses_tasks))
    if job.on_slurm and any(
        (task.memory_summed_mb or 0) > 1.1 * (task.memory_peak_mb or 0) + 20 for task in found.tasks
    ):
        job = replace(job, limits_summed_memory=accounting.limits_summed_memory(cluster))
    advised = advise(result, job)
    if job.on_slurm and advised.suggested and found.partition:
        with contextlib.suppress(ProcessError), slurm.choosing(cluster):
            seconds, memory_mb, cpus = nodes.partition_limits(found.partition)
            advised = advise(result, replace(job, most_seconds=seconds, most_memory_mb=memory_mb, most_cpus=cpus))
    return advised
