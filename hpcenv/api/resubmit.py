"""The `resubmit` command."""

import contextlib
import shutil
from pathlib import Path

from hpcenv.api.submit import wait_and_explain
from hpcenv.errors import InputError
from hpcenv.launch import plain_jobs, slurm
from hpcenv.launch.job_code import JobCode
from hpcenv.launch.logs import Writer, keep_logs
from hpcenv.launch.lookup import find_job
from hpcenv.launch.repeat import (
    abridged,
    builds_again,
    code_again,
    jobs_to_follow,
    tasks_to_repeat,
    with_flags,
    with_tasks,
)
from hpcenv.launch.snapshot import link_snapshot
from hpcenv.launch.status import status_of
from hpcenv.launch.stored_request import changed_variables, load_request
from hpcenv.launch.submit import paths_to_stage, runs_here, submit_job
from hpcenv.planner.fit import check_for_job
from hpcenv.progress import Progress
from hpcenv.render.scripts import job_activation_script
from hpcenv.script.environment import write_commands
from hpcenv.spec.job import JobFolder
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Submitted
from hpcenv.workspace import SiteChoice, Workspace


def resubmit(
    job_id: str,
    *,
    resources: Resources | None = None,
    failed: bool = False,
    wait: bool = False,
    output: Writer | None = None,
    ignore_misfit: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Submitted:
    """Run a job's command again, in the same build, folder and snapshot. `resources` replace those that it had.

    With `failed`, only the tasks of an array that did not succeed run. JOB_TASK means one task.
    """
    workspace, flags = Workspace(site, progress), resources or Resources()
    number, _, task = str(job_id).partition("_")
    with slurm.choosing(flags.options().get("clusters")):
        if plain_jobs.find(number, workspace, only_reads=False):
            fix = "submit its script with `hpcenv submit SCRIPT`; hpcenv can then run that job again"
            raise InputError(f"hpcenv did not submit job {number}, so it has no record of it", fix=fix)
        stored_job = old_folder, record = find_job(number, workspace)
        request = load_request(stored_job)
        if site is None and request.site:
            workspace = _with_profile(request.site, workspace)
        tasks = tasks_to_repeat(stored_job, task, workspace, failed=failed)
        after = [] if "dependency" in flags.options() else jobs_to_follow(request, stored_job, workspace)
    if "array" in flags.options():
        raise InputError("resubmit cannot change an array", fix=f"add --failed, or name one task, as {number}_TASK")
    if not request.folder.is_dir():
        raise InputError(f"job {number} ran in {request.folder}, which is gone", fix="restore it, or submit a new job")
    here = runs_here(workspace, local=not record.on_slurm)
    with contextlib.chdir(request.folder):
        job = with_flags(with_tasks(request.job, tasks), flags, workspace, here=here)
        job = builds_again(job, workspace).replace(stage=paths_to_stage(job.stage))
        for build in job.builds:
            is_judged = not (here or job.roles or job.directives)
            with slurm.choosing(job.resources.options().get("clusters")):
                check_for_job(build, job.resources if is_judged else None, workspace, ignore_misfit=ignore_misfit)
        code: JobCode = code_again(job, stored_job, workspace)

        if names := changed_variables(request):
            workspace.progress.warn(
                f"the job gets this shell's variables, and these differ from job {number}'s: {abridged(names)}\n"
                "fix: if the program reads them, cancel the new job, set them, and resubmit"
            )
        if request.job.overwrites_logs:
            # This saves how it ended, which Slurm's messages in the log may show.
            status_of(stored_job, workspace)
            keep_logs((old_folder, workspace.jobs.read(old_folder) or record))

        def prepare(folder: JobFolder) -> None:
            for name in ("users_script", "secrets", "checks"):
                if getattr(old_folder, name).exists():
                    shutil.copy(getattr(old_folder, name), getattr(folder, name))
            if (old_folder.path / "files").is_dir():
                shutil.copytree(old_folder.path / "files", folder.path / "files")
            if job.directives and (build := job.steps[0].build) and build.image:
                write_commands(folder.path / "bin", job_activation_script(job.replace(folder=folder), build))
            if job.snapshot:
                link_snapshot(old_folder, folder)

        submitted = submit_job(
            job, record.kind, workspace, here=here, after=after, prepare=prepare, command=record.command, code=code
        )
    if submitted.folder:
        with contextlib.suppress(OSError), open(old_folder.resubmitted, "a") as stream:
            print(submitted.folder.name, file=stream)
    return wait_and_explain(submitted, workspace, output) if wait else submitted


def _with_profile(path: Path, workspace: Workspace) -> Workspace:
    if not path.exists():
        raise InputError(f"the job's profile {path} is gone", fix="name a profile with --site")
    workspace.progress.note(f"using the same profile, {path}")
    return Workspace(path, workspace.progress)
