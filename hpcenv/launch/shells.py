"""Open an interactive shell in an environment, on a compute node or on this machine."""

import contextlib
import shutil
import signal
import subprocess

from hpcenv import folders
from hpcenv.errors import HpcenvError
from hpcenv.files import read_end
from hpcenv.launch import JobContext, partitions, sbatch, slurm
from hpcenv.launch.job import Submission, apply_profile
from hpcenv.launch.status import Evidence, find_job, judge, status_of
from hpcenv.launch.submit import submit_job
from hpcenv.launch.wait import has_file, wait_until_ready
from hpcenv.render.scripts import session_script
from hpcenv.spec.job import Job, JobFolder, Step
from hpcenv.spec.resources import Resources
from hpcenv.store import files


def open_shell(job: Job, context: JobContext, *, here: bool) -> int:
    """Run a shell whose allocation ends with it, and return its exit status."""
    srun: list[str] = []
    if not here:
        request = partitions.with_partition(job.resources, context.progress)
        partitions.check_time_limit(request)
        srun = [*sbatch.clean_env(request), "srun", "--pty", *request.arguments()]
    session = Submission(job, context, kind="shell")
    files.write_atomically(session.folder.session, session_script(session.job, keep=False))
    status = None
    try:
        status = _run_on_terminal([*srun, "bash", str(session.folder.session)])
    finally:
        job_id = "" if here else read_end(session.folder.path / "job_id").strip()
        if job_id and status is None:
            with contextlib.suppress(HpcenvError):
                slurm.cancel(job_id)
        ending = judge(Evidence(exit_status=status, is_gone=True))
        session.update(job_id=job_id or None, state=ending.state, exit_code=status)
    return status


def open_kept_shell(job: Job, context: JobContext, *, idle_minutes: float) -> int:
    """Submit a job that holds an allocation until it has been idle for too long, and run a shell in it."""
    seconds = str(max(1, round(idle_minutes * 60)))
    job = apply_profile(job.model_copy(update={"variables": {"TMOUT": seconds}}), context.site)

    def prepare(folder: JobFolder) -> None:
        files.write_atomically(folder.session, session_script(job.model_copy(update={"folder": folder}), keep=True))
        shutil.copyfile(folders.NODE_PROGRAMS / "hold.sh", folder.path / "hold.sh")

    hold = Step(command=("bash", "-c", 'exec bash "$HPCENV_JOB_DIR/hold.sh" "$0"', seconds))
    holder = job.model_copy(update={"steps": (hold,), "holds": tuple(job.builds)})
    job_id = str(submit_job(holder, "shell", context, here=False, prepare=prepare).job_id)
    try:
        wait_for_allocation(job_id, context)
    except BaseException:
        # Otherwise the job would hold an allocation that nobody knows about.
        slurm.cancel(job_id)
        context.progress.note(f"cancelled job {job_id}")
        raise
    context.progress.note(f"if the connection drops, come back with `hpcenv attach {job_id}`")
    return attach_shell(job_id, context)


def wait_for_allocation(job_id: str, context: JobContext) -> None:
    folder, _ = find_job(job_id, context)
    wait_until_ready(job_id, context, lambda: has_file(folder.node) and not folder.exit_status.exists(), timeout=300)


def attach_shell(job_id: str, context: JobContext) -> int:
    """Run a new shell in a kept allocation, and return its exit status."""
    folder, record = find_job(job_id, context)
    srun = [*sbatch.clean_env(Resources()), "srun", f"--jobid={job_id}", "--overlap", "--nodes=1", "--ntasks=1"]
    status = _run_on_terminal([*srun, "--pty", "bash", str(folder.session)])
    if not status_of((folder, record), context).ended:
        context.progress.note(f"job {job_id} is still held: run `hpcenv attach {job_id}` or `hpcenv cancel {job_id}`")
    return status


def _run_on_terminal(command: list[str]) -> int:
    """Run a command that handles Ctrl-C itself. A hang-up or SIGTERM ends it."""
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with subprocess.Popen(command) as child:
            try:
                status = child.wait()
            except KeyboardInterrupt:
                child.send_signal(signal.SIGHUP)
                child.terminate()
                raise
    finally:
        signal.signal(signal.SIGINT, previous)
    return status if status >= 0 else 128 - status
