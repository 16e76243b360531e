"""Commands that enter an environment, or write a file that enters it."""

import shlex
import sys
from typing import Annotated, Literal

import hpcenv
from hpcenv.cli import options, views
from hpcenv.cli.entry import become
from hpcenv.cli.options import option, site_and_progress
from hpcenv.cli.terminal import progress


def run(name: options.Name, command: options.Command, binds: options.Binds = None) -> None:
    """Run a command in an environment, on this machine."""
    become(hpcenv.command_line(name, command, binds=binds or (), **site_and_progress()))


def render(
    name: options.Name, command: options.Command, resources: "hpcenv.Resources", binds: options.Binds = None
) -> None:
    """Print an sbatch script for a command, without submitting."""
    script = hpcenv.render_script(name, command, resources=resources, binds=binds or (), **site_and_progress())
    views.show_script(name, script)


def activate(name: options.Name, binds: options.Binds = None) -> None:
    """Activate an environment: eval "$(hpcenv activate NAME)"."""
    views.show_script(name, hpcenv.activate(name, binds=binds or (), **site_and_progress()))
    if sys.stdout.isatty() and not options.wants_json():
        progress.warn(f'{name} is not active yet; to activate it, run: eval "$(hpcenv {shlex.join(sys.argv[1:])})"')


def module(
    name: options.Name,
    language: Annotated[
        Literal["lua", "tcl"] | None, option("lua|tcl", "Default: lua with Lmod, and tcl without it.", "--format")
    ] = None,
    folder: Annotated[str | None, option("DIR", "Write the modulefile in this folder.", "-o", "--output")] = None,
) -> None:
    """Write a modulefile, so that `module load NAME` works."""
    written = hpcenv.write_module(name, language=language, folder=folder, **site_and_progress())
    views.show(written, views.environments.module)


def kernel(
    name: options.Name, display_name: Annotated[str | None, option("TEXT", "The name that Jupyter shows.")] = None
) -> None:
    """Add an environment to Jupyter as a kernel."""
    written = hpcenv.register_kernel(name, title=display_name, **site_and_progress())
    views.show(written, views.environments.kernel)
