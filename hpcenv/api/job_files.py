"""`submit JOBFILE`: a job with roles, from hpcenv's own kind of file or one of OpenPAI's."""

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from hpcenv import folders
from hpcenv.api.containers import build_container, pull_container
from hpcenv.api.create import create
from hpcenv.api.interactive import start_service
from hpcenv.api.submit import wait_and_explain
from hpcenv.errors import InputError, suggest
from hpcenv.launch.allocation import allocate
from hpcenv.launch.logs import Writer
from hpcenv.launch.submit import paths_to_stage, runs_here, submit_job
from hpcenv.planner.fit import build_for_job
from hpcenv.progress import Progress
from hpcenv.provision.container import references
from hpcenv.spec import job_file, openpai
from hpcenv.spec.build import Build, Image, Runtime
from hpcenv.spec.document import Document
from hpcenv.spec.job import Job, JobFolder
from hpcenv.spec.job_file import JobPlan
from hpcenv.spec.recipe import load_recipe, recipe_files
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Submitted
from hpcenv.spec.roles import Role
from hpcenv.spec.text import read_text
from hpcenv.workspace import SiteChoice, Workspace

_DOWNLOADS = re.compile(
    r"\b(git +clone|wget|curl|pip3?( +-\S+)* +install|apt(-get)? +(-\S+ +)*(install|update)|conda +(install|create)"
    r"|hdfs +dfs|aws +s3|gsutil|[\w/]*download\w*(\.py|\.sh)?)\b"
)
_SHIPPED_DATA = Path(folders.NODE_PROGRAMS).with_name("verify") / "fashion-mnist"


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
    workspace, asked = Workspace(site, progress), resources or Resources()
    plan = _read(file, workspace)
    shared = asked.over(plan.resources).over(Resources(job_name=plan.name))
    given = _checked(variables or {})
    if plan.serve:
        if after or stage or data or wait or plan.stage or plan.files or plan.retries:
            raise InputError(
                "a service takes no files, stage, retries, --after, --data or --wait", fix="leave that out"
            )
        name = _named(environment or plan.environment, plan.name)
        chosen = _foreseen(name, workspace) if dry_run else _present(name, workspace)
        how = {"local": local, "dry_run": dry_run}
        return start_service(plan.serve, chosen, shared, plan.logdir, binds, plan.variables | given, workspace, **how)
    warnings = [*plan.warnings, *_downloads(plan.roles)]
    warnings += [f"{what}; {fix}" for what, fix in plan.obstacles] if dry_run else []
    for warning in warnings:
        workspace.progress.warn(warning)
    if plan.obstacles and not dry_run:
        whats, fixes = zip(*plan.obstacles, strict=True)
        raise InputError("\n".join(whats), fix="; ".join(dict.fromkeys(fixes)))
    here = runs_here(workspace, local=local, dry_run=dry_run)
    roles, parts = allocate(plan.roles, shared, workspace.site)
    for number, role in enumerate(roles):
        name = _named(environment or role.environment, f"the role {role.name}")
        if dry_run:
            build = _foreseen(name, workspace)
        else:
            part = parts[int(role.step[-1].rpartition("=")[2]) if len(parts) > 1 else 0]
            build = build_for_job(
                _present(name, workspace), None if here else part, workspace, ignore_misfit=ignore_misfit
            )
        roles[number] = role.model_copy(update={"build": build, "variables": role.variables | given})
    data_folder = Path(os.path.abspath(data)) if data else _SHIPPED_DATA
    if not data_folder.is_dir():
        raise InputError(f"--data {data}: there is no such folder", fix="check the path")
    builds = [role.build for role in roles if role.build]
    job = Job(
        roles=tuple(roles),
        resources=parts[0],
        components=tuple(parts[1:]),
        retries=plan.retries,
        secrets=plan.secrets,
        variables={"HPCENV_DATA": str(data_folder)} | plan.variables | given,
        stage=paths_to_stage([*plan.stage, *stage]),
        binds=(*workspace.binds(binds, builds), *map(str, (data_folder, *plan.binds))),
    )
    made = submit_job(
        job, "roles", workspace, here=here, after=after, dry_run=dry_run, prepare=lambda folder: _prepare(plan, folder)
    ).model_copy(update={"warnings": tuple(warnings)})
    return wait_and_explain(made, workspace, output) if wait and not dry_run else made


def _read(file: str | Path, workspace: Workspace) -> JobPlan:
    shipped = folders.named_files("recipes/jobs")
    path = Path(file) if Path(file).is_file() else shipped.get(str(file))
    if path is None:
        if workspace.builds.exists(str(file)):
            raise InputError(
                f"{file} is an environment, and no command follows", fix=f"write `hpcenv submit {file} -- COMMAND`"
            )
        otherwise = f"give its path, or one of: {', '.join(shipped)}"
        raise InputError(f"there is no job file {file}", fix=suggest(str(file), shipped, otherwise=otherwise))
    text = read_text(path)
    if text.startswith("#!"):
        raise InputError(f"{path} is a script, not a job file", fix=f"write `hpcenv submit NAME -- bash {path}`")
    is_json = path.suffix == ".json" or (path.suffix not in (".yaml", ".yml") and text.lstrip().startswith(("{", "//")))
    document = openpai.parse_json(path, text) if is_json else Document.parse(path, text)
    return openpai.read(document, workspace.site.openpai) if openpai.is_openpai(document) else job_file.read(document)


def _checked(variables: Mapping[str, str]) -> dict[str, str]:
    if wrong := [name for name in variables if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
        raise InputError(f"{wrong[0]!r} is not a variable's name", fix="write it as --set NAME=VALUE")
    return dict(variables)


def _downloads(roles: Sequence[Role]) -> list[str]:
    found = {role.name: dict.fromkeys(one[0] for one in _DOWNLOADS.finditer(" ".join(role.command))) for role in roles}
    return [
        f"the role {name} seems to download ({', '.join(signs)}), and compute nodes seldom have a network"
        for name, signs in found.items()
        if signs
    ]


def _named(name: str | None, owner: str) -> str:
    if name is None:
        raise InputError(f"{owner} has no environment", fix="give `environment:` in the job file, or add --env NAME")
    return name


def _present(name: str, workspace: Workspace) -> str:
    """The name of the environment, once it has been pulled or made, if it is an image or so far only a recipe."""
    builds, progress = workspace.builds, workspace.progress
    if not references.is_uri(name):
        if not builds.exists(name) and name in recipe_files():
            progress.note(f"making {name} from its recipe first; --env NAME would use an environment of yours instead")
            makers: dict[str, Callable[..., object]] = {"create": create, "pull-container": pull_container}
            makers.get(load_recipe(name).command, build_container)(name, site=workspace.site, progress=progress)
        return name
    for known in builds.names():
        if (image := builds.current(known).image) and image.uri == name and builds.current(known).witness.exists():
            return known
    # Two images may end in the same word, and the user may have an environment of that name.
    usual = references.default_name(references.checked_uri(name))
    free = next(one for one in (usual, *(f"{usual[:60]}-{n}" for n in range(2, 999))) if not builds.exists(one))
    progress.note(f"pulling {name} as {free}; --env NAME would use an environment of yours instead")
    return pull_container(name, name=free, site=workspace.site, progress=progress).name


def _foreseen(name: str, workspace: Workspace) -> Build:
    """The build that a role would get, or the outline of one that is yet to be made."""
    if workspace.builds.exists(name):
        return workspace.builds.current(name)
    is_image = references.is_uri(name)
    if not is_image:
        if name not in recipe_files():
            raise workspace.builds.unknown(name)
        workspace.progress.warn(f"there is no environment {name} yet: submitting this makes it first")
    short = references.default_name(references.checked_uri(name)) if is_image else name
    image = Image(
        uri=name, digest=None, sif_sha256=None, runtime=Runtime(program=Path("/usr/bin/apptainer"), version="")
    )
    return Build(
        id=f"{short}-BUILD",
        name=short,
        kind="container" if is_image else "conda",
        path=workspace.builds.root / f"{short}-BUILD" / (f"{short}.sif" if is_image else ""),
        created=datetime.now(UTC),
        recipe=name,
        inputs="",
        image=image if is_image else None,
    )


def _prepare(plan: JobPlan, folder: JobFolder) -> None:
    for path in plan.files:
        (folder.path / "files").mkdir(exist_ok=True)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, folder.path / "files" / path.name)
    for path in plan.outputs:
        try:
            if not path.exists():
                path.mkdir(parents=True)
        except OSError as error:
            fix = "correct the job file's folders, or `openpai` in the site profile"
            raise InputError(f"cannot make {path}: {error.strerror}", fix=fix) from None
