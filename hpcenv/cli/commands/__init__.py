"""The commands. Each parses, calls and prints."""

import shutil
from typing import Annotated

import typer

import hpcenv
from hpcenv.cli.commands import bench, create, environments, jobs, run, site, verify

_GROUPS = (create, verify, jobs, run, environments)


def app_for(verb: str) -> typer.Typer:
    """Every command or, if `verb` is one, that alone: typer takes longer to prepare them all than most take to run."""
    app = typer.Typer(pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]})
    # rich would cut the flags' names short.
    if shutil.get_terminal_size().columns < 80:
        app.rich_markup_mode = None
    app.callback()(main)
    app.registered_commands = [
        command
        for group in _GROUPS
        for command in group.app.registered_commands
        if command.callback and verb == (command.name or command.callback.__name__.replace("_", "-"))
    ]
    if not app.registered_commands:
        for group in _GROUPS:
            app.add_typer(group.app)
        app.add_typer(bench.app, name="bench", help="Time a stack, compare it, and find slow nodes.")
        app.add_typer(site.app, name="site", help="Describe this cluster: its profile and its nodes.")
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"hpcenv {hpcenv.__version__}")
        raise typer.Exit


def main(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Deep-learning environments for Slurm clusters that provably work on the GPU."""
