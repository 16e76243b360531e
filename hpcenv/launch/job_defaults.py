"""Choose the compile caches and offline switches of a job. The script leaves out those that its shell has set."""

from pathlib import Path

from hpcenv.render.scripts import activation_script
from hpcenv.spec.job import Job
from hpcenv.spec.job_defaults import COMPILE_CACHES, OFFLINE_SWITCHES, Default, JobDefaults
from hpcenv.spec.site import Site

_STEP_OPTIONS = {"ntasks-per-node": "1", "cpus-per-task": "1", "gres": "none"}


def defaults_for(job: Job, site: Site) -> JobDefaults:
    if job.installs:
        return JobDefaults()
    # The script sets these only after the defaults, so it cannot test for them.
    set_later: set[str] = set()
    for build in job.builds:
        set_later.update(build.variables)
    for role in job.roles:
        set_later.update(role.variables)

    def wanted(defaults: tuple[Default, ...]) -> tuple[Default, ...]:
        return tuple(default for default in defaults if set_later.isdisjoint(default.unless))

    root = site.storage.node_local
    caches = wanted(COMPILE_CACHES) if _containers_can_reach(root, job) else ()
    switches = wanted(OFFLINE_SWITCHES) if site.offline else ()
    step_options = tuple(f"--{name}={value}" for name, value in _STEP_OPTIONS.items() if not site.omits(name))
    return JobDefaults(cache_root=root, caches=caches, switches=switches, step_options=step_options)


def _containers_can_reach(root: Path, job: Job) -> bool:
    """Every container has a /tmp. Another folder must be mounted, which a site's own template may not do."""
    if root.is_relative_to("/tmp"):
        return True
    return all("HPCENV_COMPILE_CACHE" in activation_script(build) for build in job.builds if build.image)
