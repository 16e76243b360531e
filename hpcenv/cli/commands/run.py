"""Commands that use and list environments."""

import shlex
import sys
from typing import Annotated, Literal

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


@app.command()
def module(
    name: EnvironmentName,
    language: Annotated[Literal["lua", "tcl"] | None, typer.Option("--format", help="Lua where there is Lmod.")] = None,
    folder: Annotated[str | None, typer.Option("-o", "--output", metavar="DIR", help="The folder for it.")] = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a modulefile, so that `module load NAME` activates an environment."""
    written = hpcenv.write_module(name, language=language, folder=folder, site=site, progress=progress)
    views.show(written, views.environments.module, as_json=as_json)


@app.command()
def kernel(
    name: EnvironmentName,
    title: Annotated[str | None, typer.Option("--display-name", metavar="TEXT", help="What Jupyter calls it.")] = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Register an environment as a Jupyter kernel."""
    views.show(
        hpcenv.register_kernel(name, title=title, site=site, progress=progress),
        views.environments.kernel,
        as_json=as_json,
    )
