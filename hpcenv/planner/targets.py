"""Which nodes a command is about."""

import platform
import re

from pydantic import ValidationError

from hpcenv.cuda import targets
from hpcenv.cuda.tables import card_named
from hpcenv.errors import InputError, ProcessError
from hpcenv.launch import slurm
from hpcenv.launch.nodes import matches_request, matching_nodes, require_match
from hpcenv.spec.document import plain_message
from hpcenv.spec.resources import Resources
from hpcenv.spec.target import Machine, NodeKind, Target
from hpcenv.workspace import Workspace


def imagined_target(
    *, gpu: str | None = None, driver: str | None = None, glibc: str | None = None, architecture: str | None = None
) -> Target:
    """A node as the user describes it. `gpu` is a card's name or a compute capability."""
    card = card_named(gpu) if gpu else None
    capability = gpu if gpu and re.fullmatch(r"\d+\.\d", gpu) else card and card.compute_cap
    facts = {"driver": driver, "glibc": glibc, "architecture": architecture, "compute_cap": capability}
    name = f"the {gpu} node" if card else "the node"
    try:
        return Target.model_validate(
            facts
            | {
                "name": name,
                "has_gpu": bool(gpu or driver),
                "gpu": gpu,
                "vendor": card and card.vendor,
                "imagined": True,
            }
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{problem['loc'][0]}: {plain_message(problem)}", fix="write it as the node reports it"
        ) from None


def _this_machine(*, gpu: bool) -> Target:
    # Imported late, for the sake of a `create` that has nothing to do.
    from hpcenv.cuda import smi

    found = smi.read_here() if gpu else None
    if found and found.gpus:
        card = imagined_target(gpu=found.gpus[0].name, driver=found.driver_version)
    else:
        card = Target(name="", has_gpu=False, imagined=True)
    here = {"name": "this machine", "glibc": platform.libc_ver()[1] or None, "architecture": platform.machine()}
    return card.model_copy(update=here)


def find_targets(workspace: Workspace, resources: Resources, *, gpu: bool) -> list[Target]:
    """From Slurm, or else the profile, or else this machine."""
    described = workspace.site.nodes
    members: list[tuple[str | None, NodeKind]] = []
    if slurm.is_installed():
        try:
            members = [(node.name, node.kind) for node in matching_nodes(resources)]
        except ProcessError as error:
            workspace.progress.warn(f"the nodes cannot be listed: {error.message}")
    if not members and described:
        require_match(described, resources)
        members = [(None, kind) for kind in described if matches_request(kind, resources)]
    if members:
        return targets.join(members, described, workspace.observations.known())
    return [Target(name="the cluster", has_gpu=gpu)] if slurm.is_installed() else [_this_machine(gpu=gpu)]


def targets_for(workspace: Workspace, asked: Resources, *, gpu: bool) -> list[Target]:
    """The targets of a GPU or a CPU build. Unless the flags say, the profile's partition or else all that suit."""
    site = workspace.site
    partition = asked.partition or (site.gpu_jobs.partition if gpu else None) or site.jobs.partition
    try:
        found = find_targets(workspace, asked.model_copy(update={"partition": partition}), gpu=gpu)
    except InputError:
        # A profile that is for another cluster should not stop an install.
        found = find_targets(workspace, asked, gpu=gpu)
    if asked.gpu_request():
        return found
    return [target for target in found if target.has_gpu == gpu] or found


def targets_or(target: Target | None, workspace: Workspace, asked: Resources, *, gpu: bool) -> list[Target]:
    """As `targets_for`, or else a target that the user describes. One with no card adds to the nodes that are named."""
    if target is None:
        return targets_for(workspace, asked, gpu=gpu)
    if target.gpu or not (asked.partition or asked.gpu_request() or asked.constraint):
        return [target]
    given = target.model_dump(include=set(Machine.model_fields), exclude_none=True)
    return [one.model_copy(update=given) for one in targets_for(workspace, asked, gpu=gpu)]
