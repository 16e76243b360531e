"""`site init`, `site probe` and `site show`."""

import contextlib
import functools
import shutil
from pathlib import Path

import yaml

from hpcenv import folders
from hpcenv.cuda.module_names import site_names
from hpcenv.cuda.targets import alike
from hpcenv.errors import InputError
from hpcenv.launch import fleet, slurm
from hpcenv.launch.nodes import Node, matching_nodes
from hpcenv.planner.targets import find_targets
from hpcenv.progress import Confirm, Progress
from hpcenv.provision import modules
from hpcenv.spec.job import Job
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import ProbeResult, SiteSummary
from hpcenv.spec.site import Site, SiteContainers, SiteModules
from hpcenv.store import files
from hpcenv.verify import stage
from hpcenv.verify.facts import read_node_facts
from hpcenv.verify.observations import observe
from hpcenv.workspace import SiteChoice, Workspace

_HEADER = "# Written by `hpcenv site init` from what Slurm and the module system report. Edit it freely.\n"


def show_site(*, site: SiteChoice = None, progress: Progress | None = None) -> SiteSummary:
    """The profile in use, and what is known of each kind of node."""
    workspace = Workspace(site, progress)
    file = None if isinstance(site, Site) else folders.site_file(str(site) if site else None)
    targets = find_targets(workspace, Resources(), gpu=True)
    return SiteSummary(name=workspace.site.name or None, file=file, targets=tuple(targets))


def init_site(
    output: str | Path | None = None, *, force: bool = False, progress: Progress | None = None
) -> SiteSummary:
    """Write a profile for this cluster, by default where hpcenv finds it unasked."""
    path, progress = folders.expand(output) if output else folders.config() / "site.yaml", progress or Progress()
    if path.exists() and not force:
        raise InputError(f"{path} exists", fix="write elsewhere with -o, or replace it with --force")
    kinds = tuple(dict.fromkeys(node.kind for node in matching_nodes(Resources())))
    system = modules.find_system(SiteModules())
    available = modules.available(system) if system else []
    with_gpus = {kind.partition for kind in kinds if kind.gpu}
    runtimes = [
        name for tool in ("apptainer", "singularity") for name in available if name.lower().startswith(f"{tool}/")
    ]
    needs_module = runtimes and not (shutil.which("apptainer") or shutil.which("singularity"))
    site = Site(
        name=slurm.cluster_name(),
        # With several, the site's own routing is a better judge.
        gpu_jobs=Resources(partition=with_gpus.pop() if len(with_gpus) == 1 else None),
        modules=SiteModules(names=site_names(available)),
        containers=SiteContainers(modules=(runtimes[0].partition("/")[0],) if needs_module else ()),
        nodes=kinds,
    )
    document = {"format": site.format} | site.model_dump(mode="json", exclude_defaults=True)
    files.write_atomically(path, _HEADER + yaml.safe_dump(document, sort_keys=False))
    progress.note(f"wrote {path}; `hpcenv site probe` finds the drivers")
    if folders.site_file(None) != path:
        progress.note(f"to use it, set HPCENV_SITE={path}")
    return show_site(site=path, progress=progress)


def probe_site(
    *,
    resources: Resources | None = None,
    deadline: float = 30,
    at_once: int = 8,
    confirm: Confirm | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> SiteSummary:
    """Send one short job to each kind of node, and record what it finds.

    `confirm` is called first with a description of the jobs, and stops them by raising. `deadline` is the minutes
    that a job may wait in the queue.
    """
    workspace, asked = Workspace(site, progress), resources or Resources()
    everywhere = matching_nodes(Resources())
    groups = _kinds_to_probe([node for node in matching_nodes(asked) if node.in_service])
    if not groups:
        raise InputError("none of those nodes is in service", fix="see `sinfo -R`, or name another partition")
    requests = {label: _request(members, everywhere, asked, workspace) for label, members in groups.items()}
    if confirm:
        confirm(f"This submits {len(requests)} short jobs, one to each kind of node: {'; '.join(requests)}")

    def job_for(label: str) -> Job:
        folder = workspace.jobs.new_folder("probe")
        return Job(
            steps=(stage.copied_survey_step(stage.Stage(folder.path)),), resources=requests[label], folder=folder
        )

    makers = {label: functools.partial(job_for, label) for label in requests}
    results = []
    with contextlib.closing(fleet.run_many(makers, workspace, at_once=at_once, minutes=deadline)) as endings:
        for ending in endings:
            gpu = ending.job.resources.gpu_request() is not None
            seen = observe(read_node_facts(stage.stage_of(ending.job).root), "probe", gpu=gpu)
            if seen:
                workspace.observations.add(seen)
            unseen = f"the job ended as {ending.outcome.state}" if ending.outcome else ending.reason
            results.append(
                ProbeResult(kind=ending.key, node=seen and seen.node, problem=seen.problem if seen else unseen)
            )
    summary = show_site(site=site, progress=progress)
    return summary.model_copy(update={"probes": tuple(results), "ok": all(result.node for result in results)})


def _kinds_to_probe(nodes: list[Node]) -> dict[str, list[Node]]:
    """Nodes with the same features and GPUs, in one partition. The slices of one card need only one job."""
    idle = {node.name for node in nodes if node.state.startswith("idle")}
    first_slice = {node.name: node.kind.gpu for node in reversed(nodes) if node.kind.mig}
    wanted = [node for node in nodes if not node.kind.mig or node.kind.gpu == first_slice[node.name]]
    labelled: dict[str, list[Node]] = {}
    for group in alike((node.name, node.kind) for node in wanted):
        # A partition with an idle node starts the job soonest.
        name, kind = max(group, key=lambda member: member[0] in idle)
        features = f" ({','.join(kind.features)})" if kind.features else ""
        label = f"{(kind.gpu or 'CPU').replace('any', 'GPU')} in {kind.partition}{features}"
        members = set(group)
        chosen = [node for node in wanted if node.kind == kind and (node.name, kind) in members]
        labelled[f"{label}, such as {name}" if label in labelled else label] = chosen
    return labelled


def _request(members: list[Node], everywhere: list[Node], asked: Resources, workspace: Workspace) -> Resources:
    kind, names = members[0].kind, {node.name for node in members}
    # Features cannot say "and nothing else", so the partition's other candidates are excluded by name.
    rivals = {
        node.name
        for node in everywhere
        if node.kind.partition == kind.partition and kind.gpu in (None, "any", node.kind.gpu) and node.name not in names
    }
    own = Resources(
        partition=kind.partition,
        gres=kind.gpu and f"gpu:{kind.gpu}:1".replace(":any", ""),
        time=asked.time or "5",
        sbatch=(f"--exclude={','.join(sorted(rivals))}",) if rivals else (),
    )
    rest = Resources.from_options({key: value for key, value in asked.options().items() if key != "nodelist"})
    return workspace.site.apply(own.over(rest)).over(Resources(job_name="hpcenv-probe", nodes="1"))
