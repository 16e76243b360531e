"""Build the wheels that a recipe asks for from source: here or in a job, in a container or not."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from hpcenv import process
from hpcenv.errors import HpcenvError, InputError
from hpcenv.files import read_end
from hpcenv.launch.job import run_job
from hpcenv.launch.time_limits import with_defaults
from hpcenv.provision import git
from hpcenv.provision.context import InstallContext, limit_cores
from hpcenv.provision.existing import describe_image
from hpcenv.provision.file_cache import key_of
from hpcenv.provision.prefix.finish import describe_build
from hpcenv.provision.prefix.populate import populate
from hpcenv.provision.pypi.build_errors import first_errors
from hpcenv.provision.pypi.install import Extensions
from hpcenv.provision.pypi.wheels import stored_wheel
from hpcenv.redact import without_credentials
from hpcenv.render.entering import run_command
from hpcenv.render.scripts import activation_script, source_script
from hpcenv.spec.build import Build
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.frameworks import CONDA_VARIANTS, FRAMEWORK_PACKAGES
from hpcenv.spec.job import Job, Step
from hpcenv.spec.packages import Artifact, Solution
from hpcenv.spec.recipe import PlannedRecipe, Recipe
from hpcenv.spec.resources import Resources
from hpcenv.spec.site import Site
from hpcenv.spec.source import SourceBuild
from hpcenv.workspace import Workspace

_COMPILER_SETTINGS = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "TORCH_CUDA_ARCH_LIST")
_DEFAULTS = Resources(time="4:00:00", nodes="1", cpus_per_task=4, mem="16G")
_LOG_BYTES = 1 << 22
# A wheel's compiled code is tied to these. A change in any other package leaves it as good as it was.
_BASE_LIBRARIES = ("python", "numpy", "cuda", "cudnn", "nvidia-", "gcc", "gxx", "libstdcxx")
_BUILT_AGAINST = (*_BASE_LIBRARIES, *FRAMEWORK_PACKAGES, *CONDA_VARIANTS)


@dataclasses.dataclass(frozen=True)
class SourceBuilder:
    recipe: PlannedRecipe
    earlier: Recipe | None
    """That of the build being updated, whose commits are kept."""
    draft: Build
    job_resources: Resources | None
    """What the user's flags add to a build's `job`. With None, everything is built on this machine."""
    workspace: Workspace
    context: InstallContext
    extensions: Extensions

    def wheel(self, source: SourceBuild, base: Solution) -> Artifact:
        """Build or reuse the wheel of a source. `base` is what the environment would hold without the sources."""
        context, container, earlier = self.context, self._container(source), self._earlier_wheel(source)
        # The lock keeps the commit and the key only in this text.
        built_from = (earlier and earlier.built_from) or ""
        if source.git:
            commit = re.search(r", commit (\w{40}),", built_from)
            version = commit[1] if commit else git.resolve(source.git, source.commit, context)
            origin = f"{without_credentials(source.git)}, commit {version}"
        else:
            version = git.fingerprint(source.path or Path())
            origin = f"{source.path}, contents {version[:12]}"
        steps = source.model_dump(exclude={"git", "commit", "path", "container", "job", "jobs"})
        against = [package.file for package in base.packages if package.name.startswith(_BUILT_AGAINST)]
        image = container and container.image and (container.image.sif_sha256 or git.fingerprint(container.path))
        variables = [self.recipe.variables, [os.environ.get(name) for name in _COMPILER_SETTINGS]]
        key = key_of(version, steps, against, base.platform, context.modules, variables, image)
        if earlier and built_from.endswith(key) and (path := context.find_cached(earlier.installed_file)):
            return earlier.replace(url=path.as_uri())
        if file := context.wheel_cache.find_by_key(key):
            context.progress.note(f"using the {file.file} that was built before from the same inputs")
        else:
            resources = self._job_for(source)
            # A job's node must see the work, and only the store is sure to be on a shared file system.
            with context.scratch(self.workspace.builds.root if resources else None) as work:
                with context.progress.task(f"fetching the source of {source.name}"):
                    if source.git:
                        git.clone(source.git, version, work / "source", context, history=not source.commands)
                    else:
                        git.copy(source.path or Path(), work / "source")
                tools = self._tools(source, base, work)
                failure = run_build(source, work, tools, resources, self.workspace, container)
                if failure:
                    raise failure.error("tools that it lacks go under the build's `conda` or `pip`")
                file = context.wheel_cache.put(_only_wheel(source.name, work), key=key)
        return stored_wheel(file, context, f"{origin}, {source.variant}, inputs {key}")

    def _earlier_wheel(self, source: SourceBuild) -> Artifact | None:
        if not (self.earlier and self.earlier.pins):
            return None
        places = [(old.name, old.git, old.commit) for old in self.earlier.sources]
        built = {package.name: package for package in self.earlier.pins.packages if package.built_from}
        return built.get(source.name) if (source.name, source.git, source.commit) in places else None

    def _container(self, source: SourceBuild) -> Build | None:
        name = source.container
        if name is None:
            return None
        if Path(name).is_absolute():
            return describe_image(Path(name), self.workspace.site, self.workspace.context)
        if not (build := self.workspace.usable_build(name)).image:
            raise InputError(f"{name} is not a container", fix="give `container` one from `hpcenv list`, or a SIF file")
        return build

    def _job_for(self, source: SourceBuild) -> Resources | None:
        if source.job is None:
            return None
        if self.job_resources is None:
            self.context.progress.note(f"building {source.name} here, since this is not a login node")
            return None
        return build_resources(source.name, self.job_resources.over(source.job), self.workspace.site)

    def _tools(self, source: SourceBuild, base: Solution, work: Path) -> Build:
        """Make a copy of the environment with the build's tools, so that they stay out of the real one."""
        request, folder = self.recipe.request, work / "env"
        if source.conda and self.recipe.venv:
            raise InputError(f"this site bans conda, which the build of {source.name} asks for", fix="use modules")
        usual = () if source.commands else ("pip", "setuptools", "wheel", *_build_requirements(work / "source"))
        present = {package.name for package in base.packages}.intersection(_BUILT_AGAINST)
        same_versions: dict[str, list[str]] = {"conda": [], "pip": []}
        for package in base.packages:
            if package.name.startswith(_BUILT_AGAINST) and not package.commit:
                same_versions[package.manager].append(f"{package.name}=={package.version}")
        recipe = self.recipe.with_request(
            conda=(*request.conda, *same_versions["conda"], *source.conda),
            pip=(*request.pip, *source.pip, *(line for line in usual if spec_name(line) not in present)),
            constraints=(*request.constraints, *same_versions["pip"]),
        ).replace(sources=(), pins=None)
        folder.mkdir()
        self.context.progress.note(f"making a copy of the environment, with the tools to build {source.name}")
        solution = populate(folder, recipe, self.context, earlier=base, extensions=self.extensions)
        name = f"{source.name}-tools"
        draft = self.draft.replace(id=name, name=name, path=folder, pack=None)
        return describe_build(draft, recipe, solution)


@dataclasses.dataclass(frozen=True)
class FailedBuild:
    name: str
    state: str
    log: str
    folder: Path

    def error(self, advice: str) -> HpcenvError:
        message = f"the build of {self.name} ended as {self.state}:\n{first_errors(self.log)}"
        return HpcenvError(message, fix=f"the whole log is in {self.folder}; {advice}")


def build_resources(name: str, asked: Resources, site: Site) -> Resources:
    asked = asked.over(Resources(job_name=f"hpcenv-build-{name}"))
    return with_defaults(site.apply(asked.over(site.install_jobs)), site.allowed(_DEFAULTS))


def run_build(
    source: SourceBuild,
    work: Path,
    tools: Build,
    resources: Resources | None,
    workspace: Workspace,
    container: Build | None = None,
) -> FailedBuild | None:
    """Run a build's commands in work/source: in a job with `resources`, or else here."""
    cores, folder, here = workspace.cores, workspace.jobs.new_folder("build"), resources is None
    jobs = min(source.jobs or cores, cores) if here else source.jobs
    (work / "wheels").mkdir()
    script = folder.path / "build.sh"
    script.write_text(source_script(source, tree=work / "source", wheels=work / "wheels", jobs=jobs))
    command = ["bash", str(script)]
    if container:
        command = run_command(activation_script(tools.replace(modules=None)), command)
    step = Step(command=tuple(command), build=container or tools)
    binds = (*workspace.site.containers.binds, str(work))
    job = Job(steps=(step,), resources=resources or Resources(), binds=binds, folder=folder, installs=True)
    workspace.progress.note(f"building {source.name}, {source.variant}; the logs are in {folder.path}")
    log = folder.stdout
    with limit_cores(jobs if here else None):
        outcome = run_job(job, workspace, here=here, watch=lambda: process.tail(read_end(log), lines=1)[:50])
    if outcome.state == "COMPLETED":
        return None
    text = f"{read_end(log, _LOG_BYTES)}\n{read_end(folder.stderr, _LOG_BYTES)}"
    return FailedBuild(source.name, outcome.state, text, folder.path)


def _only_wheel(name: str, work: Path) -> Path:
    wheels = sorted(work.glob("wheels/*.whl")) or sorted(work.glob("source/dist/*.whl"))
    named = [path for path in wheels if path.name.split("-")[0].lower().replace("_", "-") == name]
    if len(named) != 1:
        left = ", ".join(path.name for path in wheels) or "none"
        raise InputError(
            f"the build should leave one wheel of {name}, and left {left}",
            fix="have its commands put the wheel in $WHEEL_DIR, and give `name` the name in that file",
        )
    return named[0]


def _build_requirements(tree: Path) -> Iterator[str]:
    """The source's build requirements, which the build may have no network to fetch."""
    try:
        lines = tomllib.loads((tree / "pyproject.toml").read_text())["build-system"]["requires"]
        yield from (str(Requirement(line)) for line in lines)
    except (OSError, tomllib.TOMLDecodeError, KeyError, InvalidRequirement):
        return
