"""Commands that test environments and nodes, and explain failures."""

from typing import Annotated

import hpcenv
from hpcenv.cli import options, views
from hpcenv.cli.options import argument, flag, name_argument, option, site_and_progress
from hpcenv.cli.terminal import confirm


def check(
    subject: Annotated[
        str, name_argument("NAME|RECIPE|PATH", "An environment, recipe, project file, image or sbatch script.")
    ],
    resources: "hpcenv.Resources",
    target: "hpcenv.Target | None",
    modules: options.Modules = None,
    resolve: options.Resolve = False,
    as_of: options.AsOf = None,
) -> int:
    """Check an sbatch script, or that packages fit the GPUs, without a job."""
    fit = hpcenv.check(
        subject, resources=resources, target=target, modules=modules or (), resolve=resolve, as_of=as_of,
        **site_and_progress(),
    )  # fmt: skip
    if isinstance(fit, hpcenv.ScriptFit):
        views.show(fit, views.verify.script_fit)
    else:
        views.show(fit, views.environments.resolved_fit if resolve else views.verify.fit)
    return 0 if fit.ok else 1


def verify(
    resources: "hpcenv.Resources",
    names: Annotated[
        list[str] | None,
        name_argument("[NAME...]", "Environments. Default: the active one, or else all that match the Slurm options."),
    ] = None,
    prefix: options.Prefix = None,
    image: options.Image = None,
    local: options.Local = False,
    full: Annotated[bool, flag("--full", "Train longer: 10 epochs on all of Fashion-MNIST.")] = False,
    each_node: Annotated[bool, flag("--each-node", "Run one job on each node that matches the Slurm options.")] = False,
    at_once: options.AtOnce = 8,
    deadline: options.Deadline = 30,
    yes: options.Yes = False,
    junit: Annotated[str | None, option("FILE", "Also write the results as JUnit XML.")] = None,
    binds: options.Binds = None,
) -> int:
    """Test by training in a job. For a GPU, add --gres gpu:1. To test between nodes, add -N 2."""
    result = hpcenv.verify_environments(
        names or (),
        prefix=prefix,
        image=image,
        resources=resources,
        local=local,
        full=full,
        binds=binds or (),
        each_node=each_node,
        at_once=at_once,
        deadline=deadline,
        confirm=None if yes else confirm,
        junit=junit,
        **site_and_progress(),
    )
    views.show(result, views.verify.verification)
    return 0 if result.ok else 1


def explain(
    source: Annotated[
        str | None, argument("[JOB|PATH]", "A job id or folder, a log, a script, or a bundle. Default: your last job.")
    ] = None,
    bundle: Annotated[str | None, option("FILE", "Also write a file for your support team, without secrets.")] = None,
) -> None:
    """Show why a job failed or does not start, and the fix."""
    views.show(hpcenv.explain(source, bundle=bundle, **site_and_progress()), views.verify.explanation)


def gpus(
    source: Annotated[str | None, option("FILE", "Read saved nvidia-smi output. Use - for stdin.", "--from")] = None,
) -> int:
    """List this machine's NVIDIA GPUs, and their problems."""
    inventory = hpcenv.gpus(source)
    views.show(inventory, views.site.gpus)
    return 1 if inventory.problems else 0
