"""Commands that open a shell or start a service on a compute node."""

import sys
from typing import Annotated, Literal

import hpcenv
from hpcenv.cli import options, views
from hpcenv.cli.options import JobId, argument, flag, option, site_and_progress


def shell(
    name: options.Name,
    resources: "hpcenv.Resources",
    keep: Annotated[bool, flag("--keep", "Keep the job after you exit. Return with `hpcenv attach`.")] = False,
    idle: Annotated[float, option("MINUTES", "With --keep: end the job if it is unused this long.", min=0.1)] = 30,
    local: options.Local = False,
    ignore_misfit: options.IgnoreMisfit = False,
    binds: options.Binds = None,
) -> None:
    """Open a shell in an environment, on a compute node."""
    status = hpcenv.shell(
        name, keep=keep, idle_minutes=idle, local=local, ignore_misfit=ignore_misfit,
        resources=resources, binds=binds or (), **site_and_progress(),
    )  # fmt: skip
    sys.exit(status)


def attach(job: JobId) -> None:
    """Connect again to a job from `shell --keep` or `serve`."""
    result = hpcenv.attach(job, **site_and_progress())
    if isinstance(result, int):
        sys.exit(result)
    views.show(result, views.jobs.service)


def serve(
    service: Annotated[
        Literal["jupyter", "tensorboard", "vscode"], argument("jupyter|tensorboard|vscode", "The program to start.")
    ],
    name: options.Name,
    resources: "hpcenv.Resources",
    logdir: Annotated[str | None, option("DIR", "The logs for TensorBoard. Default: the current folder.")] = None,
    local: options.Local = False,
    binds: options.Binds = None,
) -> None:
    """Start JupyterLab, TensorBoard or VS Code on a compute node."""
    job = hpcenv.serve(
        service, name, resources=resources, logdir=logdir, binds=binds or (), local=local, **site_and_progress()
    )
    views.show(job, views.jobs.submitted)
