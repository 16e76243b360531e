"""Commands that use, list and remove environments."""

import shlex
import sys

import typer

import hpcenv
from hpcenv.cli import views
from hpcenv.cli.entry import become
from hpcenv.cli.options import (
    Binds,
    Command,
    EnvironmentName,
    JsonFlag,
    Site,
    slurm_flags,
)
from hpcenv.cli.terminal import progress

app = typer.Typer()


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
