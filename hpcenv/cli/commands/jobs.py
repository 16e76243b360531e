"""Commands that run the user's work as jobs."""

import sys
from typing import Annotated, Any, Literal

import typer

import hpcenv
from hpcenv.cli import views
from hpcenv.cli.options import Binds, EnvironmentName, JsonFlag, Local, Site, environments, slurm_flags
from hpcenv.cli.terminal import progress, say_lines
from hpcenv.errors import InputError

app = typer.Typer()

JobId = Annotated[str, typer.Argument(metavar="JOB", help="As in `hpcenv jobs`.")]
IgnoreMisfit = Annotated[bool, typer.Option("--ignore-misfit", help="Go ahead even if no node fits the environment.")]


def _refuse(given: dict[str, object], form: str) -> None:
    if flags := [flag for flag, value in given.items() if value]:
        raise InputError(f"{' and '.join(flags)} cannot be used with {form}", fix="see `hpcenv submit --help`")


@app.command()
@slurm_flags
def submit(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="NAME|JOBFILE", help="An environment, or a job file with roles.", autocompletion=environments
        ),
    ],
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="What to run in NAME.")] = None,
    *,
    resources: "hpcenv.Resources",
    array: Annotated[str | None, typer.Option("--array", "-a", metavar="SPEC", help="Such as 0-99%10.")] = None,
    after: Annotated[
        list[str] | None, typer.Option(metavar="JOB", help="Start once it has succeeded; repeatable.")
    ] = None,
    dependency: Annotated[str | None, typer.Option("--dependency", "-d", metavar="LIST", help="As for sbatch.")] = None,
    requeue: Annotated[
        bool, typer.Option("--requeue", help="Send SIGUSR1 before the time limit, and run again.")
    ] = False,
    signal_before: Annotated[int, typer.Option(metavar="SECONDS", min=10, max=65535, help="With --requeue.")] = 120,
    max_requeues: Annotated[int, typer.Option(metavar="N", min=0, help="With --requeue.")] = 10,
    stage: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Copy to $HPCENV_STAGE on each node first.")
    ] = None,
    environment: Annotated[
        str | None,
        typer.Option("--env", metavar="NAME", help="For every role of a job file.", autocompletion=environments),
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="DIR", help="A job file's $HPCENV_DATA.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A job file's variable.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show its output, and return its status.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the roles and the script.")] = False,
    local: Local = False,
    ignore_misfit: IgnoreMisfit = False,
    binds: Binds = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a command or a job file as a batch job, and print its id."""
    if dependency:
        resources = resources.over(hpcenv.Resources.from_flags(sbatch=[f"--dependency={dependency}"]))
    shared: dict[str, Any] = {"resources": resources, "after": after or (), "stage": stage or (), "binds": binds or ()}
    shared |= {"local": local, "wait": wait, "dry_run": dry_run, "ignore_misfit": ignore_misfit, "site": site}
    shared |= {"progress": progress, "output": None if as_json else views.jobs.write_log}
    if command:
        _refuse({"--env": environment, "--data": data, "--set": settings}, "a command")
        again: dict[str, Any] = {"requeue": requeue, "signal_before": signal_before, "max_requeues": max_requeues}
        job = hpcenv.submit(subject, command, array=array, **shared | again)
    else:
        _refuse({"--array": array, "--requeue": requeue}, "a job file")
        variables = {
            name if equals else f"{name} ": value
            for name, equals, value in (one.partition("=") for one in settings or ())
        }
        job = hpcenv.submit_file(subject, environment=environment, data=data, variables=variables, **shared)
    if as_json or not job.ended:
        views.show(job, views.jobs.submitted, as_json=as_json)
    else:
        say_lines(views.jobs.conclusion(job))
    if job.ended and job.state != "COMPLETED":
        sys.exit(job.exit_code or 1)


@app.command()
def jobs(
    last: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Of those that have ended, only so many.")
    ] = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """List the jobs that hpcenv has submitted, with how each stands or ended."""
    views.show(hpcenv.list_jobs(last=last, site=site, progress=progress), views.jobs.listing, as_json=as_json)


@app.command()
def logs(
    job: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    task: Annotated[str | None, typer.Option(metavar="TASK", help="An array's index, a role, or worker-0.")] = None,
    only: Annotated[
        bool | None, typer.Option("--stdout/--stderr", help="Only that stream, on standard output.")
    ] = None,
    last: Annotated[int | None, typer.Option("--tail", "-n", metavar="N", min=0, help="Only the last lines.")] = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a job's standard output on standard output, and its errors on standard error."""
    stream: Literal["stdout", "stderr"] | None = None if only is None else "stdout" if only else "stderr"

    def write(kind: str, data: bytes) -> None:
        views.jobs.write_log("stdout" if stream else kind, data)

    output = None if as_json else write
    found = hpcenv.logs(
        job, task=task, stream=stream, last=last, follow=follow, output=output, site=site, progress=progress
    )
    views.show(found, lambda _: iter(()), as_json=as_json)


@app.command()
def cancel(job: JobId, site: Site = None, as_json: JsonFlag = False) -> None:
    """End a job, or one task of an array as JOB_TASK."""
    views.show(hpcenv.cancel(job, site=site, progress=progress), views.jobs.status, as_json=as_json)


@app.command()
@slurm_flags
def shell(
    name: EnvironmentName,
    *,
    resources: "hpcenv.Resources",
    keep: Annotated[bool, typer.Option("--keep", help="Hold the allocation, for `hpcenv attach`.")] = False,
    idle: Annotated[float, typer.Option(metavar="MINUTES", min=0.1, help="With --keep: give it back after this.")] = 30,
    local: Local = False,
    ignore_misfit: IgnoreMisfit = False,
    binds: Binds = None,
    site: Site = None,
) -> None:
    """Open an interactive shell in an environment, on a compute node."""
    how: dict[str, Any] = {"keep": keep, "idle_minutes": idle, "local": local, "ignore_misfit": ignore_misfit}
    sys.exit(hpcenv.shell(name, resources=resources, binds=binds or (), site=site, progress=progress, **how))


@app.command()
def attach(job: JobId, site: Site = None, as_json: JsonFlag = False) -> None:
    """Rejoin a kept session, or print again how to reach a service."""
    result = hpcenv.attach(job, site=site, progress=progress)
    if isinstance(result, int):
        sys.exit(result)
    views.show(result, views.jobs.service, as_json=as_json)


@app.command()
@slurm_flags
def serve(
    service: Annotated[Literal["jupyter", "tensorboard"], typer.Argument(metavar="jupyter|tensorboard")],
    name: EnvironmentName,
    *,
    resources: "hpcenv.Resources",
    logdir: Annotated[str | None, typer.Option(metavar="DIR", help="TensorBoard's logs, if not this folder.")] = None,
    local: Local = False,
    binds: Binds = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Start JupyterLab or TensorBoard on a compute node, and print how to reach it."""
    job = hpcenv.serve(
        service, name, resources=resources, logdir=logdir, binds=binds or (), local=local, site=site, progress=progress
    )
    views.show(job, views.jobs.submitted, as_json=as_json)
