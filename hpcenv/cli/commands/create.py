"""Commands that make environments."""

from typing import Annotated, Any, Literal

import typer

import hpcenv
from hpcenv.cli import views
from hpcenv.cli.options import (
    AsJob,
    AsOf,
    Force,
    IgnoreMisfit,
    Image,
    JsonFlag,
    Modules,
    NewName,
    NoHttps,
    Pack,
    Prefix,
    Python,
    Site,
    Solve,
    slurm_flags,
    target_flags,
)
from hpcenv.cli.terminal import progress

app = typer.Typer()


@app.command()
@slurm_flags
@target_flags
def create(
    recipe: Annotated[
        str, typer.Argument(metavar="RECIPE|FILE", help="See `hpcenv recipes`; tf2.15_gpu; or a project's file.")
    ],
    *,
    resources: "hpcenv.Resources",
    target: "hpcenv.Target | None",
    name: NewName = None,
    modules: Modules = None,
    cuda: Annotated[Literal["conda", "modules"] | None, typer.Option(help="Where CUDA is to come from.")] = None,
    python: Python = None,
    as_of: AsOf = None,
    pack: Pack = False,
    solve: Solve = False,
    force: Force = False,
    verify: Annotated[bool, typer.Option("--verify", help="Then verify it, with the Slurm flags given.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the packages; uses no network.")] = False,
    ignore_misfit: IgnoreMisfit = False,
    as_job: AsJob = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Build a conda and pip environment, and prove that its framework imports."""
    shared: dict[str, Any] = {"name": name, "modules": modules or (), "cuda": cuda, "solve": solve, "site": site}
    shared |= {"resources": resources, "target": target, "ignore_misfit": ignore_misfit, "progress": progress}
    shared |= {"python": python, "as_of": as_of, "pack": pack}
    if dry_run:
        views.show(hpcenv.plan(recipe, **shared), views.environments.plan, as_json=as_json)
        return
    made = hpcenv.create(recipe, force=force, as_job=as_job, verify=verify, **shared)
    views.show(made, views.environments.made, as_json=as_json)
    raise typer.Exit(1 if made.verification and not made.verification.ok else 0)


@app.command()
@slurm_flags
def pull_container(
    source: Annotated[str, typer.Argument(metavar="RECIPE|URI", help="See `hpcenv recipes`; or docker://IMAGE:TAG.")],
    *,
    resources: "hpcenv.Resources",
    name: NewName = None,
    modules: Modules = None,
    no_https: NoHttps = False,
    force: Force = False,
    as_job: AsJob = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Pull a container image, with Apptainer or Singularity."""
    made = hpcenv.pull_container(
        source,
        name=name,
        modules=modules or (),
        no_https=no_https,
        force=force,
        as_job=as_job,
        resources=resources,
        site=site,
        progress=progress,
    )
    views.show(made, views.environments.made, as_json=as_json)


@app.command()
@slurm_flags
@target_flags
def build_container(
    source: Annotated[str, typer.Argument(metavar="RECIPE|DEF", help="What `create` takes, or a definition file.")],
    *,
    resources: "hpcenv.Resources",
    target: "hpcenv.Target | None",
    name: NewName = None,
    base: Annotated[str | None, typer.Option(metavar="IMAGE", help="A URI, SIF file or container to build on.")] = None,
    python: Python = None,
    as_of: AsOf = None,
    modules: Modules = None,
    solve: Solve = False,
    no_https: NoHttps = False,
    force: Force = False,
    ignore_misfit: IgnoreMisfit = False,
    as_job: AsJob = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Build a container image with a recipe's locked packages, or from a definition file."""
    what: dict[str, Any] = {"name": name, "base": base, "python": python, "as_of": as_of, "modules": modules or ()}
    how: dict[str, Any] = {"solve": solve, "no_https": no_https, "force": force, "ignore_misfit": ignore_misfit}
    made = hpcenv.build_container(
        source, **what, **how, as_job=as_job, resources=resources, target=target, site=site, progress=progress
    )
    views.show(made, views.environments.made, as_json=as_json)


@app.command()
def adopt(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name to give it.")],
    prefix: Prefix = None,
    image: Image = None,
    modules: Modules = None,
    force: Force = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Name an environment or image that you already have, so that every command works on it."""
    made = hpcenv.adopt(
        name, prefix=prefix, image=image, modules=modules or (), force=force, site=site, progress=progress
    )
    views.show(made, views.environments.made, as_json=as_json)


@app.command()
def recipes(as_json: JsonFlag = False) -> None:
    """List the recipes that environments can be made from."""
    listing = hpcenv.list_recipes()
    views.show(listing, views.environments.recipes, as_json=as_json)
    for problem in listing.problems:
        progress.warn(problem)
