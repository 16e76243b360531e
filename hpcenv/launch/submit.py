"""Check a user's job, fill its folder, and start it on Slurm or on this machine."""

import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from hpcenv import command_log
from hpcenv.errors import InputError
from hpcenv.launch import JobContext, dependencies, partitions, queues, sbatch, slurm, time_limits
from hpcenv.launch.allocation import summarize_roles
from hpcenv.launch.job import Submission, apply_profile
from hpcenv.launch.job_code import JobCode, watch_code
from hpcenv.launch.samples import install_sampler
from hpcenv.launch.snapshot import follow_jobs
from hpcenv.launch.status import Ending, summarize
from hpcenv.launch.stored_request import save_request
from hpcenv.launch.wait import check_can_start
from hpcenv.progress import Progress
from hpcenv.render.scripts import distributed_script, job_script
from hpcenv.spec.job import Job, JobFolder, JobKind, JobState, Requeue
from hpcenv.spec.resources import Resources, minutes
from hpcenv.spec.results import Submitted


def runs_here(context: JobContext, *, local: bool, dry_run: bool = False) -> bool:
    """Decide whether a job runs on this machine rather than on Slurm."""
    if local or dry_run or slurm.is_installed():
        return local
    context.progress.note("running on this machine, since there is no Slurm here")
    return True


def request_for(resources: Resources | None, job_name: str, context: JobContext, *, here: bool) -> Resources:
    """Complete the user's request with a job name and, on Slurm, with the site's defaults."""
    request = (resources or Resources()).over(Resources(job_name=job_name))
    if here:
        return request
    return context.site.apply(request)


def paths_to_stage(given: Sequence[str | Path]) -> tuple[Path, ...]:
    by_name: dict[str, Path] = {}
    for text in given:
        path = Path(os.path.abspath(os.path.expanduser(text)))
        if not path.exists():
            raise InputError(f"--stage {path}: there is no such file or folder", fix="check the path")
        if by_name.setdefault(path.name, path) != path:
            raise InputError(f"two paths to stage are both called {path.name}", fix="stage a folder that holds both")
    return tuple(by_name.values())


def log_name(given: str | Path | None, flag: str) -> str | None:
    if given is None:
        return None
    if not (str(given) and str(given).isprintable()):
        raise InputError(f"{flag} {str(given)!r} cannot be the name of a log", fix="give a file, such as logs/%j.out")
    return os.path.expanduser(given)


def submit_job(
    job: Job,
    kind: JobKind,
    context: JobContext,
    *,
    here: bool,
    attached: bool = False,
    after: Sequence[str] = (),
    dry_run: bool = False,
    prepare: Callable[[JobFolder], None] = lambda _: None,
    command: Sequence[str] = (),
    code: JobCode | None = None,
) -> Submitted:
    """Start a job and return at once. `prepare` puts files in its folder. A refused job leaves nothing behind.

    A job that the user asked for with a `command` can be submitted again, and its `code` is watched if not given.
    On this machine, an `attached` job ends if this process is killed. Any other job outlives this process.
    """
    job = apply_profile(job, context.site)
    job = job.replace(variables={"PYTHONUNBUFFERED": "1"} | job.variables)
    sbatch.check_no_reserved_options(job.resources)
    as_asked = job
    with slurm.choosing(job.resources.options().get("clusters")):
        if dry_run:
            earlier = [dependencies.Dependency(job_id, JobState.UNKNOWN, ended=False) for job_id in after]
        else:
            earlier = dependencies.unfinished(after, context, here=here)
        if earlier and not here:
            job = job.replace(resources=dependencies.with_dependencies(job.resources, earlier))
    earlier_folders = [dependency.folder.path for dependency in earlier if dependency.folder]
    if dry_run:
        shown = job.replace(folder=JobFolder(path=context.layout.jobs / "JOB"))
        script = job_script(shown) + (f"\n{distributed_script(shown)}" if job.distributed else "")
        name, roles = job.resources.job_name or "", summarize_roles(job)
        return Submitted(job_id=None, name=name, kind=kind, state=JobState.DRY_RUN, roles=roles, script=script)
    if job.array and "\\" in str(context.layout.jobs):
        raise InputError(f"Slurm cannot write an array's logs in {context.layout.jobs}", fix="remove the \\ from it")
    if job.components and not here:
        with slurm.choosing(job.resources.options().get("clusters")):
            job = partitions.place_components(job, context.progress)
    options = job.directives[0] if job.directives else job.resources.options()
    ignored = [f"--{name}" for name in options if name not in ("time", "job-name", "cpus-per-task", "array")]
    ignored += [flag for flag, name in (("--output", job.stdout), ("--error", job.stderr)) if name]
    if here and ignored and not job.roles:
        context.progress.warn(f"ignoring {' and '.join(ignored)}, because this job does not run on Slurm")
    submission = Submission(job, context, kind=kind)
    try:
        for build in job.builds:
            lock = context.builds.layout_of(build.name).lock(build.id)
            if lock.exists():
                shutil.copyfile(lock, submission.folder.path / f"{build.name}.conda-lock.yml")
        prepare(submission.folder)
        if kind in ("batch", "roles", "serve"):
            install_sampler(job, submission.folder, context.site)
        if command:
            save_request(as_asked, submission.folder, after=[one.job_id for one in earlier], site=context.site_file)
            _note_origin(submission, command, code or watch_code(command, job.builds, context))
        if job.snapshot and earlier_folders:
            follow_jobs(submission.folder, earlier_folders)
        if not here:
            _make_log_folders(job)
        if earlier_folders:
            submission.update(after=tuple(path.name for path in earlier_folders))
        if here:
            submission.start_here(attached=attached, after=earlier_folders)
            submission.update(job_id=f"local-{secrets.token_hex(3)}")
            state = JobState.PENDING
        else:
            with slurm.choosing(job.resources.options().get("clusters")):
                state = _queue(submission, context.progress)
    except BaseException as error:
        # The caller's output has closed, which is no reason to cancel a job.
        if isinstance(error, BrokenPipeError) and submission.record.accepted:
            raise
        submission.abandon()
        raise
    status = summarize(submission.folder, submission.record, [Ending(state)], context.jobs)
    return Submitted(**dict(status), roles=summarize_roles(job))


def _note_origin(submission: Submission, command: Sequence[str], code: JobCode) -> None:
    code.write(submission.folder)
    # `jobs` shows the command, so it must hold no password and be valid text.
    shown = tuple(os.fsencode(word).decode(errors="replace") for word in command_log.without_secrets(command))
    commit = {"commit": code.commit.id, "has_edits": code.commit.has_edits} if code.commit else {}
    submission.record = submission.record.replace(command=shown, has_snapshot=submission.job.snapshot, **commit)


def _make_log_folders(job: Job) -> None:
    """Without its log's folder, a job fails as it starts and leaves no message."""
    for name in filter(None, (job.stdout, job.stderr)):
        if "%" in os.path.dirname(name):
            continue
        folder = Path(job.resources.options().get("chdir") or "", name).parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder of {name}: {error.strerror}", fix="choose another") from None
        if not os.access(folder, os.W_OK) or (folder / os.path.basename(name)).is_dir():
            raise InputError(f"the job could not write {name}", fix="give a file in a folder that you can write in")


def require_time_for_signal(request: Resources, requeue: Requeue | None) -> None:
    if requeue and request.time and minutes(request.time) * 60 <= requeue.seconds:
        message = f"--signal-before {requeue.seconds} is not shorter than the time limit of {request.time}"
        raise InputError(message, fix="ask for more time with -t, or give --signal-before fewer seconds")


def _queue(submission: Submission, progress: Progress) -> JobState:
    accepted = submission.submit()
    folder, record = submission.folder, submission.record
    job_id = str(record.job_id)
    answers = queues.ask_squeue([(folder, record)])
    if answers.failure:
        progress.warn(f"job {job_id} was submitted, but Slurm does not answer about its state")
    queued = slurm.leading_state(answers.queues.get(folder.path, {}))
    if queued and queued.state == JobState.PENDING:
        # Only now are the partition and the time limit known, since the site's filter may change both.
        time_limits.check_queued_job(job_id, record.cluster if slurm.is_elsewhere(record) else None, progress)
        check_can_start(job_id, queued)
    cluster = f" to the cluster {record.cluster}" if slurm.chosen_clusters() or slurm.is_elsewhere(record) else ""
    progress.note(f"submitted job {job_id}{cluster}: {accepted}")
    return queued.state if queued and not queued.state.is_final else JobState.PENDING
