"""Build the wheels that a recipe asks for from source: here or in a job, in a container or not."""

import dataclasses
import os
import re
import shutil
import tomllib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from hpcenv import process
from hpcenv.errors import HpcenvError, InputError
from hpcenv.files import read_end
from hpcenv.launch import slurm
from hpcenv.launch.job import run_job
from hpcenv.provision import existing, git, modules
from hpcenv.provision.context import InstallContext, on_few_cores
from hpcenv.provision.file_cache import key_of
from hpcenv.provision.prefix.finish import describe_build
from hpcenv.provision.prefix.populate import populate
from hpcenv.provision.pypi.wheels import stored_wheel
from hpcenv.redact import without_credentials
from hpcenv.render.entering import run_command
from hpcenv.render.scripts import activation_script, source_script
from hpcenv.spec.build import Build, ModuleSetup
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.frameworks import FRAMEWORK_PACKAGES
from hpcenv.spec.job import Job, Step
from hpcenv.spec.packages import Artifact, Solution
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.resources import Resources
from hpcenv.spec.source import SourceBuild
from hpcenv.workspace import Workspace

_COMPILER_SETTINGS = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "TORCH_CUDA_ARCH_LIST")
_DEFAULTS = Resources(time="4:00:00", nodes="1", cpus_per_task=4, mem="16G")
# A wheel's compiled code is tied to these. A change in any other package leaves it as good as it was.
_BUILT_AGAINST = (
    "python",
    "numpy",
    "jaxlib",
    "cuda",
    "cudnn",
    "nvidia-",
    "gcc",
    "gxx",
    "libstdcxx",
    *FRAMEWORK_PACKAGES,
)


def build_wheels(
    recipe: Recipe,
    setup: ModuleSetup | None,
    workspace: Workspace,
    context: InstallContext,
    before: Recipe | None,
    base: Solution,
) -> list[Artifact]:
    """`base` is what the environment would hold without them. An update keeps to the commits of `before`."""
    made = {one.name: one for one in before.pins.packages if one.built_from} if before and before.pins else {}
    places = [(one.name, one.git, one.commit) for one in before.sources] if before else []
    return [
        _Builder(one, recipe, setup, workspace, context, base).wheel(
            made.get(one.name) if (one.name, one.git, one.commit) in places else None
        )
        for one in recipe.sources
    ]


@dataclasses.dataclass
class _Builder:
    source: SourceBuild
    recipe: Recipe
    setup: ModuleSetup | None
    workspace: Workspace
    context: InstallContext
    base: Solution

    def wheel(self, earlier: Artifact | None) -> Artifact:
        source, shelf, container = self.source, self.context.wheel_cache, self._container()
        was = (earlier and earlier.built_from) or ""
        if source.git:
            held = re.search(r", commit (\w{40}),", was)
            version = held[1] if held else git.resolve(source.git, source.commit, self.context)
            origin = f"{without_credentials(source.git)}, commit {version}"
        else:
            version = git.fingerprint(source.path or Path())
            origin = f"{source.path}, contents {version[:12]}"
        steps = source.model_dump(exclude={"git", "commit", "path", "container", "job", "jobs"})
        against = [one.file for one in self.base.packages if one.name.startswith(_BUILT_AGAINST)]
        image = container and container.image and (container.image.sif_sha256 or git.fingerprint(container.path))
        variables = [self.recipe.variables, [os.environ.get(name) for name in _COMPILER_SETTINGS]]
        key = key_of(version, steps, against, self.base.platform, self.context.modules, variables, image)
        if earlier and was.endswith(key) and (path := self.context.find_cached(earlier.installed_file)):
            return earlier.model_copy(update={"url": path.as_uri()})
        if file := shelf.recall(key):
            self.context.progress.note(f"using the {file.file} that was built before from the same inputs")
        else:
            in_job = source.job is not None and slurm.on_login_node()
            if source.job is not None and not in_job:
                self.context.progress.note(f"building {source.name} here, since this is not a login node")
            # A job's node must see the work, and only the store is sure to be on a shared file system.
            with self.context.scratch(self.workspace.builds.root if in_job else None) as work:
                file = shelf.put(self._build(version, work, container, in_job=in_job), key=key)
        return stored_wheel(file, self.context, f"{origin}, {source.variant}, inputs {key}")

    def _container(self) -> Build | None:
        name, workspace = self.source.container, self.workspace
        if name is None:
            return None
        if Path(name).is_absolute():
            containers = workspace.site.containers
            names = workspace.site.module_names(*containers.modules)
            setup = modules.resolve(names, workspace.site.modules).setup if names else None
            return existing.of_image(Path(name), "container-00000000", containers.runtime, setup, self.context)
        if not (build := workspace.usable_build(name)).image:
            raise InputError(f"{name} is not a container", fix="give `container` one from `hpcenv list`, or a SIF file")
        return build

    def _build(self, version: str, work: Path, container: Build | None, *, in_job: bool) -> Path:
        source, context, tree, wheels = self.source, self.context, work / "source", work / "wheels"
        with context.progress.task(f"fetching the source of {source.name}"):
            if source.git:
                git.clone(source.git, version, tree, context, history=not source.commands)
            else:
                git.copy(source.path or Path(), tree)
        wheels.mkdir()
        tools = self._tools(work / "env", tree)
        folder = self.workspace.jobs.new_folder("build")
        jobs = source.jobs if in_job else min(source.jobs or context.cores, context.cores)
        (folder.path / "build.sh").write_text(source_script(source, tree=tree, wheels=wheels, jobs=jobs))
        command = ["bash", str(folder.path / "build.sh")]
        if container:
            inner = activation_script(tools.model_copy(update={"modules": None}))
            step = Step(command=tuple(run_command(inner, command)), build=container)
        else:
            step = Step(command=tuple(command), build=tools)
        asked = (source.job or Resources()).over(Resources(job_name=f"hpcenv-build-{source.name}"))
        site = self.workspace.site
        resources = site.apply(asked.over(site.install_jobs)).over(_DEFAULTS) if in_job else Resources()
        job = Job(steps=(step,), resources=resources, binds=(*site.containers.binds, str(work)), folder=folder)
        context.progress.note(f"building {source.name}, {source.variant}; the logs are in {folder.path}")
        with on_few_cores(None if in_job else jobs):
            outcome = run_job(job, self.workspace, here=not in_job, watch=lambda: _last(folder.stdout))
        if outcome.state != "COMPLETED":
            said = _first_errors(f"{read_end(folder.stdout)}\n{read_end(folder.stderr)}")
            raise HpcenvError(
                f"the build of {source.name} ended as {outcome.state}:\n{said}",
                fix=f"the whole log is in {folder.path}; tools that it lacks go under the build's `conda` or `pip`",
            )
        made = sorted(wheels.glob("*.whl")) or sorted(tree.glob("dist/*.whl"))
        named = [path for path in made if path.name.split("-")[0].lower().replace("_", "-") == source.name]
        if len(named) != 1:
            left = ", ".join(path.name for path in made) or "none"
            raise InputError(
                f"the build should leave one wheel of {source.name}, and left {left}",
                fix="have its commands put the wheel in $WHEEL_DIR, and give `name` the name in that file",
            )
        return Path(shutil.move(named[0], work / named[0].name))

    def _tools(self, folder: Path, tree: Path) -> Build:
        """A copy of the environment, so that what only the build needs stays out of the real one."""
        request, source = self.recipe.request, self.source
        assert request is not None
        held = {one.name for one in self.base.packages}
        usual = () if source.commands else ("pip", "setuptools", "wheel", *_build_requirements(tree))
        usual = tuple(line for line in usual if spec_name(line) not in held.intersection(_BUILT_AGAINST))
        if source.conda and self.recipe.venv:
            raise InputError(
                f"the build of {source.name} asks for conda packages, which this site bans", fix="use modules"
            )
        tied = [one for one in self.base.packages if one.name.startswith(_BUILT_AGAINST) and not one.commit]
        recipe = self.recipe.with_request(
            conda=(
                *request.conda,
                *(f"{one.name}=={one.version}" for one in tied if one.manager == "conda"),
                *source.conda,
            ),
            pip=(*request.pip, *source.pip, *usual),
            constraints=(*request.constraints, *(f"{one.name}=={one.version}" for one in tied if one.manager == "pip")),
        ).model_copy(update={"sources": (), "pins": None})
        folder.mkdir()
        self.context.progress.note(f"making a copy of the environment, with the tools to build {source.name}")
        solution = populate(folder, recipe, self.context, earlier=self.base)
        draft = Build(
            id=f"{source.name}-tools",
            name=f"{source.name}-tools",
            kind="conda",
            path=folder,
            created=datetime.now(UTC),
            recipe=recipe.name,
            inputs="",
            modules=self.setup,
            variables=recipe.variables,
            is_venv=recipe.venv,
        )
        return describe_build(draft, recipe, solution)


def _first_errors(log: str) -> str:
    """A compiler's complaint comes long before the last words of what called it."""
    found = re.search(r"^.*(\S+:\d+:(\d+:)? (fatal )?error|\w+Error: )", log, re.MULTILINE)
    return "\n".join(log[found.start() :].splitlines()[:12]) if found else process.tail(log)


def _last(log: Path) -> str:
    return process.tail(read_end(log), lines=1)[:50]


def _build_requirements(tree: Path) -> Iterator[str]:
    """What the source says that it needs. The build has no network to fetch these itself."""
    try:
        lines = tomllib.loads((tree / "pyproject.toml").read_text())["build-system"]["requires"]
        yield from (str(Requirement(line)) for line in lines)
    except (OSError, tomllib.TOMLDecodeError, KeyError, InvalidRequirement):
        return
