"""hpcenv site ..."""

from typing import Annotated

import typer

import hpcenv
from hpcenv.cli import views
from hpcenv.cli.options import AtOnce, Deadline, JsonFlag, Site, Yes, slurm_flags
from hpcenv.cli.terminal import confirm, progress

app = typer.Typer()


@app.command()
def init(
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FILE", help="If not your site.yaml.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a profile from what Slurm and the module system report."""
    views.show(hpcenv.init_site(output, force=force, progress=progress), views.verify.site, as_json=as_json)


@app.command()
@slurm_flags
def probe(
    *,
    resources: "hpcenv.Resources",
    at_once: AtOnce = 8,
    deadline: Deadline = 30,
    yes: Yes = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Send one short job to each kind of node, and record its driver, GPU and system."""
    found = hpcenv.probe_site(
        resources=resources,
        at_once=at_once,
        deadline=deadline,
        confirm=None if yes else confirm,
        site=site,
        progress=progress,
    )
    views.show(found, views.verify.site, as_json=as_json)
    raise typer.Exit(0 if found.ok else 1)


@app.command()
def show(site: Site = None, as_json: JsonFlag = False) -> None:
    """Show the profile in use, and what is known of each kind of node."""
    views.show(hpcenv.show_site(site=site, progress=progress), views.verify.site, as_json=as_json)
