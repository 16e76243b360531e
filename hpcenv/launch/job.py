"""Record a job, start it on Slurm or on this machine, and cancel it."""

import contextlib
import itertools
import math
import os
import signal
import socket
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from hpcenv.errors import HpcenvError, InputError
from hpcenv.files import delete_tree
from hpcenv.launch import JobContext, local, partitions, queues, sbatch, slurm
from hpcenv.launch.job_defaults import defaults_for
from hpcenv.launch.status import StoredJob, read_jobs, summarize
from hpcenv.launch.wait import WatchedJob, poll, wait_until_done
from hpcenv.render.scripts import distributed_script, job_script, secrets_script
from hpcenv.spec.job import Job, JobFolder, JobKind, JobRecord, JobState, Outcome
from hpcenv.spec.resources import Resources, minutes
from hpcenv.spec.results import JobStatus
from hpcenv.spec.site import Site
from hpcenv.store import files, owner

# A second run would find the results of the first, and nobody would be waiting for it.
_RUN_ONCE = Resources(sbatch=("--no-requeue",))
_ALLOW_REQUEUE = Resources(sbatch=("--requeue", "--open-mode=append"))
# What sbatch has said during each command. One that submits many jobs shows the site's banner once.
_shown_messages: "weakref.WeakKeyDictionary[JobContext, set[str]]" = weakref.WeakKeyDictionary()


def apply_profile(job: Job, site: Site) -> Job:
    """Give a job the profile's variables, defaults and staging folder. The job's own variables take precedence."""
    job = job.replace(defaults=defaults_for(job, site))
    return job.replace(variables=site.variables | job.variables, stage_root=site.storage.node_local)


def run_job(job: Job, context: JobContext, *, here: bool, watch: Callable[[], str]) -> Outcome:
    """Run a job and wait for it. `watch` says what it is doing. If the wait is interrupted, the job is cancelled."""
    submission = Submission(job, context)
    try:
        if here:
            submission.start_here(attached=True)
            description = f"running on {socket.gethostname()}"
        else:
            accepted = submission.submit()
            context.progress.note(f"submitted job {submission.record.job_id}: {accepted}")
            description = f"waiting for job {submission.record.job_id}"
        watched = WatchedJob(submission.folder, submission.record, context.jobs)
        with context.progress.task(description) as task:
            wait_until_done(watched, context.progress, task, watch)
        submission.stop_runner()
    except BaseException:
        submission.abandon()
        raise
    if watched.latest.is_lost:
        context.progress.warn(f"it is not known how the job ended: {watched.status.reason}")
    return watched.outcome()


class Submission:
    """A job with a folder and a record. Every job that hpcenv starts goes through one of these."""

    def __init__(self, job: Job, context: JobContext, *, kind: JobKind = "own") -> None:
        self._context = context
        self._runner: int | None = None
        self.folder = job.folder or context.jobs.new_folder(kind)
        self.job = apply_profile(job, context.site).replace(folder=self.folder)
        can_restart = job.requeue or job.retries or any(role.openpai for role in job.roles)
        self._request = job.resources.over(_ALLOW_REQUEUE if can_restart else _RUN_ONCE)
        if job.directives:
            self._request = job.resources
        if clusters_flag := slurm.clusters_flag():
            # Every job of a command goes there, even one whose request hpcenv has put together itself.
            self._request = self._request.over(Resources(sbatch=(f"--clusters={clusters_flag}",)))
        self._clusters = (self._request.options().get("clusters") or slurm.chosen_clusters() or "").lower() or None
        self.record = JobRecord(
            builds=tuple(build.id for build in job.builds),
            owner=owner.this_process(),
            # A shell may start with srun, and not with `submit`.
            cluster=self._clusters or slurm.configured_cluster() if kind == "shell" else None,
            kind=kind,
            name=job.resources.job_name or "",
            submitted=datetime.now(UTC),
            array=job.array,
            tasks=tuple(itertools.chain.from_iterable(role.task_names for role in job.roles)),
            requeues="no-requeue" not in job.directives[0] if job.directives else "requeue" in self._request.options(),
        )
        self.update()
        try:
            # From now on the record keeps the builds, but one may have been deleted since it was chosen.
            for build in job.builds:
                context.builds.confirm_kept(build)
        except HpcenvError:
            delete_tree(self.folder.path)
            raise
        if secrets := secrets_script(self.job):
            self.folder.secrets.touch(mode=0o600)
            self.folder.secrets.write_bytes(os.fsencode(secrets))

    def update(self, **fields: object) -> None:
        self.record = self.record.model_copy(update=fields)
        self._context.jobs.save(self.folder, self.record)

    def _write_script(self, resources: Resources) -> None:
        files.write_atomically(self.folder.script, job_script(self.job.replace(resources=resources)))
        if self.job.distributed:
            files.write_atomically(self.folder.distributed_script, distributed_script(self.job))

    def submit(self) -> Resources:
        """Queue the job, and return the request that Slurm accepted."""
        sbatch.check_no_reserved_options(self.job.resources)
        here = slurm.configured_cluster()
        self.update(cluster=self._clusters or here, submitted_from=here)
        with slurm.choosing(self._clusters):
            try:
                if self.job.directives:
                    # A script goes where sbatch would send it.
                    self._try_submit(self._request)
                    return self._request
                return partitions.route(self._request, self._try_submit, self._context.progress)
            except sbatch.RejectedError as error:
                indices = self.job.array.indices if self.job.array else []
                error.fix = sbatch.array_limit_fix(error, indices, self._clusters) or error.fix
                raise

    def _try_submit(self, resources: Resources) -> None:
        self._write_script(resources)
        with _uninterrupted():
            try:
                receipt = sbatch.submit(self.folder.script, resources)
            except sbatch.NoAnswerError:
                # The job may be queued all the same, and a user who is told that it failed would submit it again.
                found = queues.find_by_folder(self.folder, self._clusters)
                if found is None:
                    raise
                receipt = sbatch.Receipt(*found, is_certain=True, output="")
            job_id, cluster = receipt.job_id, receipt.cluster
            if not receipt.is_certain or (self._clusters and not cluster):
                job_id, cluster = queues.find_by_folder(self.folder, cluster or self._clusters) or (job_id, cluster)
            self.update(accepted=True, job_id=job_id, cluster=cluster or self.record.cluster)
        self._context.jobs.remember(self.folder, self.record)
        for build in self.job.builds if job_id else ():
            self._context.builds.hold_if_shared(build, self.record.cluster, str(job_id))
        self._show_once(receipt.messages(job_id))
        if job_id is None:
            raise HpcenvError(
                f"sbatch accepted the job but printed no id, and squeue does not show it; it is in {self.folder.path}",
                fix="do not submit it again: `hpcenv jobs` lists it as soon as squeue shows it or it starts",
            )

    def _show_once(self, messages: str) -> None:
        shown = _shown_messages.setdefault(self._context, set())
        if new_lines := [line for line in messages.splitlines() if line.strip() and line not in shown]:
            shown.update(new_lines)
            self._context.progress.note("\n".join(new_lines))

    def start_here(self, *, attached: bool, after: Sequence[Path] = ()) -> None:
        """Start the job on this machine. An `attached` job ends if this process dies."""
        resources, array = self.job.resources, self.job.array
        limit = minutes(resources.time or "infinite")
        at_once = (array.throttle or self._context.cores // (resources.cpus_per_task or 1)) if array else 1
        options = local.RunnerOptions(
            minutes=limit if math.isfinite(limit) else None, array=array, at_once=max(at_once, 1), after=tuple(after)
        )
        # Inside a Slurm job, hpcenv's own jobs are part of that job. A user's job takes only its GPUs.
        env_command = [] if self.record.kind == "own" else sbatch.clean_env(Resources(), keep=["CUDA_VISIBLE_DEVICES"])
        self._write_script(resources)
        with _uninterrupted():
            self._runner = local.start_runner(self.folder, options, attached=attached, env_command=env_command)
        self.update(owner=owner.of_process(self._runner))

    def stop_runner(self) -> None:
        """End the local runner, if there is one, and wait until it has killed what is left of the job."""
        runner, self._runner = self._runner, None
        if runner is not None:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(runner, signal.SIGTERM)
                os.waitpid(runner, 0)

    def abandon(self) -> None:
        """Cancel the job or, if it was never queued, delete its folder."""
        self.stop_runner()
        if not self.record.on_slurm:
            if not self.record.accepted:
                delete_tree(self.folder.path)
            return
        job_id = str(self.record.job_id)
        cluster = self.record.cluster if slurm.is_elsewhere(self.record) else None
        try:
            with _uninterrupted():
                queue = queues.ask_squeue([(self.folder, self.record)]).queues.get(self.folder.path)
                if queue is not None and all(task.state.is_final for task in queue.values()):
                    return
                if queue:
                    cluster = next(iter(queue.values())).cluster
                elif cluster and not slurm.names_one_cluster(cluster):
                    raise HpcenvError("its cluster is not known", fix="")
                slurm.cancel_on(cluster, job_id)
        except HpcenvError:
            flag = f" --clusters {cluster}" if cluster else ""
            self._context.progress.warn(f"could not cancel job {job_id}: run `hpcenv cancel {job_id}{flag}`")
        else:
            with contextlib.suppress(OSError):
                self.update(state=JobState.CANCELLED)
            self._context.progress.note(f"cancelled job {job_id}")


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Delay Ctrl-C, here and in child processes, so that no job starts without its id being known."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def cancel_job(stored_job: StoredJob, context: JobContext, task: str = "") -> JobStatus:
    """End a job, or one `task` of an array on Slurm, and wait a few seconds for it to go."""
    folder, record = stored_job
    job_id, command = str(record.job_id), f"`hpcenv cancel {record.job_id}`"
    if task and task not in record.task_names:
        raise InputError(f"job {job_id} has no task {task}", fix=f"run {command} to end the whole job")
    answers = queues.ask_squeue([stored_job])
    status = summarize(folder, record, read_jobs([stored_job], answers)[0], context.jobs)
    if status.ended:
        context.progress.note(f"job {job_id} had ended already")
        return status
    if record.on_slurm:
        _cancel_on_slurm(stored_job, answers, task)
    elif task:
        raise HpcenvError("only Slurm can cancel one task of a job", fix=f"run {command} to end the whole job")
    elif runner := owner.local_pid(record.owner):
        _mark_cancelled(folder)
        os.kill(runner, signal.SIGTERM)
    else:
        host = record.owner.partition(" ")[0]
        raise HpcenvError(f"job {job_id} runs on {host}, without Slurm", fix=f"run {command} on that machine")
    watched, deadline = WatchedJob(folder, record, context.jobs), time.monotonic() + (0 if task else 4)
    for _ in poll([watched]):
        if watched.status.ended or time.monotonic() > deadline:
            break
    return watched.status


def _cancel_on_slurm(stored_job: StoredJob, answers: queues.Answers, task: str) -> None:
    """Cancel a job only if squeue has just shown that its id is still its own."""
    folder, record = stored_job
    queue = answers.queues.get(folder.path)
    if queue is None and slurm.is_elsewhere(record) and not answers.failure:
        fix = f"run `hpcenv cancel {record.job_id}` there, or add --clusters {record.cluster}"
        raise InputError(f"job {record.job_id} is on the cluster {record.cluster}", fix=fix)
    if not queue:
        message = f"Slurm does not answer about job {record.job_id}: {answers.failure or 'it is not installed here'}"
        raise HpcenvError(message, fix="try again when `squeue` works")
    task_id = f"{record.job_id}_{task}" if task else str(record.job_id)
    slurm.cancel_on(next(iter(queue.values())).cluster, task_id)
    _mark_cancelled(folder.of_task(task or None))


def _mark_cancelled(folder: JobFolder) -> None:
    # A job that never started leaves no other trace, once Slurm has forgotten it.
    with contextlib.suppress(OSError):
        folder.cancelled.touch()
