"""Interactive jobs, on a compute node or on this machine: a shell, Jupyter, TensorBoard or VS Code."""

import contextlib
import functools
import getpass
import http.client
import os
import secrets
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

from hpcenv import folders
from hpcenv.errors import HpcenvError, InputError
from hpcenv.files import read_end
from hpcenv.launch import JobContext, partitions, sbatch, slurm, time_limits, trial, vscode
from hpcenv.launch.job import Submission, apply_profile, cancel_job
from hpcenv.launch.sbatch import RejectedError
from hpcenv.launch.status import Evidence, find_job, judge, status_of
from hpcenv.launch.submit import request_for, submit_job
from hpcenv.launch.wait import has_file, wait_until_ready
from hpcenv.render.scripts import session_script
from hpcenv.spec.build import Build
from hpcenv.spec.editor import Editor
from hpcenv.spec.job import Job, JobFolder, JobState, Step
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Service, Submitted
from hpcenv.spec.roles import Role
from hpcenv.store import files

# An environment needs one of these for the service.
_PACKAGES = {"jupyter": ("jupyterlab", "notebook"), "tensorboard": ("tensorboard",), "vscode": ()}
_SESSION_DEFAULTS = Resources(time="4:00:00")
# A partition, QOS or time limit that is set up for sbatch is meant for batch jobs.
_SHELL_VARIABLES = {
    "account": ("SLURM_ACCOUNT", "SALLOC_ACCOUNT", "SBATCH_ACCOUNT"),
    "partition": ("SLURM_PARTITION", "SALLOC_PARTITION"),
    "qos": ("SLURM_QOS", "SALLOC_QOS"),
    "constraint": ("SLURM_CONSTRAINT", "SALLOC_CONSTRAINT"),
    "time": ("SLURM_TIMELIMIT", "SALLOC_TIMELIMIT"),
}


def service_request(
    resources: Resources | None, job_name: str, context: JobContext, *, here: bool, dry_run: bool = False
) -> Resources:
    request = request_for(resources, job_name, context, here=here)
    defaults = context.site.allowed(_SESSION_DEFAULTS)
    if here:
        return request
    return request.over(defaults) if dry_run else time_limits.with_defaults(request, defaults)


def shell_request(resources: Resources | None, job_name: str, context: JobContext, *, here: bool) -> Resources:
    request = request_for(resources, job_name, context, here=here)
    if here:
        return request
    return time_limits.with_defaults(request.over(_from_variables()), context.site.allowed(_SESSION_DEFAULTS))


def _from_variables() -> Resources:
    """Read the user's defaults for an interactive job. srun, salloc and sbatch each read only their own variables."""
    values: dict[str, object] = {}
    for field, names in _SHELL_VARIABLES.items():
        if value := next(filter(None, map(os.environ.get, names)), None):
            values[field] = value
    if reservation := os.environ.get("SLURM_RESERVATION") or os.environ.get("SALLOC_RESERVATION"):
        values["sbatch"] = [f"--reservation={reservation}"]
    return Resources.from_flags(**values)


def _time_limit_check(request: Resources, context: JobContext) -> Callable[[], None] | None:
    """Return what to call once srun has started, if its job may be one that would wait for ever."""
    if not time_limits.may_be_too_long(request):
        return None
    name, cluster = request.job_name or "", slurm.chosen_clusters()
    earlier = time_limits.jobs_named(name, cluster)
    return functools.partial(time_limits.check_new_job, name, earlier, cluster, context.progress)


def _srun_for_shell(request: Resources) -> list[str]:
    # The shell's own step must leave the allocation free for an srun that is typed in it.
    # srun takes no --overlap together with --exclusive, so then it is the later steps that overlap.
    sharing = ["env", "SLURM_OVERLAP=1"] if "exclusive" in request.options() else ["--overlap"]
    return [*sbatch.clean_env(request), "srun", "--pty", *request.arguments(), *sharing]


def open_shell(job: Job, context: JobContext, *, here: bool) -> int:
    """Run a shell whose allocation ends with it, and return its exit status."""
    srun, check = [], None
    if not here:
        request, _ = partitions.with_partition("srun", job.resources, context.progress)
        srun, check = _srun_for_shell(request), _time_limit_check(request, context)
    session = Submission(job, context, kind="shell")
    files.write_atomically(session.folder.session, session_script(session.job, keep=False))
    status = None
    try:
        status = _run_on_terminal([*srun, "bash", str(session.folder.session)], check)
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
    job = apply_profile(job.replace(variables={"TMOUT": seconds}), context.site)

    def prepare(folder: JobFolder) -> None:
        files.write_atomically(folder.session, session_script(job.replace(folder=folder), keep=True))
        shutil.copyfile(folders.NODE_PROGRAMS / "hold.sh", folder.path / "hold.sh")

    hold = Step(command=("bash", "-c", 'exec bash "$HPCENV_JOB_DIR/hold.sh" "$0"', seconds))
    holder = job.replace(steps=(hold,), holds=tuple(job.builds))
    try:
        job_id = str(submit_job(holder, "shell", context, here=False, prepare=prepare).job_id)
    except RejectedError as error:
        with contextlib.suppress(HpcenvError):
            trial.ask("srun", holder.resources)
            error.fix = "leave out --keep: it needs a batch job, and Slurm accepts this request only as interactive"
        raise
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
    # On any other cluster, the id would mean another job.
    is_remote = record.cluster and (slurm.is_elsewhere(record) or slurm.chosen_clusters())
    where = Resources(sbatch=(f"--clusters={record.cluster}",) if is_remote else ())
    srun = [*sbatch.clean_env(where), "srun", f"--jobid={job_id}", "--overlap", "--nodes=1", "--ntasks=1"]
    status = _run_on_terminal([*srun, "--pty", "bash", str(folder.session)])
    if not status_of((folder, record), context).ended:
        context.progress.note(f"job {job_id} is still held: run `hpcenv attach {job_id}` or `hpcenv cancel {job_id}`")
    return status


def _run_on_terminal(command: list[str], check: Callable[[], None] | None = None) -> int:
    """Run a command that handles Ctrl-C itself. A hang-up or SIGTERM ends it, and so does an error from `check`."""
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with subprocess.Popen(command) as child:
            try:
                if check:
                    check()
                status = child.wait()
            except (KeyboardInterrupt, HpcenvError):
                child.send_signal(signal.SIGHUP)
                child.terminate()
                raise
    finally:
        signal.signal(signal.SIGINT, previous)
    return status if status >= 0 else 128 - status


def check_service(service: str, build: Build, logdir: str | Path | None) -> None:
    if service not in _PACKAGES:
        raise InputError(f"there is no service {service}", fix=f"use one of: {', '.join(_PACKAGES)}")
    if logdir and service != "tensorboard":
        raise InputError("--logdir works only with tensorboard", fix="leave out --logdir")
    needed = _PACKAGES[service]
    if needed and build.packages and not any(package.name in needed for package in build.packages):
        name, missing = build.name, needed[0]
        how = f"hpcenv build-container RECIPE --base {name}" if build.image else f"hpcenv add {name} {missing}"
        raise InputError(f"{name} has no {missing}", fix=f"add it with `{how}`")


def start_python_service(
    service: str, build: Build, logdir: str | Path | None, job: Job, context: JobContext, *, here: bool, dry_run: bool
) -> Submitted:
    """Start JupyterLab or TensorBoard, which are packages of the environment."""
    logs = (os.path.abspath(os.path.expanduser(logdir or ".")),) if service == "tensorboard" else ()
    if logs and not dry_run and not os.path.isdir(logs[0]):
        raise InputError(f"there is no folder {logs[0]}", fix="give --logdir the folder that the training writes to")
    command = ("bash", "-c", 'exec "$0" "$HPCENV_JOB_DIR/serve.py" "$@"', build.python or "python3", service, *logs)
    job = _with_service(job, service, command, build).replace(binds=(*job.binds, *logs))

    def prepare(folder: JobFolder) -> None:
        # A copy, so that a queued job survives an upgrade of hpcenv.
        shutil.copyfile(folders.NODE_PROGRAMS / "serve.py", folder.path / "serve.py")

    return _start_service(job, prepare, context, here=here, dry_run=dry_run)


def start_vscode(editor: Editor | None, build: Build, job: Job, context: JobContext, *, here: bool) -> Submitted:
    """Start VS Code. With no `editor`, only show the job."""
    # An image may have too old a C library for code-server, so that runs beside a container and not in it.
    job = _with_service(job, "vscode", vscode.COMMAND, None if build.image else build).replace(holds=(build,))

    def prepare(folder: JobFolder) -> None:
        if editor:
            vscode.prepare(folder, apply_profile(job, context.site), build, editor, context.site)

    return _start_service(job, prepare, context, here=here, dry_run=editor is None)


def _with_service(job: Job, service: str, command: tuple[str, ...], build: Build | None) -> Job:
    """Give a job the service as its one role."""
    cpus, gpu_request = job.resources.cpus_per_task, job.resources.gpu_request()
    gpus = gpu_request.count if gpu_request else 0
    # The one task takes the whole job.
    step = ("--overlap", f"--cpus-per-task={cpus}") if cpus else ("--overlap",)
    role = Role(name=service, command=command, build=build, kind="other", cpus=cpus or 1, gpus=gpus, step=step)
    return job.replace(roles=(role,))


def _start_service(
    job: Job, prepare: Callable[[JobFolder], None], context: JobContext, *, here: bool, dry_run: bool
) -> Submitted:
    """Submit a service's job with a new secret, and wait until it answers. If that fails, cancel the job."""

    def prepare_with_secret(folder: JobFolder) -> None:
        prepare(folder)
        (folder.path / "secret").touch(mode=0o600)
        (folder.path / "secret").write_text(secrets.token_hex(24))

    submitted = submit_job(job, "serve", context, here=here, dry_run=dry_run, prepare=prepare_with_secret)
    if submitted.job_id is None:
        return submitted
    try:
        details = wait_for_service(submitted.job_id, context)
    except BaseException:
        cancel_job(find_job(submitted.job_id, context), context)
        raise
    return submitted.replace(service=details, state=JobState.RUNNING.value, node=details.node)


def wait_for_service(job_id: str, context: JobContext) -> Service:
    folder, record = find_job(job_id, context)
    # A first start from a busy shared file system can take minutes.
    wait_until_ready(job_id, context, lambda: _is_answering(_read_address(folder)), timeout=600)
    address = _read_address(folder)
    ip, port = address["ip"], int(address["http"])
    query = f"/?token={(folder.path / 'secret').read_text()}"
    tunnel = None
    if record.on_slurm or "SSH_CONNECTION" in os.environ:
        tunnel = f"ssh -N -L {port}:{ip}:{port} {getpass.getuser()}@{context.site.login_host or socket.getfqdn()}"
    url, direct_url = f"http://localhost:{port}{query}", f"http://{ip}:{port}{query}"
    return Service(job_id=job_id, node=address["node"], port=port, url=url, tunnel=tunnel, direct_url=direct_url)


def _read_address(folder: JobFolder) -> dict[str, str]:
    """Read the node, IP address and ports that the task wrote in its last attempt. Empty until it has started."""
    paths = sorted(folder.path.glob("attempt-*/0.address"))
    return dict(line.partition(" ")[::2] for line in paths[-1].read_text().splitlines()) if paths else {}


def _is_answering(address: dict[str, str]) -> bool:
    """Send a request with no secret and no proxy. A refusal counts as an answer."""
    if not address:
        return False
    connection = http.client.HTTPConnection(address["ip"], int(address["http"]), timeout=5)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("GET", "/")
        return connection.getresponse().status < 500
    return False
