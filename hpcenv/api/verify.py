"""`verify`: choose the environments, the place and the resources."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from hpcenv.api.explain import explain
from hpcenv.builder.external import active_prefix, describe_image, describe_prefix
from hpcenv.cuda import needs, smi
from hpcenv.errors import HpcenvError, InputError
from hpcenv.launch import slurm
from hpcenv.launch.nodes import matching_nodes
from hpcenv.planner.fit import check_fit
from hpcenv.planner.targets import targets_for
from hpcenv.progress import Confirm, Progress
from hpcenv.provision import existing
from hpcenv.provision.context import on_few_cores
from hpcenv.provision.prefix.damage import require_intact
from hpcenv.spec.build import Build
from hpcenv.spec.resources import Resources, minutes
from hpcenv.spec.results import Verification
from hpcenv.verify import data
from hpcenv.verify.each_node import verify_each_node, write_junit
from hpcenv.verify.suite import Suite
from hpcenv.workspace import SiteChoice, Workspace


def verify_environments(
    names: Sequence[str] | str = (),
    *,
    prefix: str | Path | None = None,
    image: str | Path | None = None,
    resources: Resources | None = None,
    local: bool = False,
    full: bool = False,
    binds: Sequence[str] = (),
    each_node: bool = False,
    at_once: int = 8,
    deadline: float = 30,
    confirm: Confirm | None = None,
    junit: str | Path | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Verification:
    """Check environments in one job, and store their reports. A failed check does not raise: see `ok`.

    With no names, `prefix` or `image` it takes the active environment, or else every one that suits the request.
    `each_node` sends a job to every node that the request could land on; see `probe_site` for its three settings.
    """
    workspace, asked = Workspace(site, progress), resources or Resources()
    _refuse_contradictions(junit, local=local, each_node=each_node)
    on_gpu = workspace.site.apply(asked).gpu_request() is not None
    named = _named([names] if isinstance(names, str) else names, prefix, image, workspace, gpu=on_gpu)
    candidates = named or _candidates(workspace)
    here = not each_node and _runs_here(asked, workspace, local=local)
    if each_node and not on_gpu and any(build.gpu for build in candidates) and _only_gpu_nodes(asked):
        workspace.progress.note("asking for one GPU on each node; --gres gpu:N checks more")
        asked = asked.over(Resources(gres="gpu:1"))
        named = [existing.for_gpu(build, wanted=True) for build in named]
    gpus = _gpus_on_first_node(asked if here else workspace.site.apply(asked))
    if here and not gpus and any(build.gpu for build in candidates) and _has_own_gpu():
        workspace.progress.note("there is a GPU here, so GPU builds are tried on it")
        gpus = 1
    builds = named or _suited(candidates, workspace, gpu=gpus > 0)
    for build in builds:
        require_intact(build, workspace.builds)
    _warn_of_mismatches(builds, workspace, None if here else workspace.site.apply(asked), gpu=gpus > 0)
    all_binds = workspace.binds(binds, builds)
    training = data.full_set(workspace.site.storage.datasets, workspace.context) if full else data.SUBSET
    request = asked if here else _with_defaults(asked, workspace, 10 + training.minutes * len(builds), gpu=gpus > 0)
    suite = Suite(builds, training, gpus, all_binds)
    if each_node:
        result = verify_each_node(suite, request, workspace, at_once=at_once, deadline=deadline, confirm=confirm)
    else:
        result = _verify_once(suite, request, workspace, here=here)
    if junit:
        write_junit(result, Path(junit))
    return result


def _verify_once(suite: Suite, request: Resources, workspace: Workspace, *, here: bool) -> Verification:
    with on_few_cores(workspace.context.threads if here else None):
        visit = suite.run(request, workspace, here=here)
    visit.save(workspace.layout)
    ok = all(report.ok for report in visit.reports)
    findings = () if ok else explain(visit.folder, site=workspace.site).findings
    return Verification(ok=ok, reports=visit.reports, folder=visit.folder, findings=findings)


def _refuse_contradictions(junit: str | Path | None, *, local: bool, each_node: bool) -> None:
    if local and each_node:
        raise InputError("--local and --each-node exclude each other", fix="leave one out")
    # Found out now, not after the wait in the queue.
    if junit and (Path(junit).is_dir() or not os.access(Path(junit).absolute().parent, os.W_OK)):
        raise InputError(f"cannot write {junit}", fix="give --junit a file in a folder that you can write to")


def _named(
    names: Sequence[str], prefix: str | Path | None, image: str | Path | None, workspace: Workspace, *, gpu: bool
) -> list[Build]:
    """What was named or, with nothing named, what is active in this shell."""
    builds = [existing.for_gpu(workspace.usable_build(name), wanted=gpu) for name in dict.fromkeys(names)]
    builds += [describe_prefix(Path(prefix), gpu=gpu)] if prefix else []
    builds += [describe_image(Path(image), workspace)] if image else []
    if builds:
        return builds
    name = os.environ.get("HPCENV_ACTIVE")
    if active := existing.for_gpu(workspace.usable_build(name), wanted=gpu) if name else active_prefix(gpu=gpu):
        workspace.progress.note(f"verifying {name or active.path}, the active environment")
    return [active] if active else []


def _only_gpu_nodes(asked: Resources) -> bool:
    return not asked.partition or all(node.kind.gpu for node in matching_nodes(asked))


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
    builds = []
    for name in workspace.builds.names():
        try:
            builds.append(workspace.usable_build(name))
        except HpcenvError as error:
            workspace.progress.warn(f"leaving out {name}: {error.message}")
    if not builds:
        raise InputError("there is no environment to verify", fix="make one with `hpcenv create`; see `hpcenv recipes`")
    return builds


def _suited(candidates: list[Build], workspace: Workspace, *, gpu: bool) -> list[Build]:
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


def _warn_of_mismatches(builds: list[Build], workspace: Workspace, request: Resources | None, *, gpu: bool) -> None:
    """Only warnings: what is recorded of the nodes may be out of date, and this job is what refreshes it."""
    targets = []
    # If the request itself is wrong, Slurm's own refusal says it better.
    with contextlib.suppress(InputError):
        targets = targets_for(workspace, request, gpu=gpu) if request else []
    for build in builds:
        check_fit(build.name, needs.of_build(build), targets, workspace.progress, gpu=gpu and build.gpu, refuse=False)
        if gpu and build.python and not (build.gpu and build.framework):
            workspace.progress.warn(
                f"{build.name} has no framework with CUDA, and a GPU that is requested and not used is a failure"
            )
        elif build.gpu and not gpu:
            workspace.progress.warn(f"no GPU was requested, so {build.name} is tried on the CPU; add --gres gpu:1")


def _with_defaults(asked: Resources, workspace: Workspace, needed_minutes: int, *, gpu: bool) -> Resources:
    resources = workspace.site.apply(asked)
    # A profile's time is meant for real work, and a short job starts sooner.
    if not asked.time and minutes(resources.time or "infinite") > needed_minutes:
        resources = resources.model_copy(update={"time": str(needed_minutes)})
    return resources.over(Resources(job_name="hpcenv-verify", nodes="1", mem="8G" if gpu else "4G"))
