"""The subcommands of `hpcenv site`."""

from typing import Annotated

import hpcenv
from hpcenv.cli import options, views
from hpcenv.cli.options import flag, option, site_and_progress
from hpcenv.cli.terminal import confirm, progress


def init(
    output: Annotated[str | None, option("FILE", "Write this file, not your site.yaml.", "--output", "-o")] = None,
    force: Annotated[bool, flag("--force", "Replace the file if it exists.")] = False,
) -> None:
    """Write a site profile, from Slurm and the module system."""
    views.show(hpcenv.init_site(output, force=force, progress=progress), views.site.summary)


def probe(
    resources: "hpcenv.Resources",
    at_once: options.AtOnce = 8,
    deadline: options.Deadline = 30,
    yes: options.Yes = False,
) -> int:
    """Find each node type's GPU and driver, with short jobs."""
    ask = None if yes else confirm
    summary = hpcenv.probe_site(
        resources=resources, at_once=at_once, deadline=deadline, confirm=ask, **site_and_progress()
    )
    views.show(summary, views.site.summary)
    return 0 if summary.ok else 1


def show() -> None:
    """Show the site profile in use, and the types of node."""
    views.show(hpcenv.show_site(**site_and_progress()), views.site.summary)
