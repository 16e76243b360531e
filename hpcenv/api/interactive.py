"""`shell`, `serve` and `attach`."""

import contextlib
import getpass
import http.client
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from hpcenv.api.jobs import cancel
from hpcenv.errors import HpcenvError, InputError
from hpcenv.launch import partitions, sbatch, slurm
from hpcenv.launch.job import Submission
from hpcenv.launch.status import find_job, status_of
from hpcenv.launch.submit import copy_program, runs_here, submit_job
from hpcenv.launch.wait import recorded_status, wait_until_ready
from hpcenv.planner.fit import build_for_job
from hpcenv.progress import Progress
from hpcenv.render.scripts import session_script
from hpcenv.spec.build import Build
from hpcenv.spec.job import Job, JobFolder, Step
from hpcenv.spec.job_file import ServiceName
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Service, Submitted
from hpcenv.spec.roles import Role
from hpcenv.store import files
from hpcenv.workspace import SiteChoice, Workspace

_SERVICE_RESOURCES = Resources(time="4:00:00")
_PACKAGES = {"jupyter": ("jupyterlab", "notebook"), "tensorboard": ("tensorboard",)}


def serve(
    service: ServiceName,
    name: str,
    *,
    resources: Resources | None = None,
    logdir: str | Path | None = None,
    binds: Sequence[str] = (),
    local: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Submitted:
    """Start a service as a job, and return once it answers. The result's `service` says how to reach it."""
    asked = (resources or Resources()).over(Resources(job_name=service))
    return start_service(service, name, asked, logdir, binds, {}, Workspace(site, progress), local=local, dry_run=False)


def start_service(
    service: ServiceName,
    name: str | Build,
    asked: Resources,
    logdir: str | Path | None,
    binds: Sequence[str],
    variables: dict[str, str],
    workspace: Workspace,
    *,
    local: bool,
    dry_run: bool,
) -> Submitted:
    if service not in _PACKAGES or (logdir and service != "tensorboard"):
        raise InputError(f"cannot serve {service} so", fix="serve jupyter, or tensorboard with --logdir")
    here = runs_here(workspace, local=local, dry_run=dry_run)
    request = asked if here else workspace.site.apply(asked).over(_SERVICE_RESOURCES)
    weighed = None if here else request
    build = build_for_job(name, weighed, workspace, ignore_misfit=False) if isinstance(name, str) else name
    name = build.name
    wanted = _PACKAGES[service]
    if build.packages and not any(package.name in wanted for package in build.packages):
        how = f"hpcenv build-container RECIPE --base {name}" if build.image else f"hpcenv add {name} {wanted[0]}"
        raise InputError(f"{name} has no {wanted[0]}", fix=f"add it with `{how}`")
    logs = [os.path.abspath(os.path.expanduser(logdir or "."))] if service == "tensorboard" else []
    if logs and not (dry_run or os.path.isdir(logs[0])):
        raise InputError(f"there is no folder {logs[0]}", fix="give --logdir the folder that the training writes to")
    command = ("bash", "-c", 'exec "$0" "$HPCENV_JOB_DIR/serve.py" "$@"', build.python or "python3", service, *logs)
    gpus = found.count if (found := request.gpu_request()) else 0
    # The one task takes the whole job.
    step = ("--overlap", *([f"--cpus-per-task={request.cpus_per_task}"] if request.cpus_per_task else []))
    role = Role(
        name=service, command=command, build=build, kind="other", cpus=request.cpus_per_task or 1, gpus=gpus, step=step
    )
    job = Job(roles=(role,), resources=request, variables=variables, binds=(*workspace.binds(binds, [build]), *logs))

    def prepare(folder: JobFolder) -> None:
        copy_program("serve.py", folder)
        (folder.path / "secret").touch(mode=0o600)
        (folder.path / "secret").write_text(secrets.token_hex(24))

    made = submit_job(job, "serve", workspace, here=here, dry_run=dry_run, prepare=prepare)
    if made.job_id is None:
        return made
    try:
        reached = reach(made.job_id, workspace)
    except BaseException:
        cancel(made.job_id, site=workspace.site)
        raise
    return made.model_copy(update={"service": reached, "state": "RUNNING", "node": reached.node})


def reach(job_id: str, workspace: Workspace) -> Service:
    """Wait until the service answers."""
    folder, record = find_job(job_id, workspace)
    place: dict[str, str] = {}

    def answers() -> bool:
        for path in sorted(folder.path.glob("attempt-*/0.address"))[-1:]:
            place.update(line.partition(" ")[::2] for line in path.read_text().splitlines())
        return bool(place) and _answers(place["ip"], int(place["http"]))

    # A first start from a busy shared file system can take minutes.
    wait_until_ready(job_id, workspace, answers, patience=600)
    address, port, query = place["ip"], int(place["http"]), f"/?token={(folder.path / 'secret').read_text()}"
    login = f"{getpass.getuser()}@{workspace.site.login_host or socket.getfqdn()}"
    remote = record.on_slurm or "SSH_CONNECTION" in os.environ
    return Service(
        job_id=job_id,
        node=place["node"],
        port=port,
        url=f"http://localhost:{port}{query}",
        tunnel=f"ssh -N -L {port}:{address}:{port} {login}" if remote else None,
        direct_url=f"http://{address}:{port}{query}",
    )


def _answers(address: str, port: int) -> bool:
    """Asked with no secret and no proxy. A refusal is an answer."""
    connection = http.client.HTTPConnection(address, port, timeout=5)
    try:
        connection.request("GET", "/")
        return connection.getresponse().status < 500
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


_SHELL_RESOURCES = Resources(time="4:00:00")


def shell(
    name: str,
    *,
    resources: Resources | None = None,
    keep: bool = False,
    idle_minutes: float = 30,
    binds: Sequence[str] = (),
    local: bool = False,
    ignore_misfit: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> int:
    """Open a shell on this terminal, and return its status. Its allocation ends with it, unless it is to `keep`.

    One that is kept ends after `idle_minutes` with no shell attached, and a shell ends after as long at its prompt.
    """
    workspace = Workspace(site, progress)
    _require_terminal(f"hpcenv submit {name} -- COMMAND")
    here = runs_here(workspace, local=local)
    if keep and here:
        raise InputError("with no Slurm job there is no allocation to keep", fix="leave out --keep")
    asked = (resources or Resources()).over(Resources(job_name=f"{name}-shell"))
    request = asked if here else workspace.site.apply(asked).over(_SHELL_RESOURCES)
    build = build_for_job(name, None if here else request, workspace, ignore_misfit=ignore_misfit)
    seconds = str(max(1, round(idle_minutes * 60)))
    variables = workspace.site.variables | ({"TMOUT": seconds} if keep else {})
    job = Job(
        steps=(Step(command=(), build=build),),
        resources=request,
        binds=workspace.binds(binds, [build]),
        variables=variables,
    )

    def prepare(folder: JobFolder) -> None:
        files.write_atomically(
            folder.path / "session.sh", session_script(job.model_copy(update={"folder": folder}), keep=keep)
        )

    if not keep:
        return _once(job, prepare, workspace, here=here)

    def prepare_holder(folder: JobFolder) -> None:
        prepare(folder)
        copy_program("hold.sh", folder)

    hold = Step(command=("bash", "-c", 'exec bash "$HPCENV_JOB_DIR/hold.sh" "$0"', seconds))
    holder = job.model_copy(update={"steps": (hold,), "holds": (build,)})
    job_id = str(submit_job(holder, "shell", workspace, here=False, prepare=prepare_holder).job_id)
    try:
        _until_started(job_id, workspace)
    except BaseException:
        # Nobody would know that it is there.
        slurm.cancel(job_id)
        workspace.progress.note(f"cancelled job {job_id}")
        raise
    workspace.progress.note(f"if the connection drops, come back with `hpcenv attach {job_id}`")
    return _attached(job_id, workspace)


def _require_terminal(otherwise: str) -> None:
    if not sys.stdin.isatty():
        raise InputError("a shell needs a terminal", fix=f"use `ssh -t`, or `{otherwise}`")


def _once(job: Job, prepare: Callable[[JobFolder], None], workspace: Workspace, *, here: bool) -> int:
    srun: list[str] = []
    if not here:
        request = partitions.placed(job.resources, workspace.progress)
        partitions.refuse_overlong(request)
        options = [f"--{name}" if value is None else f"--{name}={value}" for name, value in request.options().items()]
        srun = [*sbatch.without_other_jobs(request), "srun", "--pty", *options]
    folder = workspace.jobs.new_folder("shell")
    prepare(folder)
    session = Submission(job.model_copy(update={"folder": folder}), workspace.jobs, workspace.progress, kind="shell")
    status = None
    try:
        return (status := _on_this_terminal([*srun, "bash", str(folder.path / "session.sh")]))
    finally:
        job_id = (folder.path / "job_id").read_text().strip() if (folder.path / "job_id").exists() and srun else None
        if job_id and status is None:
            with contextlib.suppress(HpcenvError):
                slurm.cancel(job_id)
        state = {None: "CANCELLED", 0: "COMPLETED"}.get(status, "FAILED")
        session.update(job_id=job_id, state=state, exit_code=status)


def _on_this_terminal(command: list[str]) -> int:
    """Ctrl-C is the shell's to handle. A hang-up or SIGTERM ends it."""
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with subprocess.Popen(command) as child:
            try:
                status = child.wait()
            except KeyboardInterrupt:
                child.send_signal(signal.SIGHUP)
                child.terminate()
                raise
    finally:
        signal.signal(signal.SIGINT, before)
    return status if status >= 0 else 128 - status


def _until_started(job_id: str, workspace: Workspace) -> None:
    folder, _ = find_job(job_id, workspace)
    wait_until_ready(
        job_id,
        workspace,
        lambda: "node" in os.listdir(folder.path) and recorded_status(folder) is None,
        patience=300,
    )


def _attached(job_id: str, workspace: Workspace) -> int:
    folder, _ = entry = find_job(job_id, workspace)
    step = ["srun", f"--jobid={job_id}", "--overlap", "--nodes=1", "--ntasks=1", "--pty"]
    status = _on_this_terminal(
        [*sbatch.without_other_jobs(Resources()), *step, "bash", str(folder.path / "session.sh")]
    )
    if not status_of(entry, workspace).ended:
        workspace.progress.note(f"job {job_id} is still held: `hpcenv attach {job_id}`, or `hpcenv cancel {job_id}`")
    return status


def attach(job_id: str, *, site: SiteChoice = None, progress: Progress | None = None) -> int | Service:
    """Open a new shell in a kept session, and return its status; or say again how to reach a service."""
    workspace = Workspace(site, progress)
    folder, record = entry = find_job(job_id, workspace)
    if (status := status_of(entry, workspace)).ended:
        raise InputError(f"job {job_id} has ended, as {status.state}", fix="start another with `hpcenv shell --keep`")
    if record.kind == "serve":
        return reach(job_id, workspace)
    if not (folder.path / "hold.sh").exists():
        raise InputError(f"job {job_id} is not a kept session", fix=f"`hpcenv logs -f {job_id}` follows its output")
    _require_terminal(f"hpcenv cancel {job_id}")
    _until_started(job_id, workspace)
    return _attached(job_id, workspace)
