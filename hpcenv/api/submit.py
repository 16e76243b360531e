"""The `submit` command, for one command line."""

import re
from collections.abc import Sequence
from pathlib import Path

from hpcenv.builder.current_project import name_to_run
from hpcenv.errors import InputError
from hpcenv.launch import slurm
from hpcenv.launch.distributed import distributed_tasks
from hpcenv.launch.job_code import freeze_code, has_start_up_file
from hpcenv.launch.logs import Writer
from hpcenv.launch.snapshot import frozen_command
from hpcenv.launch.submit import log_name, paths_to_stage, request_for, require_time_for_signal, runs_here, submit_job
from hpcenv.launch.wait import wait_for_job
from hpcenv.planner.fit import build_for_job
from hpcenv.progress import Progress
from hpcenv.script.command import command_checks
from hpcenv.spec.job import Array, Job, JobFolder, JobState, Requeue, Step
from hpcenv.spec.report import SubmitChecks
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Submitted
from hpcenv.store import files
from hpcenv.workspace import SiteChoice, Workspace


def wait_and_explain(submitted: Submitted, workspace: Workspace, output: Writer | None) -> Submitted:
    """Wait for a job that has just been submitted, and add the causes if it fails."""
    status = wait_for_job(str(submitted.job_id), workspace, output)
    # Imported late, so that a submit with no wait stays quick.
    from hpcenv.api.usage import usage_after_wait

    submitted = submitted.replace(**dict(status), usage=usage_after_wait(status, workspace))
    if status.state == JobState.COMPLETED or status.folder is None:
        return submitted
    from hpcenv.api.explain import explain

    explanation = explain(status.folder, site=workspace.site)
    return submitted.replace(findings=explanation.findings, resubmit=explanation.resubmit)


def submit(
    name: str,
    command: Sequence[str],
    *,
    resources: Resources | None = None,
    array: str | None = None,
    after: Sequence[str] = (),
    requeue: bool = False,
    signal_before: int = 120,
    max_requeues: int = 10,
    snapshot: bool = False,
    distributed: bool = False,
    stdout: str | Path | None = None,
    stderr: str | Path | None = None,
    stage: Sequence[str | Path] = (),
    binds: Sequence[str] = (),
    local: bool = False,
    wait: bool = False,
    output: Writer | None = None,
    dry_run: bool = False,
    ignore_misfit: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Submitted:
    """Run a command in an environment's current build, as a job. A job that fails does not raise: see `state`.

    It starts once the jobs in `after` have succeeded. With `requeue`, the command gets SIGUSR1 `signal_before` seconds
    from the time limit, and is then run again. With `wait`, `output` gets its logs as they grow.
    `snapshot` freezes the project's code. `distributed` starts the command on every node, or as every task.
    `stdout` and `stderr` are sbatch's --output and --error.
    """
    workspace = Workspace(site, progress)
    if isinstance(command, str) or not command:
        raise InputError("expected a command and its arguments", fix=f"write `hpcenv submit {name} -- python train.py`")
    if name.endswith((".sh", ".sbatch", ".slurm")) and not workspace.builds.exists(name):
        raise InputError(f"there is no script {name}", fix="check its path; from Python, use `submit_script`")
    if name.endswith((".yaml", ".yml", ".json")) and not workspace.builds.exists(name):
        raise InputError("a job file takes no command", fix="give it values with --set NAME=VALUE")
    name = workspace.name_of(name) if dry_run else name_to_run(name, workspace)
    here = runs_here(workspace, local=local, dry_run=dry_run)
    request = request_for(resources, name, workspace, here=here)
    with slurm.choosing(request.options().get("clusters")):
        build = build_for_job(name, None if here or dry_run else request, workspace, ignore_misfit=ignore_misfit)
    if build.image and command[0] in ("srun", "sbatch", "mpirun"):
        workspace.progress.warn(f"{command[0]} would be looked for inside the image, which seldom has it")
    if requeue and here:
        raise InputError("only Slurm can requeue a job", fix="leave out --requeue")
    tasks = (1 if here else distributed_tasks(request, command)) if distributed else 0
    code = freeze_code(command, build, workspace) if snapshot else None
    to_run = frozen_command(command, has_start_up_file=has_start_up_file(build)) if snapshot else tuple(command)
    job = Job(
        steps=(Step(command=to_run, build=build),),
        resources=request,
        binds=workspace.binds(binds, [build]),
        array=Array.checked(array) if array is not None else None,
        requeue=Requeue(seconds=signal_before, most=max_requeues) if requeue else None,
        stage=paths_to_stage(stage),
        stdout=log_name(stdout, "--output"),
        stderr=log_name(stderr, "--error"),
        snapshot=snapshot,
        distributed=tasks,
    )
    require_time_for_signal(request, job.requeue)
    for log in filter(None, (job.stdout, job.stderr)):
        if job.array and not re.search(r"%\d*[ajJ]", log):
            workspace.progress.warn(f"each task of the array overwrites {log}\nfix: put %A_%a in its name")
    checks = command_checks(command, build, Resources() if here else request, job.binds, workspace, tasks=tasks)
    for check in checks:
        workspace.progress.warn(f"{check.detail}\nfix: {check.fix}")

    def prepare(folder: JobFolder) -> None:
        known = SubmitChecks.of(None, checks, build)
        if known.checks or known.python_path:
            files.save(folder.checks, known)

    submitted = submit_job(
        job, "batch", workspace, here=here, after=after, dry_run=dry_run, prepare=prepare, command=command, code=code
    )
    submitted = submitted.replace(warnings=tuple(check.detail for check in checks))
    return wait_and_explain(submitted, workspace, output) if wait and not dry_run else submitted
