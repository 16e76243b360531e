"""The `submit` command, for a job file. It first makes any environment that the file needs."""

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from hpcenv.api.containers import build_container, pull_container
from hpcenv.api.create import create
from hpcenv.api.interactive import start_service
from hpcenv.api.submit import wait_and_explain
from hpcenv.builder.current_project import name_to_run
from hpcenv.errors import InputError
from hpcenv.launch.allocation import allocate, omitted_settings
from hpcenv.launch.job_files import check_plan, load_plan, prepare_folders
from hpcenv.launch.logs import Writer
from hpcenv.launch.sessions import service_request
from hpcenv.launch.submit import paths_to_stage, runs_here, submit_job
from hpcenv.planner.fit import build_for_job
from hpcenv.progress import Progress
from hpcenv.provision.container import references
from hpcenv.spec.build import Build, Image, Runtime
from hpcenv.spec.job import Job
from hpcenv.spec.recipe import load_recipe, recipe_files
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Submitted
from hpcenv.verify.data import SUBSET
from hpcenv.workspace import SiteChoice, Workspace


def submit_file(
    file: str | Path,
    *,
    environment: str | None = None,
    resources: Resources | None = None,
    variables: Mapping[str, str] | None = None,
    data: str | Path | None = None,
    after: Sequence[str] = (),
    stage: Sequence[str | Path] = (),
    binds: Sequence[str] = (),
    local: bool = False,
    wait: bool = False,
    output: Writer | None = None,
    dry_run: bool = False,
    ignore_misfit: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Submitted:
    """Run a job file, by its path or by its name under recipes/jobs. `environment` replaces every role's own.

    A dry run needs neither the network nor Slurm nor the environments.
    """
    workspace = Workspace(site, progress)
    plan = load_plan(str(file), workspace)
    if environment:
        environment = workspace.name_of(environment) if dry_run else name_to_run(environment, workspace)
    overrides = dict(variables or {})
    for variable in overrides:
        if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
            raise InputError(f"{variable!r} is not a variable's name", fix="write it as --set NAME=VALUE")
    shared = (resources or Resources()).over(plan.resources).over(Resources(job_name=plan.name))
    warnings = check_plan(plan, workspace, dry_run=dry_run)
    here = runs_here(workspace, local=local, dry_run=dry_run)

    def build_for(name: str | None, user: str, request: Resources) -> Build:
        name = environment or name
        if name is None:
            raise InputError(f"{user} has no environment", fix="give `environment:` in the job file, or add --env NAME")
        if dry_run:
            return _expected_build(name, workspace)
        name = _ensure_environment(name, workspace)
        return build_for_job(name, None if here else request, workspace, ignore_misfit=ignore_misfit)

    if plan.serve:
        if after or stage or data or wait or plan.stage or plan.files or plan.retries:
            raise InputError("a service takes no files, stage, retries, --after, --data or --wait", fix="leave it out")
        request = service_request(shared, plan.name, workspace, here=here, dry_run=dry_run)
        build = build_for(plan.environment, plan.name, request)
        job = Job(resources=request, variables=plan.variables | overrides, binds=workspace.binds(binds, [build]))
        return start_service(plan.serve, build, plan.logdir, job, workspace, here=here, dry_run=dry_run)

    data_folder = Path(os.path.abspath(data)) if data else SUBSET.folder
    if not data_folder.is_dir():
        raise InputError(f"--data {data}: there is no such folder", fix="check the path")
    roles, components = allocate(plan.roles, shared, workspace.site, on_slurm=not (here or dry_run))
    for warning in [] if here else omitted_settings(roles, shared, workspace.site):
        workspace.progress.warn(warning)
        warnings = (*warnings, warning)
    builds = [build_for(role.environment, f"the role {role.name}", components[role.component]) for role in roles]
    for index, role in enumerate(roles):
        roles[index] = role.replace(build=builds[index], variables=role.variables | overrides)
    job = Job(
        roles=tuple(roles),
        resources=components[0],
        components=tuple(components[1:]),
        retries=plan.retries,
        secrets=plan.secrets,
        variables={"HPCENV_DATA": str(data_folder)} | plan.variables | overrides,
        stage=paths_to_stage([*plan.stage, *stage]),
        binds=(*workspace.binds(binds, builds), str(data_folder), *map(str, plan.binds)),
    )
    prepare = functools.partial(prepare_folders, plan)
    submitted = submit_job(
        job, "roles", workspace, here=here, after=after, dry_run=dry_run, prepare=prepare, command=(str(file),)
    )
    submitted = submitted.replace(warnings=warnings)
    return wait_and_explain(submitted, workspace, output) if wait and not dry_run else submitted


def _ensure_environment(name: str, workspace: Workspace) -> str:
    """Pull an image or build a recipe if it is not an environment yet, and return the environment's name."""
    builds, progress = workspace.builds, workspace.progress
    if not references.is_uri(name):
        if not builds.exists(name) and name in recipe_files():
            progress.note(f"making {name} from its recipe first; to use an environment of yours, add --env NAME")
            makers: dict[str, Callable[..., object]] = {"create": create, "pull-container": pull_container}
            makers.get(load_recipe(name).command, build_container)(name, site=workspace.site, progress=progress)
        return name
    for build in map(builds.current, builds.names()):
        if build.image and build.image.uri == name and build.witness.exists():
            return build.name
    # Two images may have the same short name, or the user may have an environment of that name.
    stem = references.default_name(references.checked_uri(name))
    free_name, number = stem, 1
    while builds.exists(free_name):
        number += 1
        free_name = f"{stem[:60]}-{number}"
    progress.note(f"pulling {name} as {free_name}; to use an environment of yours, add --env NAME")
    return pull_container(name, name=free_name, site=workspace.site, progress=progress).name


def _expected_build(name: str, workspace: Workspace) -> Build:
    """Return the build that a dry run shows: the current one, or a placeholder for one that is not made yet."""
    if workspace.builds.exists(name):
        return workspace.builds.current(name)
    is_image = references.is_uri(name)
    stem = references.default_name(references.checked_uri(name)) if is_image else name
    path = workspace.builds.root / f"{stem}-BUILD"
    build = Build(id=path.name, name=stem, kind="conda", path=path, created=datetime.now(UTC), recipe=name, inputs="")
    if is_image:
        runtime = Runtime(program=Path("/usr/bin/apptainer"), version="")
        image = Image(uri=name, digest=None, sif_sha256=None, runtime=runtime)
        return build.replace(kind="container", path=path / f"{stem}.sif", image=image)
    if name not in recipe_files():
        raise workspace.builds.unknown(name)
    workspace.progress.warn(f"there is no environment {name} yet: hpcenv makes it when you submit this job")
    return build
