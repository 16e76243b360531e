"""The arguments and flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

import hpcenv

EnvironmentName = Annotated[str, typer.Argument(metavar="NAME", help="An environment, as in `hpcenv list`.")]
Command = Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="What to run in it.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Site = Annotated[str | None, typer.Option("--site", metavar="NAME|FILE", help="The site profile, if not HPCENV_SITE.")]
NewName = Annotated[str | None, typer.Option("--name", metavar="NAME", help="The name to give it.")]
Modules = Annotated[list[str] | None, typer.Option("--module", metavar="MODULE", help="Load a module; repeatable.")]
Binds = Annotated[
    list[str] | None, typer.Option("--bind", metavar="FOLDER[:TARGET]", help="Mount this in a container; repeatable.")
]
Force = Annotated[bool, typer.Option("--force", help="Make it anew, whatever has that name now.")]
AsJob = Annotated[bool, typer.Option("--as-job", help="Install on a compute node, as a Slurm job.")]

_SLURM = {
    "partition": ("-p", "NAME", "With none, the site chooses."),
    "gres": (None, "GRES", "Such as gpu:1 or gpu:v100:2."),
    "gpus": ("-G", "[MODEL:]N", "GPUs for the whole job."),
    "gpus_per_node": (None, "[MODEL:]N", "GPUs on each node."),
    "time": ("-t", "TIME", "Such as 30, 1:30:00 or 2-00:00."),
    "mem": (None, "SIZE", "Memory on each node, such as 8G."),
    "mem_per_cpu": (None, "SIZE", "Memory for each CPU."),
    "cpus_per_task": ("-c", "N", "CPUs for each task."),
    "nodes": ("-N", "N", "Nodes."),
    "ntasks_per_node": (None, "N", "Tasks on each node."),
    "account": ("-A", "NAME", "The account to charge."),
    "qos": ("-q", "NAME", "The quality of service."),
    "constraint": ("-C", "FEATURES", "Features that the nodes must have."),
    "job_name": ("-J", "NAME", "The job's name."),
    "sbatch": (None, "--OPTION=VALUE", "Any other option of sbatch; repeatable."),
}


def _slurm_parameter(name: str) -> inspect.Parameter:
    short, metavar, text = _SLURM[name]
    flags = filter(None, [f"--{name.replace('_', '-')}", short])
    option = typer.Option(*flags, metavar=metavar, help=text, rich_help_panel="Slurm, spelt as for sbatch")
    kind: Any = list[str] | None if name == "sbatch" else str | None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def slurm_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command sbatch's flags, which reach it as its one `resources` argument."""

    @functools.wraps(command)
    def with_resources(**values: Any) -> None:
        flags = {name: value for name in _SLURM if (value := values.pop(name)) is not None}
        command(resources=hpcenv.Resources.from_flags(**flags), **values)

    own = [one for one in inspect.signature(command).parameters.values() if one.name != "resources"]
    parameters = [*own, *map(_slurm_parameter, _SLURM)]
    with_resources.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_resources.__annotations__ = {one.name: one.annotation for one in parameters}
    return with_resources
