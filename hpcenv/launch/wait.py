"""Wait for a job to start or end."""

import os
import re
import time
from collections.abc import Callable, Sequence

from hpcenv.errors import HpcenvError, InputError, ProcessError, suggest
from hpcenv.launch import slurm
from hpcenv.launch.context import JobContext
from hpcenv.launch.logs import Stream, Tail, Writer, make_tails, pass_on
from hpcenv.launch.slurm import SlurmState
from hpcenv.launch.status import Entry, find_job, status_of
from hpcenv.progress import Progress
from hpcenv.spec.job import JobFolder, JobState, Outcome
from hpcenv.spec.results import JobStatus


class _Notes(Progress):
    """No bar, which the job's own output would run through."""

    def __init__(self, progress: Progress) -> None:
        self.note, self.warn = progress.note, progress.warn  # type: ignore[method-assign]


def follow_job(entry: Entry, tails: Sequence[Tail], write: Writer | None, workspace: JobContext) -> JobStatus:
    folder, record = entry
    total, last = (len(indices), indices[-1]) if (indices := record.array and record.array.indices) else (1, None)

    def watch() -> str:
        if write:
            pass_on(tails, write)
        if record.array:
            done = sum(name.endswith(".exit_status") for name in os.listdir(folder.path))
            return f"{done} of {total} tasks have ended" if done else ""
        return ""

    progress = _Notes(workspace.progress) if write else workspace.progress
    try:
        if record.on_slurm and record.state is None and not slurm.is_elsewhere(record):
            follow(str(record.job_id), folder.of_task(last), progress, watch, once=not record.requeues)
            status = _settled(entry, workspace, watch)
        else:
            with progress.task(f"waiting for job {record.job_id}") as task:
                status = _settled(entry, workspace, lambda: task.update(detail=watch()))
    except KeyboardInterrupt:
        workspace.progress.note(f"job {record.job_id} goes on; `hpcenv cancel {record.job_id}` would end it")
        raise
    if write:
        pass_on(tails, write, last=True)
    return status


def _settled(entry: Entry, workspace: JobContext, watch: Callable[[], object]) -> JobStatus:
    """The status once the job has ended and, if it failed, its own exit status has arrived."""
    deadline, pause, silence = None, 0.2, _Silence()
    while True:
        status = silence.borne(status_of(entry, workspace))
        if status.ended:
            deadline = deadline or time.monotonic() + FILE_PATIENCE
            awaited = status.state == "FAILED" and status.node and status.exit_code is None
            if not awaited or time.monotonic() > deadline:
                return status
        watch()
        time.sleep(pause)
        pause = min(pause * 1.5, 30) if entry[1].on_slurm else pause


class _Silence:
    """Bounds a wait for a job of which Slurm says nothing."""

    def __init__(self) -> None:
        self._heard = time.monotonic()

    def borne(self, status: JobStatus) -> JobStatus:
        if status.state != "UNKNOWN":
            self._heard = time.monotonic()
        check_controller_timeout(str(status.job_id), "squeue fails, or is not here", time.monotonic() - self._heard)
        return status


def job_tails(entry: Entry, task: str | None, streams: Sequence[Stream]) -> list[Tail]:
    names = entry[1].task_names
    chosen = [name for name in names if task in (None, name, name.rpartition("-")[0])]
    if task is not None and not chosen:
        otherwise = f"use one of: {', '.join(names[:20])}" if names else "leave that out"
        raise InputError(f"job {entry[1].job_id} has no task {task}", fix=suggest(task, names, otherwise=otherwise))
    own: list[str | None] = [None] if task is None and not entry[1].array else []
    return make_tails(entry[0], [*chosen, *own], streams)


def wait_until_ready(job_id: str, workspace: JobContext, is_ready: Callable[[], bool], *, patience: float) -> None:
    """Wait, for as long as the queue takes, until a job runs; and then for `patience` seconds until it is ready."""
    entry, progress = find_job(job_id, workspace), workspace.progress
    next_poll, pause, began, said, silence = 0.0, 0.5, None, "", _Silence()
    with progress.task(f"waiting for job {job_id}") as task:
        while not is_ready():
            now = time.monotonic()
            if now >= next_poll or entry[0].exit_status.exists():
                pause = min(pause * 1.5, 30)
                next_poll, status = now + pause, silence.borne(status_of(entry, workspace))
                if status.ended:
                    raise _ended_early(status, entry)
                began = began or (now if status.state == "RUNNING" else None)
                if (text := f"{status.state.lower()} {status.reason or status.node or ''}".strip()) != said:
                    task.update(detail=(said := text))
            if began and now - began > patience:
                raise HpcenvError(
                    f"job {job_id} has run for {patience:.0f} s and is not ready", fix=f"see `hpcenv logs {job_id}`"
                )
            time.sleep(0.3)


def _ended_early(status: JobStatus, entry: Entry) -> HpcenvError:
    said: list[bytes] = []
    tails = job_tails(entry, None, ["stderr"])
    for tail in tails:
        tail.skip_to_last(6)
    pass_on(tails, lambda _, data: said.append(data), last=True)
    text = b"".join(said).decode(errors="replace").strip()
    return HpcenvError(
        f"job {status.job_id} ended as {status.state}\n{text}", fix=f"see `hpcenv explain {status.job_id}`"
    )


_LONGEST_PAUSE = 30.0
_CONTROLLER_PATIENCE = 600.0
# NFS may show a file that another host wrote up to a minute late.
FILE_PATIENCE = 65.0
# An epilog can hold a job in COMPLETING long after its script has ended.
_EPILOG_PATIENCE = 10.0

# Slurm accepts these jobs and then leaves them pending for ever.
_HOPELESS = {
    r"PartitionTimeLimit|.*MaxWallDurationPerJob.*": "ask for less time with -t",
    r"PartitionNodeLimit|PartitionConfig|BadConstraints": "ask for nodes that the partition has; sinfo lists them",
    r"Invalid(Account|QOS)|(Account|QOS)NotAllowed": "name another account or QOS with -A or --qos",
    r"(QOS|Assoc)(Max\w*Per(Job|Node)|Min)\w*": "keep within the site's limits for one job",
    r"DependencyNeverSatisfied": "leave out the dependency",
    r".*(launch failed|retrieval failed) requeued held": "try again; if it recurs, tell your site",
}


def recorded_status(folder: JobFolder) -> int | None:
    """The status that the script wrote as it ended."""
    # Listing the folder makes NFS drop its memory that the file was not there.
    try:
        text = folder.exit_status.read_text().strip() if folder.exit_status.name in os.listdir(folder.path) else ""
    except FileNotFoundError:
        # A job that starts again deletes it.
        return None
    return int(text) if text.isdigit() else None


def wait_for_outcome(job_id: str, folder: JobFolder, progress: Progress, watch: Callable[[], str]) -> Outcome:
    """Wait for a job. `watch` is called as it runs, and says what it is doing."""
    return outcome_of(job_id, folder, follow(job_id, folder, progress, watch))


def follow(
    job_id: str, folder: JobFolder, progress: Progress, watch: Callable[[], str], *, once: bool = True
) -> SlurmState:
    """Slurm's last word on a job. Unless it runs only `once`, the end of its script may not be the end of it."""
    last = SlurmState("SUBMITTED")
    pause, next_poll, answered = 0.5, 0.0, time.monotonic()
    script_ended: float | None = None
    with progress.task(f"waiting for job {job_id}") as task:
        while not last.ended:
            now = time.monotonic()
            if script_ended is None and recorded_status(folder) is not None:
                script_ended, pause, next_poll = now, 0.25, now
            if once and script_ended is not None and now - script_ended > _EPILOG_PATIENCE:
                break
            if now >= next_poll:
                pause = min(pause * 1.5, _LONGEST_PAUSE)
                next_poll = now + pause
                try:
                    state = slurm.queue_state(job_id)
                except ProcessError as error:
                    check_controller_timeout(job_id, error.message, time.monotonic() - answered)
                    continue
                if state is None:
                    last = slurm.accounted_state(job_id) or last
                    break
                _notice(job_id, last, state, progress)
                last, answered = state, now
            doing = watch()
            task.update(detail=doing or _describe(last))
            time.sleep(0 if last.ended else 0.2)
    return last


def check_controller_timeout(job_id: str, why: str, seconds: float) -> None:
    if seconds > _CONTROLLER_PATIENCE:
        raise HpcenvError(
            f"Slurm has not answered about job {job_id} for {seconds / 60:.0f} minutes: {why}",
            fix="try again when squeue works",
        )


def _describe(state: SlurmState) -> str:
    reason = f" ({state.reason})" if state.reason else ""
    return f"{state.state.lower()}{f' on {state.node}' if state.node else ''}{reason}"


def _notice(job_id: str, before: SlurmState, now: SlurmState, progress: Progress) -> None:
    if now != before and now.state in ("PENDING", "RUNNING", "SUSPENDED"):
        progress.note(f"job {job_id} is {_describe(now)}")
    # A reason seen once may be a passing one.
    if now == before:
        check_can_start(job_id, now)


def check_can_start(job_id: str, now: SlurmState) -> None:
    # With several partitions the reason speaks of only one.
    if now.state == "PENDING" and "," not in now.partition:
        for pattern, fix in _HOPELESS.items():
            if re.fullmatch(pattern, now.reason):
                raise InputError(f"job {job_id} can never start in partition {now.partition}: {now.reason}", fix=fix)


def outcome_of(job_id: str, folder: JobFolder, last: SlurmState) -> Outcome:
    status = recorded_status(folder)
    if last.state == "COMPLETED" or not last.ended or (last.state == "FAILED" and last.reason == "NonZeroExitCode"):
        deadline = time.monotonic() + FILE_PATIENCE
        while status is None and time.monotonic() < deadline:
            time.sleep(0.5)
            status = recorded_status(folder)
    state = last.state if last.ended else {None: "UNKNOWN", 0: "COMPLETED"}.get(status, "FAILED")
    return Outcome(job_id=job_id, state=JobState(state), exit_code=status, node=last.node or None)


def wait_for_job(job_id: str, context: JobContext, output: Writer | None = None) -> JobStatus:
    """Wait for a job to end. `output` gets its logs as they grow. An interruption leaves the job running."""
    entry = find_job(job_id, context)
    return follow_job(entry, job_tails(entry, None, ("stdout", "stderr")), output, context)
