"""`verify`: choose the environments, the place and the resources."""

import os
from collections.abc import Sequence

from hpcenv.api.workspace import SiteChoice, Workspace
from hpcenv.cuda import smi
from hpcenv.errors import HpcenvError, InputError
from hpcenv.launch import slurm
from hpcenv.progress import Progress
from hpcenv.provision.workshop import on_few_cores
from hpcenv.spec.build import Build
from hpcenv.spec.resources import Resources, minutes
from hpcenv.spec.results import Verification
from hpcenv.verify import data
from hpcenv.verify.suite import run_suite


def verify_environments(
    names: Sequence[str] | str = (),
    *,
    resources: Resources | None = None,
    local: bool = False,
    full: bool = False,
    binds: Sequence[str] = (),
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Verification:
    """Check environments in one job, and store their reports. A failed check does not raise: see `ok`.

    With no names it takes the active environment, or else every one that suits the request.
    """
    workspace, asked = Workspace(site, progress), resources or Resources()
    named = [workspace.usable_build(name) for name in dict.fromkeys([names] if isinstance(names, str) else names)]
    candidates = named or _candidates(workspace)
    here = _runs_here(asked, workspace, local=local)
    gpus = _gpus_on_first_node(asked if here else workspace.site.apply(asked))
    gpu = gpus > 0
    if here and not gpu and any(build.gpu for build in candidates) and _has_own_gpu():
        workspace.progress.note("there is a GPU here, so GPU builds are tried on it")
        gpu, gpus = True, 1
    builds = named or _suited(candidates, workspace, gpu=gpu)
    _warn_of_mismatches(builds, workspace, gpu=gpu)
    all_binds = workspace.binds(binds, builds)
    lesson = data.full_set(workspace.site.storage.datasets, workspace.workshop) if full else data.SUBSET
    request = asked if here else _with_defaults(asked, workspace, 10 + lesson.minutes * len(builds), gpu=gpu)
    with on_few_cores(workspace.workshop.threads if here else None):
        verification = run_suite(
            builds, lesson, request, workspace.jobs, workspace.progress, gpus=gpus, here=here, binds=all_binds
        )
    for report in verification.reports:
        workspace.reports.save(report)
    return verification


def _gpus_on_first_node(resources: Resources) -> int:
    request = resources.gpu_request()
    if request is None:
        return 0
    # --gpus may be spread over the nodes.
    return 1 if resources.gpus and resources.nodes not in (None, "1") else request.count


def _runs_here(asked: Resources, workspace: Workspace, *, local: bool) -> bool:
    others = [f"--{name}" for name in asked.options() if name not in ("time", "gres", "gpus", "gpus-per-node")]
    job_id = os.environ.get("SLURM_JOB_ID")
    if local:
        reason = "as asked"
    elif not slurm.is_installed():
        reason = "since there is no Slurm here"
    elif slurm.in_job() and not others and _job_has_gpus(asked):
        reason = f"since this is already job {job_id}"
    else:
        if job_id:
            how = "--local" if slurm.in_job() else "`srun hpcenv verify`"
            workspace.progress.note(f"submitting a second job; {how} would use job {job_id} instead")
        if asked.nodes not in (None, "1"):
            workspace.progress.warn("only the job's first node is checked")
        return False
    workspace.progress.note(f"running on this machine, {reason}")
    if others:
        workspace.progress.warn(f"with no job to submit, {' and '.join(others)} cannot apply")
    return True


def _job_has_gpus(asked: Resources) -> bool:
    """Whether the job that this runs in surely has the GRES that are asked for."""
    request = asked.gpu_request()
    if request is None:
        return not asked.gres
    return not request.model and "," not in (asked.gres or "") and request.count <= slurm.allocated_gpus()


def _has_own_gpu() -> bool:
    return slurm.allocated_gpus() > 0 if slurm.in_job() else bool(smi.read_here().gpus)


def _candidates(workspace: Workspace) -> list[Build]:
    if active := os.environ.get("HPCENV_ACTIVE"):
        return [workspace.usable_build(active)]
    builds = []
    for name in workspace.layout.all_names():
        try:
            builds.append(workspace.usable_build(name))
        except HpcenvError as error:
            workspace.progress.warn(f"leaving out {name}: {error.message}")
    if not builds:
        raise InputError("there is no environment to verify", fix="make one with `hpcenv create`; see `hpcenv recipes`")
    return builds


def _suited(candidates: list[Build], workspace: Workspace, *, gpu: bool) -> list[Build]:
    if os.environ.get("HPCENV_ACTIVE"):
        workspace.progress.note(f"verifying {candidates[0].name}, the active environment")
        return candidates
    testable = [build for build in candidates if build.framework] or candidates
    builds = [build for build in testable if build.gpu == gpu]
    if gpu and not builds:
        raise InputError(
            f"a GPU was requested, and no environment is built for one: {', '.join(b.name for b in candidates)}",
            fix="make a GPU environment (see `hpcenv recipes`), or ask for no GPU",
        )
    builds = builds or testable
    others = [build.name for build in candidates if build not in builds]
    why = f"; left out as not suited to a job with {'a' if gpu else 'no'} GPU: {', '.join(others)}" if others else ""
    workspace.progress.note(f"verifying {', '.join(build.name for build in builds)}{why}")
    return builds


def _warn_of_mismatches(builds: list[Build], workspace: Workspace, *, gpu: bool) -> None:
    for build in builds:
        if gpu and build.python and not (build.gpu and build.framework):
            workspace.progress.warn(
                f"{build.name} has no TensorFlow with CUDA, and a GPU that is requested and not used is a failure"
            )
        elif build.gpu and not gpu:
            workspace.progress.warn(f"no GPU was requested, so {build.name} is tried on the CPU; add --gres gpu:1")


def _with_defaults(asked: Resources, workspace: Workspace, needed_minutes: int, *, gpu: bool) -> Resources:
    resources = workspace.site.apply(asked)
    # A profile's time is meant for real work, and a short job starts sooner.
    if not asked.time and minutes(resources.time or "infinite") > needed_minutes:
        resources = resources.model_copy(update={"time": str(needed_minutes)})
    return resources.over(Resources(job_name="hpcenv-verify", nodes="1", mem="8G" if gpu else "4G"))
