"""A site profile: what one cluster offers and requires."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from hpcenv import folders
from hpcenv.errors import InputError, suggest
from hpcenv.spec.document import Document
from hpcenv.spec.model import FormatVersion, Line, Model, VariableName, matching
from hpcenv.spec.resources import GpuStyle, Resources
from hpcenv.spec.target import NodeKind
from hpcenv.spec.text import read_text


def _expand_variables(text: str) -> str:
    for variable in re.findall(r"\$\{?(\w+)", text):
        if not os.environ.get(variable):
            raise ValueError(f"{text} uses ${variable}, which is not set")
    return os.path.expanduser(os.path.expandvars(text))


def _expand_folder(path: Path) -> Path:
    _expand_variables(str(path))
    if not str(path).startswith(("/", "~", "$")):
        raise ValueError(f"{path} should start with /, ~ or a $VARIABLE")
    return folders.expand(path)


Folder = Annotated[Path, AfterValidator(_expand_folder)]
_HAS_SCHEME = matching(r"(https?|file)://.*", "should be a URL that starts with https://, http:// or file://")
Url = Annotated[Line, _HAS_SCHEME, AfterValidator(lambda url: url.rstrip("/"))]


_MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
_CPU_OPTIONS = ("cpus-per-task", "ntasks-per-node", "ntasks-per-core", "threads-per-core")
OMITTABLE = (*_MEMORY_OPTIONS, *_GPU_OPTIONS, *_CPU_OPTIONS, "nodes", "time")


def _omittable(text: str) -> str:
    option = text.removeprefix("--").replace("_", "-")
    if option not in OMITTABLE:
        advice = suggest(option, OMITTABLE, otherwise=f"use one of: {', '.join(OMITTABLE)}")
        raise ValueError(f"{text!r} is not an option that hpcenv can leave out; {advice}")
    return option


class SiteModules(Model):
    init: Folder | None = None
    paths: tuple[Folder, ...] = ()
    names: dict[Line, Line] = {}
    always: tuple[Line, ...] = ()
    purge: bool = True
    on_login_node: bool = True


PYTORCH_INDEXES = "https://download.pytorch.org/whl"


def _url_or_false(value: object) -> str | Literal[False]:
    if str(value).lower() in ("false", "no", "off"):
        return False
    if not re.fullmatch(r"(https?|file)://\S+", str(value)):
        raise ValueError("should be false, or a URL that starts with https://, http:// or file://")
    return str(value).rstrip("/")


def _default_pytorch_mirror() -> str | Literal[False]:
    try:
        return _url_or_false(os.environ.get("HPCENV_PYTORCH_MIRROR") or PYTORCH_INDEXES)
    except ValueError as error:
        raise InputError(f"HPCENV_PYTORCH_MIRROR {error}", fix="correct it, or unset it") from None


class Mirrors(Model):
    conda: Url | None = None
    channels: dict[Line, Line] = {}
    pypi: Url | None = None
    registries: dict[Line, Line] = {}
    fashion_mnist: Url | None = None
    pytorch: Annotated[Url | Literal[False], BeforeValidator(_url_or_false)] = Field(
        default_factory=_default_pytorch_mirror
    )
    """The folder that holds PyTorch's own indexes, such as cu126/. False uses one only where a user's file names it."""


class Storage(Model):
    home: Folder | None = None
    builds: Folder | None = None
    cache: Folder | None = None
    tmp: Folder | None = None
    datasets: tuple[Folder, ...] = ()
    node_local: Folder = Path("/tmp")
    shared: tuple[Folder, ...] = ()
    modulefiles: Folder | None = None


class SiteVenv(Model):
    """How environments are made where conda is banned."""

    python: Line | None = None
    wheelhouse: tuple[Folder, ...] = ()
    index: bool = True


class SiteContainers(Model):
    runtime: Line | None = None
    modules: tuple[Line, ...] = ()
    binds: tuple[Line, ...] = ()
    base: Line = "docker://debian:12-slim"


class SiteOpenPai(Model):
    """What OpenPAI's names mean on this cluster."""

    default_fs: Folder | None = None
    storage: dict[Line, Folder] = {}
    virtual_clusters: dict[Line, Resources] = {}
    gpu_types: dict[Line, Line] = {}


class Site(Model):
    format: FormatVersion = 1
    name: Line = ""
    description: str = ""
    jobs: Resources = Resources()
    gpu_jobs: Resources = Resources()
    install_jobs: Resources = Resources()
    gpu_request: GpuStyle | None = None
    omit: tuple[Annotated[Line, AfterValidator(_omittable)], ...] = ()
    """Slurm options that hpcenv never adds by itself."""
    install_as_job: bool = False
    pack: bool = False
    conda: bool = True
    venv: SiteVenv = SiteVenv()
    login_threads: PositiveInt = 4
    cuda: Literal["conda", "modules"] | None = None
    modules: SiteModules = SiteModules()
    mirrors: Mirrors = Field(default_factory=Mirrors)
    storage: Storage = Storage()
    containers: SiteContainers = SiteContainers()
    variables: dict[VariableName, Annotated[Line, AfterValidator(_expand_variables)]] = {}
    offline: bool = False
    """Compute nodes have no network."""
    login_host: Line | None = None
    openpai: SiteOpenPai = SiteOpenPai()
    nodes: tuple[NodeKind, ...] = ()

    def module_names(self, *names: str) -> tuple[str, ...]:
        """Translate modules to this site's names for them, without duplicates."""
        groups = [self.modules.names.get(name, "").split() or [name] for name in names]
        return tuple(dict.fromkeys(name for group in groups for name in group))

    def apply(self, request: Resources, *, gpu: bool = False) -> Resources:
        """Fill in this site's defaults, and ask for GPUs with the option that this site uses.

        `gpu` says that the job needs a GPU, even if the request names none.
        """
        if gpu and not self.has_whole_gpu_nodes:
            request = request.over(Resources(gres="gpu:1"))
        with_gpu_defaults = request.over(self.gpu_jobs) if gpu or request.gpu_request() else request
        resources = with_gpu_defaults.over(self.jobs)
        if self.gpu_request and not self.has_whole_gpu_nodes:
            return resources.in_gpu_style(self.gpu_request)
        return resources

    def omits(self, option: str) -> bool:
        """Tell whether hpcenv must not add an option. `mem` stands for every way to ask for memory."""
        return option in self.omit or (option in _MEMORY_OPTIONS and "mem" in self.omit)

    def allowed(self, defaults: Resources) -> Resources:
        """Return hpcenv's own defaults, without the options that this site omits."""
        options = defaults.options()
        return Resources.from_options({name: value for name, value in options.items() if not self.omits(name)})

    def allowing(self, request: Resources) -> "Site":
        """Return this profile, but omitting no option of a kind that the request has."""
        given = set(request.options())
        for group in (_MEMORY_OPTIONS, _GPU_OPTIONS):
            if given.intersection(group):
                given.update(group)
        return self.replace(omit=tuple(option for option in self.omit if option not in given))

    @property
    def has_whole_gpu_nodes(self) -> bool:
        """Whether a job gets GPUs by its partition alone, and must not ask for them."""
        return self.omits(self.gpu_request or "gres")


def load_site(chosen: str | Path | None) -> Site:
    """Load the profile with this name or path. The default is HPCENV_SITE, then site.yaml, then an empty profile."""
    path = folders.site_file(str(chosen) if chosen else None)
    if path is None:
        return Site()
    if not path.exists():
        name, known = str(chosen or os.environ["HPCENV_SITE"]), folders.named_files("recipes/sites")
        fix = suggest(name, known, otherwise=f"give the path of a profile, or one of: {', '.join(known)}")
        raise InputError(f"there is no site profile {name!r}{'' if chosen else ' (from HPCENV_SITE)'}", fix=fix)
    site = Document.parse(path, read_text(path)).validate(Site)
    return site.replace(name=site.name or path.stem)
