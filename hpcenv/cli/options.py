"""The arguments and options that several commands share."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal, TypedDict

import typer
from typer._click.globals import get_current_context

import hpcenv
from hpcenv import folders
from hpcenv.cli import terminal
from hpcenv.store.layout import Layout

CommandFunction = Callable[..., int | None]
GENERAL = "General options"
SLURM = "Slurm options (the same as for sbatch)"
_TARGET = "Describe a node, to use instead of this cluster's nodes"


def argument(value_name: str, text: str) -> object:
    return typer.Argument(metavar=value_name, help=text)


def name_argument(value_name: str, text: str) -> object:
    """An argument that the shell completes with the names of environments."""
    return typer.Argument(metavar=value_name, help=text, autocompletion=environment_names)


def option(value_name: str, text: str, *flags: str, group: str = "", **settings: Any) -> object:
    """An option that takes a value. Without `flags`, it is named for its parameter. `group` is its heading in help."""
    return typer.Option(*flags, metavar=value_name, help=text, rich_help_panel=group, **settings)


def flag(name: str, text: str, *aliases: str, group: str = "") -> object:
    return typer.Option(name, *aliases, help=text, rich_help_panel=group)


def environment_names() -> list[str]:
    """The names for the shell's completion, which must be quick and print no errors."""
    names: set[str] = set()
    with contextlib.suppress(OSError, ValueError, AttributeError, TypeError):
        for home in folders.homes():
            names.update(Layout(home).all_names())
    return sorted(names)


Name = Annotated[str, name_argument("NAME", "An environment from `hpcenv list`, or . for this project's.")]
JobId = Annotated[str, argument("JOB", "A job id, from `hpcenv jobs --all`.")]
LastJob = Annotated[str | None, argument("[JOB]", "A job id, from `hpcenv jobs --all`. Default: your last job.")]
Command = Annotated[list[str], argument("-- COMMAND...", "The command to run, with its own options.")]
_Json = Annotated[bool, flag("--json", "Print the result as JSON.", group=GENERAL)]
NewName = Annotated[str | None, option("NAME", "The name of the new environment.", "--name")]
Modules = Annotated[list[str] | None, option("MODULE", "Also load this module. Can be repeated.", "--module")]
Binds = Annotated[list[str] | None, option("DIR[:DEST]", "Mount a folder in the container. Can be repeated.", "--bind")]
Force = Annotated[bool, flag("--force", "Replace any environment with this name, even if it is the same.")]
AsJob = Annotated[bool, flag("--as-job", "Install on a compute node, in a Slurm job.")]
Pack = Annotated[bool, flag("--pack", "Store it as one squashfs file, to save inodes.")]
Python = Annotated[str | None, option("VERSION", "Use this version of Python.")]
AsOf = Annotated[str | None, option("YYYY-MM-DD", "Ignore PyPI packages released after this day; or `today`.")]
Resolve = Annotated[bool, flag("--resolve", "Solve the packages, to show exact versions and the download size.")]
Solve = Annotated[bool, flag("--solve", "Use the newest versions, not the locked or installed ones.")]
IgnoreMisfit = Annotated[bool, flag("--ignore-misfit", "Continue even if no node can run the environment.")]
NoHttps = Annotated[bool, flag("--no-https", "Connect to the registry with HTTP, not HTTPS.")]
Prefix = Annotated[str | None, option("DIR", "Use this existing conda environment or venv.")]
Image = Annotated[str | None, option("FILE", "Use this existing container image.")]
Local = Annotated[bool, flag("--local", "Run on this machine, without Slurm.")]
_DEVICE_HELP = "Where to compute. Default: gpu if you request one."
Device = Annotated[Literal["cpu", "gpu"] | None, option("cpu|gpu", _DEVICE_HELP, case_sensitive=False)]
Yes = Annotated[bool, flag("--yes", "Do not ask before submitting many jobs.", "-y")]
AtOnce = Annotated[int, option("N", "Queue at most N jobs at a time.", min=1)]
Deadline = Annotated[float, option("MINUTES", "Cancel a job that waits this long in the queue.", min=0)]

# Each has the parameter's name, the value's name, the help, and any flags that do not follow from the name.
_SITE_OPTION = ("site", "NAME|FILE", "Use this site profile (the cluster's settings).")
_JOB_CLUSTER_OPTION = ("clusters", "NAME", "The cluster that the job is on.", "--clusters", "-M")
_TARGET_OPTIONS = (
    ("gpu", "MODEL", "A GPU model, such as v100, or a compute capability, such as 7.0."),
    ("driver", "VERSION", "The version of the NVIDIA driver."),
    ("glibc", "VERSION", "The version of the C library."),
    ("architecture", "x86_64|aarch64", "The CPU architecture.", "--arch"),
)
_SLURM_OPTIONS = (
    ("partition", "NAME", "The partition. Default: the cluster chooses.", "--partition", "-p"),
    ("gres", "gpu:[MODEL:]N", "GPUs on each node, such as gpu:1, or any other GRES."),
    ("gpus", "[MODEL:]N", "GPUs for the whole job.", "--gpus", "-G"),
    ("gpus_per_node", "[MODEL:]N", "GPUs on each node."),
    ("time", "TIME", "The time limit, such as 30 (minutes), 1:30:00 or 2-00:00 (two days).", "--time", "-t"),
    ("mem", "SIZE", "Memory on each node, such as 8G."),
    ("mem_per_cpu", "SIZE", "Memory for each CPU."),
    ("cpus_per_task", "N", "CPUs for each task.", "--cpus-per-task", "-c"),
    ("nodes", "N", "The number of nodes.", "--nodes", "-N"),
    ("ntasks_per_node", "N", "Tasks on each node."),
    ("account", "NAME", "The account to charge.", "--account", "-A"),
    ("qos", "NAME", "The quality of service.", "--qos", "-q"),
    ("constraint", "FEATURES", "Features that the nodes must have.", "--constraint", "-C"),
    ("clusters", "NAMES", "Submit to this cluster, or to the first of these that can start it.", "--clusters", "-M"),
    ("job_name", "NAME", "The name of the job.", "--job-name", "-J"),
    ("sbatch", "--OPTION=VALUE", "Any other sbatch option. Can be repeated."),
)


def add_shared_options(command: CommandFunction, *, site: bool, json: bool, job_id: bool = False) -> CommandFunction:
    """Add --site and --json. A parameter `target` becomes --gpu and so on, and `resources` becomes Slurm's options.

    A command that takes a `job_id` gets --clusters.
    """
    own = signature(command).parameters
    parameters = [parameter for parameter in own.values() if parameter.name not in ("target", "resources")]
    if "target" in own:
        parameters += _parameters(_TARGET, _TARGET_OPTIONS)
    if "resources" in own:
        parameters += _parameters(SLURM, _SLURM_OPTIONS)
    if job_id:
        parameters += _parameters("", [_JOB_CLUSTER_OPTION])
    if site:
        parameters += _parameters(GENERAL, [_SITE_OPTION])
    if json:
        parameters.append(Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=_Json))

    @functools.wraps(command)
    def wrapper(**values: object) -> int | None:
        clusters = str(values.get("clusters") or "")
        if "resources" in own:
            values["resources"] = resources = _resources(_given(_SLURM_OPTIONS, values))
            clusters = resources.options().get("clusters") or ""
        if given := _given(_TARGET_OPTIONS, values):
            values["target"] = hpcenv.imagined_target(**given)
        with _choosing(clusters):
            return command(**{name: values.get(name) for name in own})

    wrapper.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _choosing(clusters: str) -> contextlib.AbstractContextManager[None]:
    if not clusters:
        return contextlib.nullcontext()
    from hpcenv.launch import slurm

    return slurm.choosing(clusters)


def _resources(flags: dict[str, Any]) -> "hpcenv.Resources":
    # Resources has no field for this: a recipe holds Resources, and a new field would change every recipe's hash.
    if "clusters" in flags:
        flags["sbatch"] = [*flags.get("sbatch", ()), f"--clusters={flags.pop('clusters')}"]
    return hpcenv.Resources.from_flags(**flags)


def _parameters(group: str, rows: Sequence[Sequence[str]]) -> Iterator[Parameter]:
    for name, value_name, text, *flags in rows:
        kind = list[str] | None if name == "sbatch" else str | None
        annotation = Annotated[kind, option(value_name, text, *flags, group=group)]  # type: ignore[valid-type]
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _given(rows: Sequence[Sequence[str]], values: dict[str, object]) -> dict[str, Any]:
    return {name: values[name] for name, *_ in rows if values.get(name) is not None}


class _SiteAndProgress(TypedDict):
    site: str | None
    progress: terminal.TerminalProgress


def chosen_site() -> str | None:
    return get_current_context().params.get("site")


def wants_json() -> bool:
    return bool(get_current_context().params.get("as_json"))


def site_and_progress() -> _SiteAndProgress:
    """The two arguments that nearly every function of the API takes."""
    return {"site": chosen_site(), "progress": terminal.progress}
