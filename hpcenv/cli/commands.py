"""The commands. Each parses, calls and prints."""

import shlex
import sys
from typing import Annotated, Literal

import typer

import hpcenv
from hpcenv.cli import views
from hpcenv.cli.entry import become
from hpcenv.cli.options import (
    AsJob,
    Binds,
    Command,
    EnvironmentName,
    Force,
    JsonFlag,
    Modules,
    NewName,
    Site,
    slurm_flags,
)
from hpcenv.cli.terminal import TerminalProgress

app = typer.Typer(pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]})
progress = TerminalProgress()


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hpcenv {hpcenv.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Deep-learning environments for Slurm clusters that provably work on the GPU."""


@app.command()
@slurm_flags
def create(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE|FILE", help="See `hpcenv recipes`; or an environment.yml.")],
    *,
    resources: "hpcenv.Resources",
    name: NewName = None,
    modules: Modules = None,
    cuda: Annotated[Literal["conda", "modules"] | None, typer.Option(help="Where CUDA is to come from.")] = None,
    solve: Annotated[bool, typer.Option("--solve", help="Solve afresh instead of using the recipe's pins.")] = False,
    force: Force = False,
    verify: Annotated[bool, typer.Option("--verify", help="Then verify it, with the Slurm flags given.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the packages; uses no network.")] = False,
    as_job: AsJob = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Build a conda and pip environment, and prove that its framework imports."""
    if dry_run:
        plan = hpcenv.plan(
            recipe, name=name, modules=modules or (), cuda=cuda, solve=solve, site=site, progress=progress
        )
        views.show(plan, views.plan, as_json=as_json)
        return
    made = hpcenv.create(
        recipe,
        name=name,
        modules=modules or (),
        cuda=cuda,
        solve=solve,
        force=force,
        as_job=as_job,
        verify=verify,
        resources=resources,
        site=site,
        progress=progress,
    )
    views.show(made, views.made, as_json=as_json)
    raise typer.Exit(1 if made.verification and not made.verification.ok else 0)


@app.command()
@slurm_flags
def pull_container(
    source: Annotated[str, typer.Argument(metavar="RECIPE|URI", help="See `hpcenv recipes`; or docker://IMAGE:TAG.")],
    *,
    resources: "hpcenv.Resources",
    name: NewName = None,
    modules: Modules = None,
    no_https: Annotated[bool, typer.Option("--no-https", help="The registry speaks plain HTTP.")] = False,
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
    views.show(made, views.made, as_json=as_json)


@app.command()
@slurm_flags
def verify(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="With none: the active one, or all that suit.")
    ] = None,
    *,
    resources: "hpcenv.Resources",
    local: Annotated[bool, typer.Option("--local", help="Run on this machine, not as a job.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Train for 10 epochs on all of Fashion-MNIST.")] = False,
    binds: Binds = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Prove in a job that environments train, on the GPU if one is requested."""
    result = hpcenv.verify_environments(
        names or (), resources=resources, local=local, full=full, binds=binds or (), site=site, progress=progress
    )
    views.show(result, views.verification, as_json=as_json)
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def run(name: EnvironmentName, command: Command, binds: Binds = None, site: Site = None) -> None:
    """Run a command in an environment, on this machine."""
    become(hpcenv.command_line(name, command, binds=binds or (), site=site, progress=progress))


@app.command()
@slurm_flags
def render(
    name: EnvironmentName,
    command: Command,
    *,
    resources: "hpcenv.Resources",
    binds: Binds = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a complete sbatch script that runs a command in an environment."""
    script = hpcenv.render_script(name, command, resources=resources, binds=binds or (), site=site, progress=progress)
    views.script(name, script, as_json=as_json)


@app.command()
def activate(name: EnvironmentName, binds: Binds = None, site: Site = None, as_json: JsonFlag = False) -> None:
    """Print shell code that activates an environment: eval "$(hpcenv activate NAME)"."""
    views.script(name, hpcenv.activate(name, binds=binds or (), site=site, progress=progress), as_json=as_json)
    if sys.stdout.isatty() and not as_json:
        progress.warn(f'that was only printed; to activate it, run: eval "$(hpcenv {shlex.join(sys.argv[1:])})"')


@app.command("list")
def list_environments(site: Site = None, as_json: JsonFlag = False) -> None:
    """List the environments."""
    listing = hpcenv.list_environments(site=site)
    views.show(listing, views.listing, as_json=as_json)
    for problem in listing.problems:
        progress.warn(problem)


@app.command()
def info(name: EnvironmentName, site: Site = None, as_json: JsonFlag = False) -> None:
    """Show an environment: its origin, its packages and its latest verdict."""
    views.show(hpcenv.info(name, site=site), views.environment, as_json=as_json)


@app.command()
def remove(name: EnvironmentName, site: Site = None, as_json: JsonFlag = False) -> None:
    """Delete an environment, keeping any build that a job still uses."""
    views.show(hpcenv.remove(name, site=site, progress=progress), views.removal, as_json=as_json)


@app.command()
def recipes(as_json: JsonFlag = False) -> None:
    """List the recipes that `create` and `pull-container` take."""
    listing = hpcenv.list_recipes()
    views.show(listing, views.recipes, as_json=as_json)
    for problem in listing.problems:
        progress.warn(problem)


@app.command()
def gpus(
    source: Annotated[
        str | None, typer.Option("--from", metavar="FILE", help="Read saved nvidia-smi output; - is standard input.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List this node's NVIDIA GPUs, and anything wrong with them."""
    inventory = hpcenv.gpus(source)
    views.show(inventory, views.gpus, as_json=as_json)
    raise typer.Exit(1 if inventory.problems else 0)
