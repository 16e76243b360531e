"""`site init`, `site probe`, `site show` and `gpus`."""

from pathlib import Path

import yaml

from hpcenv import folders
from hpcenv.cuda import smi
from hpcenv.errors import InputError
from hpcenv.launch.fleet import Fleet
from hpcenv.planner.targets import find_targets
from hpcenv.progress import Confirm, Progress
from hpcenv.spec.gpu import GpuInventory
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import SiteSummary
from hpcenv.spec.site import Site
from hpcenv.store import files
from hpcenv.verify.cluster import detect_site, probe_nodes
from hpcenv.workspace import SiteChoice, Workspace

_HEADER = "# Written by `hpcenv site init` from what Slurm and the module system report. You can edit it.\n"


def show_site(*, site: SiteChoice = None, progress: Progress | None = None) -> SiteSummary:
    """Describe the profile in use, and each kind of node."""
    workspace = Workspace(site, progress)
    file = None if isinstance(site, Site) else folders.site_file(str(site) if site else None)
    targets = find_targets(workspace, Resources(), gpu=True)
    return SiteSummary(name=workspace.site.name or None, file=file, targets=tuple(targets))


def init_site(
    output: str | Path | None = None, *, force: bool = False, progress: Progress | None = None
) -> SiteSummary:
    """Write a profile for this cluster. By default it goes where hpcenv finds it automatically."""
    progress = progress or Progress()
    path = folders.expand(output) if output else folders.config() / "site.yaml"
    if path.exists() and not force:
        raise InputError(f"{path} already exists", fix="choose another file with -o, or replace it with --force")
    site = detect_site()
    document = {"format": site.format} | site.model_dump(mode="json", exclude_defaults=True)
    files.write_atomically(path, _HEADER + yaml.safe_dump(document, sort_keys=False))
    progress.note(f"wrote {path}; to find the driver versions, run `hpcenv site probe`")
    if folders.site_file(None) != path:
        progress.note(f"to use it, run `export HPCENV_SITE={path}`")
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

    `confirm` is called first with a description of the jobs, and can stop them by raising an exception.
    `deadline` is how many minutes a job may wait in the queue.
    """
    fleet = Fleet(Workspace(site, progress), at_once, deadline)
    results = probe_nodes(resources or Resources(), fleet, confirm)
    summary = show_site(site=site, progress=progress)
    return summary.replace(probes=tuple(results), ok=all(result.node for result in results))


def gpus(source: str | Path | None = None) -> GpuInventory:
    """List the GPUs of this machine, or those in a file of nvidia-smi's output ("-" is standard input)."""
    return smi.with_capabilities(smi.read_here()) if source is None else smi.read_file(Path(source))
