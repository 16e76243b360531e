"""Commands that start, follow and cancel the user's jobs."""

import re
import sys
from pathlib import Path
from typing import Annotated, Literal

import hpcenv
from hpcenv.cli import options, views
from hpcenv.cli.options import (
    JobId,
    LastJob,
    argument,
    environment_names,
    flag,
    name_argument,
    option,
    site_and_progress,
)
from hpcenv.cli.terminal import console, discard_if_closed
from hpcenv.errors import HpcenvError, InputError

_Wait = Annotated[bool, flag("--wait", "Wait for the job, show its output, and exit with its status.")]
_REQUEUE = "Continue after the time limit"
_JOB_FILE = "Only for a job file"
_IGNORE_MISFIT = flag("--ignore-misfit", "Submit even if no node fits, or if the script fails its check.")
_ENV = option("NAME", "The environment for a script, or for all roles of a job file.", autocompletion=environment_names)


def submit(
    subject: Annotated[
        str, name_argument("NAME|SCRIPT|JOBFILE", "An environment, an sbatch script, or a YAML job file.")
    ],
    resources: "hpcenv.Resources",
    command: Annotated[
        list[str] | None, argument("[-- COMMAND...]", "The command to run in NAME, or SCRIPT's arguments.")
    ] = None,
    wait: _Wait = False,
    dry_run: Annotated[bool, flag("--dry-run", "Only show the job's tasks and its script.")] = False,
    after: Annotated[list[str] | None, option("JOB", "Start after this job succeeds. Can be repeated.")] = None,
    stage: Annotated[list[str] | None, option("PATH", "First copy this to $HPCENV_STAGE on each node.")] = None,
    snapshot: Annotated[bool, flag("--snapshot", "Run the code as it is now, even if you edit it later.")] = False,
    distributed: Annotated[bool, flag("--distributed", "Start the command on every node, or as every task.")] = False,
    local: options.Local = False,
    ignore_misfit: Annotated[bool, _IGNORE_MISFIT] = False,
    binds: options.Binds = None,
    array: Annotated[
        str | None, option("INDEXES", "Run a job array, such as 0-99%10.", "--array", "-a", group=options.SLURM)
    ] = None,
    dependency: Annotated[
        str | None, option("LIST", "Wait for jobs, such as afterany:123.", "--dependency", "-d", group=options.SLURM)
    ] = None,
    stdout: Annotated[
        str | None, option("FILE", "Write the log here, such as logs/%j.out.", "--output", "-o", group=options.SLURM)
    ] = None,
    stderr: Annotated[
        str | None, option("FILE", "Write the errors here instead.", "--error", "-e", group=options.SLURM)
    ] = None,
    requeue: Annotated[
        bool, flag("--requeue", "Send SIGUSR1 before the time limit, then queue the job again.", group=_REQUEUE)
    ] = False,
    signal_before: Annotated[
        int, option("SECONDS", "Send the signal this long before the limit.", min=10, max=65535, group=_REQUEUE)
    ] = 120,
    max_requeues: Annotated[int, option("N", "Queue it again at most N times.", min=0, group=_REQUEUE)] = 10,
    env: Annotated[str | None, _ENV] = None,
    data: Annotated[str | None, option("DIR", "Set $HPCENV_DATA to this folder.", group=_JOB_FILE)] = None,
    settings: Annotated[list[str] | None, option("NAME=VALUE", "Set a variable.", "--set", group=_JOB_FILE)] = None,
) -> None:
    """Run a command, an sbatch script or a job file as a Slurm job."""
    # Imported late, so that --help is quick.
    from hpcenv.spec.text import is_batch_script

    if dependency:
        resources = resources.over(hpcenv.Resources.from_flags(sbatch=[f"--dependency={dependency}"]))
    output = None if options.wants_json() else _write_log_if_open
    for_commands = {"--requeue": requeue, "--snapshot": snapshot, "--distributed": distributed}
    logs = {"--output": stdout, "--error": stderr}
    if is_batch_script(Path(subject)) and subject not in environment_names():
        if snapshot:
            fix = f"give its #SBATCH options as flags, in `hpcenv submit NAME --snapshot FLAGS -- bash {subject}`"
            raise InputError("--snapshot cannot be used with a script", fix=fix)
        _reject({**for_commands, "--data": data, "--set": settings}, used_with="a script")
        log_options = [f"{name}={value}" for name, value in logs.items() if value]
        resources = resources.over(hpcenv.Resources.from_flags(sbatch=log_options))
        job = hpcenv.submit_script(
            subject, command or (), environment=env, array=array,
            resources=resources, after=after or (), stage=stage or (), binds=binds or (), local=local, wait=wait,
            dry_run=dry_run, ignore_misfit=ignore_misfit, output=output, **site_and_progress(),
        )  # fmt: skip
    elif command:
        _reject({"--env": env, "--data": data, "--set": settings}, used_with="a command")
        job = hpcenv.submit(
            subject, command, array=array, requeue=requeue, signal_before=signal_before, max_requeues=max_requeues,
            snapshot=snapshot, distributed=distributed, stdout=stdout, stderr=stderr,
            resources=resources, after=after or (), stage=stage or (), binds=binds or (), local=local, wait=wait,
            dry_run=dry_run, ignore_misfit=ignore_misfit, output=output, **site_and_progress(),
        )  # fmt: skip
    else:
        _reject({"--array": array, **for_commands, **logs}, used_with="a job file")
        job = hpcenv.submit_file(
            subject, environment=env, data=data, variables=_parse_variables(settings or []),
            resources=resources, after=after or (), stage=stage or (), binds=binds or (), local=local, wait=wait,
            dry_run=dry_run, ignore_misfit=ignore_misfit, output=output, **site_and_progress(),
        )  # fmt: skip
    _show_submitted(job)


def resubmit(
    job: JobId,
    resources: "hpcenv.Resources",
    failed: Annotated[bool, flag("--failed", "Run only the tasks of an array that failed.")] = False,
    wait: _Wait = False,
    ignore_misfit: options.IgnoreMisfit = False,
) -> None:
    """Run a job again, in the same build and snapshot. Slurm options replace those that it had."""
    output = None if options.wants_json() else _write_log_if_open
    submitted = hpcenv.resubmit(
        job, resources=resources, failed=failed, wait=wait, ignore_misfit=ignore_misfit, output=output,
        **site_and_progress(),
    )  # fmt: skip
    _show_submitted(submitted)


def _show_submitted(job: "hpcenv.Submitted") -> None:
    if options.wants_json() or not job.ended:
        with discard_if_closed(sys.stdout):
            views.show(job, views.jobs.submitted)
    else:
        console.print(*views.jobs.ended(job), sep="\n")
    if job.ended and job.state != "COMPLETED":
        sys.exit(job.exit_code or 1)


def _write_log_if_open(stream: str, data: bytes) -> None:
    """Go on waiting when the reader of a pipe has gone, so that the exit status is still the job's."""
    with discard_if_closed(sys.stdout if stream == "stdout" else sys.stderr):
        views.jobs.write_log(stream, data)


def _reject(values: dict[str, object], *, used_with: str) -> None:
    if given := [name for name, value in values.items() if value]:
        raise InputError(f"{' and '.join(given)} cannot be used with {used_with}", fix="see `hpcenv submit --help`")


def _parse_variables(settings: list[str]) -> dict[str, str]:
    variables = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {name} has no value", fix=f"write it as --set {name}=VALUE")
        variables[name] = value
    return variables


def jobs(
    last: Annotated[int | None, option("N", "Show only the last N of the jobs that have ended.", min=0)] = None,
    include_plain: Annotated[bool, flag("--all", "Also list your other Slurm jobs of the last week.")] = False,
    clusters: Annotated[
        str | None, option("NAMES", "Show only the jobs of these clusters.", "--clusters", "-M")
    ] = None,
) -> None:
    """List the jobs that hpcenv submitted, and their states."""
    listing = hpcenv.list_jobs(last=last, include_plain=include_plain, clusters=clusters, **site_and_progress())
    views.show(listing, views.jobs.listing)


def logs(
    job: LastJob = None,
    follow: Annotated[bool, flag("--follow", "Keep printing new output until the job ends.", "-f")] = False,
    task: Annotated[str | None, option("INDEX|NAME", "Only this array index, role, or task such as worker-0.")] = None,
    only_stdout: Annotated[bool | None, flag("--stdout/--stderr", "Print only this stream, on stdout.")] = None,
    last: Annotated[int | None, option("N", "Print only the last N lines.", "--tail", "-n", min=0)] = None,
) -> None:
    """Print a job's output on stdout, and its errors on stderr."""
    stream: Literal["stdout", "stderr"] | None = None
    if only_stdout is not None:
        stream = "stdout" if only_stdout else "stderr"

    def write(source: str, data: bytes) -> None:
        views.jobs.write_log("stdout" if stream else source, data)

    output = None if options.wants_json() else write
    result = hpcenv.logs(job, task=task, stream=stream, last=last, follow=follow, output=output, **site_and_progress())
    views.show(result)


def _job_ids(word: str) -> list[str]:
    """Split a list with commas, or squeue's form for the tasks of an array, 123_[4-7%2]."""
    if match := re.fullmatch(r"(\d+)_\[(.+)\]", word):
        from hpcenv.spec.job import Array

        return [f"{match[1]}_{index}" for index in Array.checked(match[2]).indices]
    return [job_id for job_id in word.split(",") if job_id]


def cancel(jobs: Annotated[list[str], argument("JOB...", "Job ids, from `hpcenv jobs --all`.")]) -> int:
    """Cancel jobs, or tasks of a job array, such as 123_4."""
    ids = list(dict.fromkeys(job_id for word in jobs for job_id in _job_ids(word))) or jobs
    if len(ids) == 1:
        views.show(hpcenv.cancel(ids[0], **site_and_progress()), views.jobs.status)
        return 0
    statuses, problems = [], []
    for job_id in ids:
        # One wrong id must not leave the other jobs running.
        try:
            statuses.append(hpcenv.cancel(job_id, **site_and_progress()))
        except HpcenvError as error:
            problems.append(f"{error.message}; {error.fix}")
    views.show(hpcenv.JobListing(jobs=tuple(statuses), problems=tuple(problems)), views.jobs.cancelled)
    return 1 if problems else 0
