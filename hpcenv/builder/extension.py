"""Build a package against the environment's own torch, for the targets' GPUs, and keep the wheel."""

import os
import re
import shlex
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from hpcenv import folders
from hpcenv.builder.source import build_resources, run_build
from hpcenv.cuda import extensions, wheels
from hpcenv.errors import HpcenvError, InputError
from hpcenv.files import digest
from hpcenv.launch import slurm
from hpcenv.provision.conda.install import install_conda
from hpcenv.provision.file_cache import key_of
from hpcenv.provision.prefix import contents
from hpcenv.provision.prefix.populate import create_venv
from hpcenv.provision.pypi import build_errors, source_trees
from hpcenv.provision.pypi.build_tools import USUAL_TOOLS, install_build_tools
from hpcenv.provision.pypi.install import install_wheels
from hpcenv.provision.pypi.source_facts import SourceFacts
from hpcenv.provision.pypi.uv import Uv
from hpcenv.provision.pypi.wheels import metadata_of, stored_wheel
from hpcenv.provision.toolchain import Toolchain, ToolchainMaker
from hpcenv.redact import without_credential_variables
from hpcenv.spec.build import Build
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.packages import Artifact, File, Manager
from hpcenv.spec.recipe import PlannedRecipe
from hpcenv.spec.resources import Resources
from hpcenv.spec.source import SourceBuild
from hpcenv.spec.target import Target
from hpcenv.spec.versions import numbers, release
from hpcenv.workspace import Workspace

# A file that includes torch's headers takes about a minute to compile, so a build with more goes to a job.
_MOST_FILES_ON_LOGIN_NODE = 8
# The section in which nvcc puts GPU code.
_KERNELS = b".nv_fatbin"
_FLAGS = ("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS")
# A setup.py may read these, and they say nothing of what it makes.
_NO_SETTINGS = re.compile(
    r"MAX_JOBS|NVCC_THREADS|PWD|HOME|USER|TMPDIR|CC|CXX|(LD_LIBRARY_|LIBRARY_|PYTHON|C)?PATH"
    r"|CUDA_(HOME|PATH|ROOT|VISIBLE_DEVICES)|(CONDA|SLURM)_\w+"
)
_NATIVE = re.compile(
    r".*\.(c|cc|cpp|cxx|cu|cuh|h|hpp|inc|inl|pyx|pxd|cmake)"
    r"|setup\.(py|cfg)|pyproject\.toml|(CMakeLists|requirements.*)\.txt"
)
# Where torch's libraries are, from each depth of site-packages, so that a module imports before torch does.
_RPATH = ":".join(f"$ORIGIN/{'../' * depth}torch/lib" for depth in range(4))


@dataclass(frozen=True)
class Extension:
    """A package to build, with all that decides what its wheel holds."""

    package: Artifact
    facts: SourceFacts
    installed: Sequence[Artifact]
    targets: Sequence[Target]
    uv: Uv

    def of(self, manager: Manager) -> list[Artifact]:
        return [package for package in self.installed if package.manager == manager]

    @cached_property
    def settings(self) -> dict[str, str]:
        return {**os.environ, **self.uv.context.variables, **self.uv.build_variables}

    @cached_property
    def present(self) -> dict[str, str]:
        return {name: each.version for name, each in contents.python_distributions(self.uv.prefix).items()}

    @cached_property
    def cuda(self) -> str | None:
        """torch's CUDA, if there are kernels to compile with it."""
        has_kernels = self.facts.cuda_files or self.facts.mentions_cuda
        return (wheels.cuda_of_torch([self.uv.site]) or None) if has_kernels else None

    @cached_property
    def gpus(self) -> list[str]:
        if self.cuda is None:
            return []
        own = self.settings.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
        return own or extensions.architectures(self.targets, self.cuda)

    @property
    def shown_gpu(self) -> str | None:
        """The capability that torch reports to a setup.py that builds only for the GPU that it sees."""
        known = [release(gpu) for gpu in self.gpus if len(numbers(gpu)) == 2]
        return known[0] if known and self.facts.looks_for_gpu else None

    @property
    def requirements(self) -> list[str]:
        return [*self.facts.build_requires, *self.uv.build_requires(self.package.name)]

    @property
    def against(self) -> str:
        return f"torch {self.present['torch']}" if "torch" in self.present else "the environment's packages"

    @cached_property
    def variables(self) -> dict[str, str]:
        """The variables that tell its setup.py what to make. The user's own overrule hpcenv's."""
        known = extensions.known(self.package.name)
        # Some would download a wheel that no lock can name, for a torch that they guess.
        variables = {name: "TRUE" for name in self.facts.variables if name.endswith("_FORCE_BUILD")}
        if self.cuda:
            # With no GPU in sight, many would leave their kernels out.
            variables["FORCE_CUDA"] = "1"
            variables |= known.variables_for(self.gpus) if known else {}
        for name, value in self.settings.items():
            is_read = name in (*self.facts.variables, *variables, *_FLAGS) and not _NO_SETTINGS.fullmatch(name)
            if is_read or (known and known.compiles_with and name.startswith(known.compiles_with)):
                variables[name] = value
        if self.cuda:
            variables["TORCH_CUDA_ARCH_LIST"] = ";".join(self.gpus)
        return variables

    @cached_property
    def identity(self) -> str:
        folder = source_trees.folder_of(self.package)
        if folder and self.package.editable:
            # Its Python files are used in place.
            sources = [path for path in source_trees.files_in(folder) if _NATIVE.fullmatch(path.name)]
            return key_of(folder, [(path, digest(path)) for path in sources])
        return source_trees.identity(self.package)

    def key(self) -> str:
        """The name of its wheel in the cache. An editable one's depends on what its build left in the folder."""
        uv = self.uv
        used = {"torch", *self.facts.build_names, *(canonicalize_name(spec_name(line)) for line in self.requirements)}
        used -= {*USUAL_TOOLS, "psutil", self.package.name}
        versions = {name: self.present[name] for name in sorted(used & self.present.keys())}
        builds = [package.installed_file for package in self.installed if package.name in ("torch", "pytorch")]
        machine = [uv.site.parent.name, uv.target.platform, uv.target.glibc, uv.context.modules]
        folder = source_trees.folder_of(self.package) if self.package.editable else None
        in_place = folder and [(path, digest(path)) for path in source_trees.files_in(folder) if path.suffix == ".so"]
        settings = [self.cuda, sorted(self.variables.items()), self.requirements]
        return key_of(self.identity, versions, builds, machine, settings, in_place)


@dataclass(frozen=True)
class ExtensionBuilder:
    recipe: PlannedRecipe
    targets: Sequence[Target]
    draft: Build
    job_resources: Resources | None
    """What the user's flags add to a job."""
    workspace: Workspace

    def build(self, package: Artifact, installed: Sequence[Artifact], uv: Uv) -> Artifact:
        context = uv.context
        extension = Extension(package, source_trees.facts_of(package, context), installed, self.targets, uv)
        if "torch" not in extension.present and not uv.is_not_isolated(package.name):
            message = f"{package.name} is built against torch, and this environment has none"
            raise InputError(message, fix="add torch to the packages")
        file = context.wheel_cache.find_by_key(extension.key())
        if file:
            context.progress.note(f"using the {file.file} that was built before against {extension.against}")
        else:
            file = self._build(extension)
        folder = source_trees.folder_of(package)
        if (
            extension.cuda
            and extension.facts.cuda_files
            and not _has_kernels(context.wheel_cache.path(file), folder if package.editable else None)
        ):
            context.progress.warn(
                f"{package.name} has CUDA sources, and its build compiled none of them\n"
                "fix: export the variable by which its setup.py turns CUDA on, and run `create --force`"
            )
        if package.editable:
            package = package.replace(wheel=file, version=metadata_of(context.wheel_cache.path(file)).version)
        elif folder:
            package = stored_wheel(file, context, f"{folder}, contents {extension.identity[:12]}")
        else:
            package = package.replace(wheel=file)
        return package.replace(built_against=extension.against, gpus=tuple(extension.gpus))

    def _build(self, extension: Extension) -> File:
        package, uv, resources = extension.package, extension.uv, self._job_for(extension)
        context = uv.context
        _explain(extension)
        # A job's node must see the work, and only the store is sure to be on a shared file system.
        shared = self.workspace.builds.root
        with context.scratch(shared if resources else uv.prefix.parent) as work:
            if resources and not uv.prefix.is_relative_to(shared):
                uv = self._copy_environment(extension, work / "env")
            if package.editable:
                tree = source_trees.folder_of(package) or Path()
            else:
                tree = source_trees.copy_source(package, work / package.name, context)
            (work / "source").mkdir(exist_ok=True)
            tools = self._toolchain(extension, work / "compilers", uv)
            site = install_build_tools(package.name, extension.requirements, work / "tools", uv)
            tools.programs.insert(0, work / "tools/bin")
            source = SourceBuild(
                name=package.name,
                path=tree,
                commands=_commands(extension, tree, site, tools, uv.prefix),
                variables=_variables(extension, tools),
                jobs=job_count(package.name, extension.settings, context.cores, resources),
            )
            name = f"{package.name}-build"
            environment = self.draft.replace(id=name, name=name, path=uv.prefix, pack=None, hold_script=None)
            failure = run_build(source, work, environment.replace(python=uv.interpreter), resources, self.workspace)
            if failure:
                raise failure.error(build_errors.advice(failure.state, failure.log))
            built = list(work.glob("wheels/*.whl"))
            if len(built) != 1:
                raise HpcenvError(f"the build of {package.name} left no wheel", fix="check that `pip wheel` builds it")
            return context.wheel_cache.put(built[0], key=extension.key())

    def _copy_environment(self, extension: Extension, folder: Path) -> Uv:
        """Install the same packages again. A packed environment is made on this node's own disk."""
        uv = replace(extension.uv, prefix=folder)
        folder.mkdir()
        if self.recipe.venv:
            create_venv(uv, self.recipe.needs_python)
        else:
            install_conda(extension.of("conda"), folder, uv.target.platform, uv.context)
        if packages := [package for package in extension.of("pip") if package.installed_file]:
            install_wheels(packages, uv)
        return uv

    def _job_for(self, extension: Extension) -> Resources | None:
        count = extension.facts.compiled_files
        if count <= _MOST_FILES_ON_LOGIN_NODE or not slurm.on_login_node():
            return None
        name = extension.package.name
        self.workspace.progress.note(f"building {name} in a job, since its source has {count} C, C++ or CUDA files")
        return build_resources(name, self.job_resources or Resources(), self.workspace.site)

    def _toolchain(self, extension: Extension, folder: Path, uv: Uv) -> Toolchain:
        if not (extension.facts.compiled_files or extension.cuda):
            return Toolchain()
        site, name = self.workspace.site, extension.package.name
        use_conda = not self.recipe.venv
        maker = ToolchainMaker(
            name, uv.prefix, extension.cuda, uv.target, extension.settings, use_conda, site, uv.context
        )
        tools = maker.make(folder)
        uv.context.progress.note(f"compiling {name} with {' and '.join(tools.parts)}")
        return tools


def _explain(extension: Extension) -> None:
    package, progress = extension.package, extension.uv.context.progress
    message = f"{package.name} is built from source, against {extension.against}"
    if extension.gpus:
        message += f", for compute capability {' '.join(extension.gpus)}"
        if extension.settings.get("TORCH_CUDA_ARCH_LIST"):
            message += ", as TORCH_CUDA_ARCH_LIST says"
        elif not extensions.gpus_of(extension.targets)[1]:
            message += ", since not every GPU is known; --gpu or TORCH_CUDA_ARCH_LIST makes that quicker"
    progress.note(message)
    if extensions.known(package.name) and package.sha256:
        is_conda = any(each.name == "pytorch" for each in extension.of("conda"))
        conda = "conda's builds were not taken for this pytorch" if is_conda else "conda's go only with conda's pytorch"
        progress.note(f"no wheel of {package.name} {package.version} from PyPI is used, and {conda}")
    if extension.shown_gpu:
        progress.note(f"its setup.py looks for a GPU, so it is told of one with capability {extension.shown_gpu}")
    if package.editable:
        progress.note(f"its compiled modules go in its folder, so they work only with {extension.against}")


def _has_kernels(wheel: Path, editable: Path | None) -> bool:
    if editable:
        return any(_KERNELS in path.read_bytes() for path in source_trees.files_in(editable) if path.suffix == ".so")
    with zipfile.ZipFile(wheel) as archive:
        return any(_KERNELS in archive.read(name) for name in archive.namelist() if ".so" in name)


def _variables(extension: Extension, tools: Toolchain) -> dict[str, str]:
    variables = without_credential_variables(extension.variables) | tools.variables
    if "CC" in variables:
        # Python's own commands would name this prefix in the wheel, which later builds use too.
        options = "-shared" if extension.package.editable else f"-shared -Wl,--disable-new-dtags,-rpath,{_RPATH}"
        variables["LDSHARED"] = f"{variables['CC']} {options}"
        variables["LDCXXSHARED"] = f"{variables['CXX']} {options}"
    # The number of jobs is meant as the number of processes.
    return variables | {"NVCC_THREADS": extension.settings.get("NVCC_THREADS", "1"), "PYTHONNOUSERSITE": "1"}


def _commands(extension: Extension, tree: Path, site: Path, tools: Toolchain, prefix: Path) -> tuple[str, ...]:
    searched = {
        "PATH": tools.programs,
        "PYTHONPATH": [site],
        "CPATH": [*tools.headers, prefix / "include"],
        "LIBRARY_PATH": [*tools.libraries, prefix / "lib"],
    }
    lines = [f"cd {shlex.quote(str(tree))}"]
    for name, paths in searched.items():
        lines.append(f"export {name}={shlex.quote(':'.join(map(str, paths)))}${{{name}:+:${name}}}")
    hook = "build_editable" if extension.package.editable else "build_wheel"
    program = shlex.quote(str(folders.NODE_PROGRAMS / "build_wheel.py"))
    backend = shlex.join([extension.facts.backend, *extension.facts.backend_path])
    gpu = extension.shown_gpu or "none"
    return (*lines, f'python {program} {hook} "$WHEEL_DIR" {gpu} {backend}')


def job_count(name: str, settings: Mapping[str, str], cores: int, job: Resources | None) -> int | None:
    """How many compilers may run at once, here or in a `job`. With None, a job runs one for each of its CPUs."""
    own = settings.get("MAX_JOBS", "")
    if own.isdigit() and int(own) > 0:
        return int(own)
    if job is None:
        memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
        return extensions.compilers_at_once(name, cores, memory_mb)
    cpus = job.cpus_per_task or 1
    asked_mb = job.task_memory_mb()
    # Slurm reads a size of 0 as all that the node has. It comes out here as at most 1 MB for each CPU.
    if asked_mb is None or asked_mb <= cpus:
        return None
    return extensions.compilers_at_once(name, cpus, asked_mb)
