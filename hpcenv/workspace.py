"""One user's store and site, as every command sees them."""

import functools
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hpcenv import command_log, folders
from hpcenv.errors import HpcenvError, InputError
from hpcenv.launch import slurm
from hpcenv.progress import Progress
from hpcenv.provision.activation import refresh_scripts
from hpcenv.provision.context import InstallContext
from hpcenv.provision.network import read_network_settings
from hpcenv.spec.build import Build
from hpcenv.spec.build_spec import BuildSpec
from hpcenv.spec.recipe import load_recipe, recipe_files
from hpcenv.spec.site import Site, load_site
from hpcenv.store import files
from hpcenv.store.builds import Builds
from hpcenv.store.jobs import Jobs
from hpcenv.store.layout import Layout
from hpcenv.store.observations import Observations
from hpcenv.store.projects import Projects
from hpcenv.store.proofs import Proofs
from hpcenv.store.reports import Reports

SiteChoice = Site | str | Path | None


def _job_is_active(job_id: str, cluster: str | None) -> bool | None:
    """None for a job of another cluster, since here its id means another job."""
    if cluster and cluster.lower() != slurm.configured_cluster():
        return None
    return slurm.is_active(job_id)


class Workspace:
    def __init__(self, site: SiteChoice = None, progress: Progress | None = None) -> None:
        command_log.start()
        self.site = site if isinstance(site, Site) else load_site(site)
        # Only a profile that this command names, and not the default one.
        self.site_file = folders.site_file(str(site)) if site and not isinstance(site, Site) else None
        self.progress = progress or Progress()
        storage = self.site.storage
        self.layout = Layout(folders.home(storage.home))
        files.refuse_newer(self.layout)
        root = folders.require_utf8(storage.builds or self.layout.home / "builds", "storage.builds")
        warn = self.progress.warn
        self.builds = Builds(self.layout, root, job_is_active=_job_is_active, warn=warn, shared=storage.shared)
        self.proofs = Proofs(self.builds)
        self.projects = Projects(self.layout)
        self.jobs = Jobs(self.layout)
        self._called_stale: set[str] = set()
        self.reports = Reports(self.layout)
        self.observations = Observations(self.layout)

    @functools.cached_property
    def context(self) -> InstallContext:
        storage = self.site.storage
        return InstallContext(
            cache=folders.cache(storage.cache),
            tmp=storage.tmp or Path(tempfile.gettempdir()),
            mirrors=self.site.mirrors,
            network=read_network_settings(),
            wheel_folder=self.layout.wheels,
            threads=self.site.login_threads if slurm.on_login_node() else slurm.allocated_cpus(),
            progress=self.progress,
        )

    @property
    def cores(self) -> int:
        return self.context.cores

    def name_of(self, name: str) -> str:
        """`.` is the environment of the project that the working folder is in."""
        return self.projects.current_name() if name == "." else name

    def build_of(self, name: str) -> Build:
        """The current build of an environment, whether or not its files are still there."""
        name = self.name_of(name)
        if not self.builds.exists(name) and name in recipe_files():
            raise InputError(
                f"there is no environment {name!r} yet, only a recipe of that name",
                fix=f"make it with `hpcenv {load_recipe(name).command} {name}`",
            )
        return self.builds.current(name)

    def usable_build(self, name: str) -> Build:
        """The current build of an environment, whose files must be there."""
        build = self.build_of(name)
        name = build.name
        if not build.witness.exists():
            raise HpcenvError(
                f"the files of {name} are gone from {build.stored}, "
                "perhaps because scratch was purged or the store was moved",
                fix="adopt it again" if build.origin == "adopted" else f"run `hpcenv repair {name}`",
            )
        if self.builds.owns(name):
            refresh_scripts(build, self.layout)
        if name not in self._called_stale and (changed := self.projects.changed_files(name)):
            self._called_stale.add(name)
            fix = f"run `hpcenv create .` in {os.path.dirname(changed[0])}"
            self.progress.warn(f"{changed[0]} has changed since {name} was made; to update it, {fix}")
        return build

    def stored_spec(self, build: Build) -> BuildSpec | None:
        """The spec that a build was made from, with the installed packages as its pins; None if it cannot be read."""
        try:
            return self.required_spec(build)
        except HpcenvError:
            return None

    def required_spec(self, build: Build) -> BuildSpec:
        if build.origin != "built":
            raise InputError(
                f"{build.name} was adopted, so hpcenv has no lock for it",
                fix="list its packages with `conda env export` or `pip freeze`, and give that file to `hpcenv create`",
            )
        path = self.builds.layout_of(build.name).order(build.id)
        return files.load(
            path, BuildSpec, fix=f"make {build.name} again from its recipe or its lock, with --force"
        ).typed()

    def binds(self, asked: Sequence[str], builds: Sequence[Build]) -> tuple[str, ...]:
        """The profile's binds and the user's, whose sources are made absolute and must exist."""
        if asked and not any(build.image for build in builds):
            self.progress.warn("--bind has no effect outside a container")
            return ()
        own = []
        for bind in filter(None, ",".join(asked).split(",")):
            source, colon, rest = bind.partition(":")
            if not source or not folders.expand(source).exists():
                raise InputError(f"--bind {bind}: there is no {source!r}", fix="write it as FOLDER or FOLDER:/TARGET")
            if colon and not re.fullmatch(r"/[^:]*(:r[ow])?", rest):
                raise InputError(f"--bind {bind}: {rest!r} is not a full path", fix="write it as FOLDER:/TARGET[:ro]")
            own.append(f"{folders.expand(source)}{colon}{rest}")
        return (*self.site.containers.binds, *own)
