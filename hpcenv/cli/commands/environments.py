"""Commands that change, mend, move and free environments."""

from typing import Annotated, Literal

import typer

import hpcenv
from hpcenv.cli import views
from hpcenv.cli.options import AsJob, EnvironmentName, Force, IgnoreMisfit, JsonFlag, NewName, Pack, Site, slurm_flags
from hpcenv.cli.terminal import progress

app = typer.Typer()


@app.command()
@slurm_flags
def add(
    name: EnvironmentName,
    packages: Annotated[list[str], typer.Argument(metavar="PACKAGE...", help="Such as scipy, or 'pandas<2'.")],
    *,
    resources: "hpcenv.Resources",
    from_pip: Annotated[bool | None, typer.Option("--pip/--conda", help="Where they come from.")] = None,
    as_job: AsJob = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a new build with more packages, and show what changed."""
    manager: Literal["pip", "conda"] | None = None if from_pip is None else "pip" if from_pip else "conda"
    made = hpcenv.add(name, packages, manager=manager, as_job=as_job, resources=resources, site=site, progress=progress)
    views.show(made, views.environments.made, as_json=as_json)


@app.command()
def lock(
    name: EnvironmentName,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FILE", help="Such as conda-lock.yml.")
    ] = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Print or write an environment's exact packages, for hpcenv, conda-lock or micromamba."""
    written = hpcenv.lock(name, None if output == "-" else output, site=site, progress=progress)
    if written.file or as_json:
        views.show(written, views.environments.lock, as_json=as_json)
    else:
        views.script(name, written.text or "", as_json=False)


@app.command()
@slurm_flags
def rollback(
    name: EnvironmentName,
    *,
    resources: "hpcenv.Resources",
    to: Annotated[str | None, typer.Option(metavar="BUILD", help="Any build that `hpcenv info` lists.")] = None,
    as_job: AsJob = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Go back to an environment's previous build."""
    made = hpcenv.rollback(name, to=to, as_job=as_job, resources=resources, site=site, progress=progress)
    views.show(made, views.environments.made, as_json=as_json)


@app.command()
@slurm_flags
def repair(
    name: EnvironmentName,
    *,
    resources: "hpcenv.Resources",
    as_job: AsJob = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Check every file, and rebuild from the lock if any is missing or changed."""
    made = hpcenv.repair(name, as_job=as_job, resources=resources, site=site, progress=progress)
    views.show(made, views.environments.made, as_json=as_json)


@app.command("export")
def export_environment(
    name: EnvironmentName,
    output: Annotated[str, typer.Option("-o", "--output", metavar="FILE", help="Such as NAME.tar.")],
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Write an environment as one checksummed file, to install where there is no network."""
    views.show(
        hpcenv.export_environment(name, output, site=site, progress=progress),
        views.environments.export,
        as_json=as_json,
    )


@app.command("import")
@slurm_flags
def import_environment(
    file: Annotated[str, typer.Argument(metavar="FILE", help="What `hpcenv export` wrote.")],
    *,
    resources: "hpcenv.Resources",
    name: NewName = None,
    sha256: Annotated[str | None, typer.Option("--sha256", metavar="SUM", help="As `export` printed it.")] = None,
    modules: Annotated[
        list[str] | None,
        typer.Option("--module", metavar="MODULE", help="In place of the other cluster's; repeatable; '' for none."),
    ] = None,
    pack: Pack = False,
    force: Force = False,
    ignore_misfit: IgnoreMisfit = False,
    as_job: AsJob = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Install an exported environment, with no network."""
    made = hpcenv.import_environment(
        file,
        name=name,
        sha256=sha256,
        modules=modules,
        pack=pack,
        force=force,
        ignore_misfit=ignore_misfit,
        as_job=as_job,
        resources=resources,
        site=site,
        progress=progress,
    )
    views.show(made, views.environments.made, as_json=as_json)


@app.command()
def remove(name: EnvironmentName, site: Site = None, as_json: JsonFlag = False) -> None:
    """Delete an environment, keeping any build that a job still uses."""
    views.show(hpcenv.remove(name, site=site, progress=progress), views.environments.removal, as_json=as_json)


@app.command()
def clean(
    keep_cache: Annotated[bool, typer.Option("--keep-cache", help="Leave downloaded packages.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Free the builds and packages that no name or live job uses."""
    freed = hpcenv.clean(keep_cache=keep_cache, dry_run=dry_run, site=site, progress=progress)
    views.show(freed, views.environments.cleaning, as_json=as_json)


@app.command("list")
def list_environments(site: Site = None, as_json: JsonFlag = False) -> None:
    """List the environments."""
    listing = hpcenv.list_environments(site=site)
    views.show(listing, views.environments.listing, as_json=as_json)
    for problem in listing.problems:
        progress.warn(problem)


@app.command()
def info(name: EnvironmentName, site: Site = None, as_json: JsonFlag = False) -> None:
    """Show an environment: its origin, its packages and its latest verdict."""
    views.show(hpcenv.info(name, site=site), views.environments.environment, as_json=as_json)
