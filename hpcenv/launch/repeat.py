"""Turn a stored job into a new one: with other Slurm flags, or with some of its tasks."""

import itertools
import os

from hpcenv.errors import HpcenvError, InputError
from hpcenv.launch import JobContext, dependencies, lookup, queues
from hpcenv.launch.allocation import ROLE_OPTIONS
from hpcenv.launch.code import Commit
from hpcenv.launch.distributed import distributed_tasks
from hpcenv.launch.job_code import JobCode, watch_code
from hpcenv.launch.queues import StoredJob
from hpcenv.launch.snapshot import frozen_paths
from hpcenv.launch.status import Ending, read_jobs
from hpcenv.launch.stored_request import StoredRequest
from hpcenv.launch.submit import require_time_for_signal
from hpcenv.spec.job import Array, Job, JobFolder, JobState
from hpcenv.spec.resources import Resources

# These said when the first job could start.
_ONLY_ONCE = ("dependency", "kill-on-invalid-dep", "hold", "begin", "deadline")


def tasks_to_repeat(stored_job: StoredJob, task: str, context: JobContext, *, failed: bool) -> list[int] | None:
    """None for the whole job."""
    folder, record = stored_job
    if (failed or task) and not record.array:
        raise InputError(f"job {record.job_id} is not an array", fix=f"run `hpcenv resubmit {record.job_id}`")
    if task and task not in record.task_names:
        raise InputError(f"job {record.job_id} has no task {task}", fix="leave out the task, or add --failed")
    # The record of a job that has ended sums up its tasks.
    stored_job = folder, record.replace(state=None) if record.array else record
    answers = queues.ask_squeue([stored_job])
    if answers.failure and failed:
        message = f"Slurm does not answer about job {record.job_id}: {answers.failure}"
        raise HpcenvError(message, fix="try again when `squeue` works")
    endings = dict(zip(record.array.indices if record.array else [0], read_jobs([stored_job], answers)[0], strict=True))
    if failed:
        endings |= _later_endings(stored_job, context)
    if task:
        endings = {int(task): endings[int(task)]}
    unfinished = sum(not ending.ended for ending in endings.values())
    if not failed:
        for _, later in later_runs(stored_job, context)[-1:]:
            context.progress.note(f"job {record.job_id} has already been run again, as job {later.job_id}")
        if unfinished:
            context.progress.warn(f"job {record.job_id} has not ended, so both may write the same files")
        return [int(task)] if task else None
    indices = [index for index, ending in endings.items() if ending.ended and ending.state != JobState.COMPLETED]
    if not indices:
        fix = "wait for the tasks that have not ended" if unfinished else "leave out --failed to run them all again"
        raise InputError(f"no task of job {record.job_id} has failed", fix=fix)
    if unfinished:
        context.progress.note(f"leaving out {unfinished} tasks that have not ended")
    context.progress.note(f"running {len(indices)} of {len(endings)} tasks again: {_ranges(indices)[:200]}")
    return indices


def later_runs(stored_job: StoredJob, context: JobContext) -> list[StoredJob]:
    """The jobs that ran this one again, or ran those again, oldest first."""
    folder, _ = stored_job
    runs = []
    for name in folder.resubmitted.read_text().split() if folder.resubmitted.exists() else ():
        later = JobFolder(path=folder.path.parent / name)
        if record := context.jobs.read(later):
            runs += [(later, record), *later_runs((later, record), context)]
    return sorted(runs, key=lambda run: run[0].path.name)


def _later_endings(stored_job: StoredJob, context: JobContext) -> dict[int, Ending]:
    """How each task that has been run again did the last time."""
    runs = [(folder, record.replace(state=None)) for folder, record in later_runs(stored_job, context)]
    if not runs:
        return {}
    job_ids = ", ".join(str(record.job_id) for _, record in runs)
    context.progress.note(f"counting the tasks that have been run again, in job {job_ids}")
    endings: dict[int, Ending] = {}
    for (_, record), tasks in zip(runs, read_jobs(runs, queues.ask_squeue(runs)), strict=True):
        endings.update(zip(map(int, record.task_names), tasks, strict=True))
    return endings


def jobs_to_follow(request: StoredRequest, stored_job: StoredJob, context: JobContext) -> list[str]:
    """A job that never started still needs the jobs of its --after, or their newest runs."""
    folder, record = stored_job
    if not request.after or any(folder.path.glob("*node")):
        return []
    job_ids = []
    for job_id in request.after:
        number, separator, task = job_id.partition("_")
        runs = [run for earlier in lookup.with_id(number, context.jobs)[:1] for run in later_runs(earlier, context)]
        numbers = [str(later.job_id) for _, later in runs if not task or task in later.task_names]
        job_ids.append(f"{numbers[-1]}{separator}{task}" if numbers else job_id)
    try:
        waiting = dependencies.unfinished(job_ids, context, here=not record.on_slurm)
    except InputError as error:
        message = f"job {record.job_id} was to start after {' and '.join(request.after)}, but {error.message}"
        raise InputError(message, fix="resubmit that job first; or submit a new job, with no --after") from None
    if waiting:
        context.progress.note(f"it starts after job {' and '.join(job.job_id for job in waiting)}")
    return [job.job_id for job in waiting]


def _ranges(indices: list[int]) -> str:
    runs = [[index for _, index in run] for _, run in itertools.groupby(enumerate(indices), lambda at: at[1] - at[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def with_tasks(job: Job, indices: list[int] | None) -> Job:
    if indices is None or job.array is None:
        return job
    array = Array(spec=_ranges(indices) + (f"%{job.array.throttle}" if job.array.throttle else ""))
    # A task that finds its share of the work from these must find the same share.
    before = job.array.indices
    sizes = {"COUNT": len(before), "MIN": before[0], "MAX": before[-1]}
    variables = {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in sizes.items()} | job.variables
    directives = tuple(part | {"array": array.spec} for part in job.directives)
    return job.replace(array=array, variables=variables, directives=directives)


def with_flags(job: Job, flags: Resources, context: JobContext, *, here: bool) -> Job:
    if job.roles and (wrong := [f"--{name}" for name in flags.options() if name in ROLE_OPTIONS]):
        fix = "change the role's own tasks, cpus, memory or gpus in the job file, and submit that"
        raise InputError(f"{' and '.join(wrong)} cannot apply to a whole job with roles", fix=fix)
    earlier = job.resources.options() | (job.directives[0] if job.directives else {})
    if dropped := [f"--{name}" for name in _ONLY_ONCE if name in earlier and name not in flags.options()]:
        context.progress.note(f"leaving out {' and '.join(dropped)} this time")
    if not (here or job.directives):
        flags = flags.in_gpu_style(context.site.gpu_request) if context.site.gpu_request else flags

    def changed(resources: Resources) -> Resources:
        kept = {name: value for name, value in resources.options().items() if name not in _ONLY_ONCE}
        return flags.over(Resources.from_options(kept))

    resources = changed(job.resources)
    if job.directives:
        # Its `resources` have the directives that hpcenv can read, and overrule them.
        replaced = {*job.resources.options(), *_ONLY_ONCE}
        first = {name: value for name, value in job.directives[0].items() if name not in replaced}
        job = job.replace(directives=(first | resources.options(), *job.directives[1:]))
    if job.distributed and not here:
        job = job.replace(distributed=distributed_tasks(resources, job.steps[0].command))
    require_time_for_signal(resources, job.requeue)
    return job.replace(resources=resources, components=tuple(map(changed, job.components)))


def builds_again(job: Job, context: JobContext) -> Job:
    """Fail if one of the job's builds is gone, and say so if its name has moved on."""
    builds = context.builds
    for build in job.builds:
        if not build.witness.exists():
            raise HpcenvError(
                f"the job ran in the build {build.id}, which has been deleted",
                fix=f"make it again with `hpcenv rollback {build.name} --to {build.id}`, or submit a new job",
            )
        if builds.exists(build.name) and builds.pointer(build.name).build != build.id:
            context.progress.note(
                f"using the same build, {build.id}, although {build.name} has changed; `submit` takes the current one"
            )
    return job


def code_again(job: Job, stored_job: StoredJob, context: JobContext) -> JobCode:
    """A job with no snapshot runs the files as they are now."""
    folder, record = stored_job
    sums = folder.code_sums.read_bytes() if folder.code_sums.exists() else b""
    if job.snapshot:
        context.progress.note("using the same snapshot; to run the code as it is now, submit a new job")
        if gone := [
            os.path.relpath(path) for path in frozen_paths(folder) if path.suffix != ".py" and not path.exists()
        ]:
            context.progress.warn(
                f"the job can open the frozen {abridged(gone)}, but a listing or a test will not find what is gone\n"
                "fix: if it looks for its settings, as Hydra does, put the files back"
            )
        return JobCode(Commit(record.commit, record.has_edits) if record.commit else None, sums)
    code = watch_code(record.command, job.builds, context)
    if changed := sorted(set(sums.splitlines()) - set(code.sums.splitlines())):
        names = [os.path.relpath(os.fsdecode(line.partition(b"  ")[2])) for line in changed]
        context.progress.note(f"job {record.job_id} had no snapshot, so this one runs the changed {abridged(names)}")
    return code


def abridged(names: list[str]) -> str:
    return ", ".join(names[:8]) + (", ..." if names[8:] else "")
