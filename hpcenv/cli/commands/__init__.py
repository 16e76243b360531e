"""The commands. Each calls the API, prints the result and may return an exit status. Its docstring is its help."""

from collections.abc import Sequence
from typing import Annotated

import typer

import hpcenv
from hpcenv import command_log
from hpcenv.cli import terminal
from hpcenv.cli.commands import bench, create, environments, interactive, jobs, run, site, usage, verify
from hpcenv.cli.options import CommandFunction, add_shared_options
from hpcenv.cli.usage import VERBOSE_FLAGS, Command, Group

_CLUSTER = "Examine the cluster and measure speed"
# The headings of `hpcenv --help`, in the order in which a new user needs them.
_COMMANDS: dict[str, tuple[CommandFunction, ...]] = {
    "Create an environment": (
        create.recipes, create.create, create.pull_container, create.build_container, create.adopt
    ),
    "Test it": (verify.check, verify.verify, bench.classify),
    "Use it": (run.run, run.activate, interactive.shell, interactive.serve, interactive.attach, run.kernel, run.module),
    "Run jobs": (
        jobs.submit, jobs.resubmit, jobs.jobs, jobs.logs, verify.explain, usage.usage, jobs.cancel, run.render,
    ),
    "Manage environments": (
        environments.list_, environments.info, environments.add, environments.uninstall, environments.upgrade,
        environments.rollback, environments.repair, environments.remove, environments.clean,
    ),
    "Copy an environment to another machine": (environments.lock, environments.export, environments.import_),
    _CLUSTER: (verify.gpus,),
}  # fmt: skip
_BENCH = (bench.run, bench.list_, bench.compare, bench.report, bench.export, bench.import_)
_GROUPS = (
    ("site", "Set up and show the site profile (the cluster's settings).", (site.init, site.probe, site.show)),
    ("bench", "Measure and compare training speed, and find slow nodes.", _BENCH),
)
_WITHOUT_SITE = (create.recipes, verify.gpus, site.init)
_WITHOUT_JSON = (run.run, interactive.shell)
_WITH_JOB_ID = (jobs.logs, jobs.cancel, interactive.attach, verify.explain, usage.usage)


def app_for(name: str) -> typer.Typer:
    """An app with only the command `name`, or else with all: preparing them all takes longer than most take to run."""
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    app = typer.Typer(cls=Group, context_settings=settings, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(main)
    for heading, functions in _COMMANDS.items():
        _register(app, [function for function in functions if _name_of(function) == name], heading)
    if app.registered_commands:
        return app
    for heading, functions in _COMMANDS.items():
        _register(app, functions, heading)
    for group_name, text, functions in _GROUPS:
        group = typer.Typer(cls=Group, help=text)
        _register(group, functions, "Commands")
        app.add_typer(group, name=group_name, rich_help_panel=_CLUSTER)
    return app


def _register(app: typer.Typer, functions: Sequence[CommandFunction], heading: str) -> None:
    for function in functions:
        command = add_shared_options(
            function,
            site=function not in _WITHOUT_SITE,
            json=function not in _WITHOUT_JSON,
            job_id=function in _WITH_JOB_ID,
        )
        app.command(_name_of(function), cls=Command, rich_help_panel=heading)(command)


def _name_of(function: CommandFunction) -> str:
    return function.__name__.removesuffix("_").replace("_", "-")


def _print_version(enabled: bool) -> None:
    if enabled:
        print(f"hpcenv {hpcenv.__version__}")
        raise typer.Exit


def _show_commands(context: typer.Context, enabled: bool) -> None:
    if enabled:
        context.find_root().with_resource(command_log.watch(terminal.print_command))


def main(
    verbose: Annotated[
        bool,
        typer.Option(*VERBOSE_FLAGS, callback=_show_commands, expose_value=False, help="Show each command it runs."),
    ] = False,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Create deep-learning environments on a Slurm cluster, test them on its GPUs, and run jobs in them.

    For the options of a command, run `hpcenv COMMAND --help`.
    """
