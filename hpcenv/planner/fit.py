"""Check that an environment fits its targets."""

from collections.abc import Sequence

from hpcenv.cuda import fit, needs
from hpcenv.cuda.needs import NodeRequirements
from hpcenv.cuda.targets import flags_for
from hpcenv.errors import HpcenvError
from hpcenv.planner.targets import gets_gpu, job_targets
from hpcenv.progress import Progress
from hpcenv.provision.prefix.integrity import require_intact
from hpcenv.spec.build import Build
from hpcenv.spec.report import Check
from hpcenv.spec.resources import Resources
from hpcenv.spec.target import Target
from hpcenv.workspace import Workspace


def first_failure(needs: NodeRequirements, target: Target, *, gpu: bool) -> Check | None:
    return next((check for check in fit.checks(needs, target, wants_gpu=gpu) if check.status == "fail"), None)


def fit_advice(needs: NodeRequirements, targets: Sequence[Target], *, gpu: bool) -> str | None:
    """If only some targets fit, the flags that ask for just those."""
    bad = [target for target in targets if first_failure(needs, target, gpu=gpu)]
    good = [target for target in targets if target not in bad]
    return f"ask for {flags_for(good, bad)}" if good and bad else None


def check_fit(
    name: str,
    needs: NodeRequirements,
    targets: Sequence[Target],
    progress: Progress,
    *,
    gpu: bool,
    refuse: bool,
    fix: str | None = None,
) -> None:
    """Warn of each target that does not fit. With `refuse`, fail if none fits."""
    failures = [(target, check) for target in targets if (check := first_failure(needs, target, gpu=gpu))]
    if not failures:
        return
    lines = "\n".join(dict.fromkeys(f"{name} does not fit {target.name}: {check.detail}" for target, check in failures))
    fix = fit_advice(needs, targets, gpu=gpu) or fix or failures[0][1].fix
    if refuse and len(failures) == len(targets):
        raise HpcenvError(lines, fix=f"{fix}; or add --ignore-misfit")
    progress.warn(f"{lines}\nfix: {fix}")


def build_for_job(name: str, request: Resources | None, workspace: Workspace, *, ignore_misfit: bool) -> Build:
    """The environment's current build, as a job enters it. See `check_for_job`."""
    # Slurm may be slow to answer, and an update may replace the build meanwhile. So the build is chosen afterwards.
    targets = job_targets(workspace, request) if request else []
    return check_for_job(workspace.usable_build(name), request, workspace, ignore_misfit=ignore_misfit, targets=targets)


def check_for_job(
    build: Build,
    request: Resources | None,
    workspace: Workspace,
    *,
    ignore_misfit: bool,
    targets: Sequence[Target] | None = None,
) -> Build:
    """The build as a job enters it. It must be intact, and fit some node that the request could get."""
    # Imported late, so that a `create` with nothing to do is quick.
    from hpcenv.cuda.binaries import judge
    from hpcenv.provision import existing

    if targets is None:
        targets = job_targets(workspace, request) if request else []
    gpu = bool(request and gets_gpu(workspace, request, targets))
    name, build = build.name, existing.as_gpu_build(build, wanted=gpu)
    require_intact(build, workspace.builds, "folders")
    for check in workspace.proofs.checks(build):
        if check.status == "fail":
            workspace.progress.warn(f"in {name}, {check.detail}\nfix: {check.fix}")
    if binaries := workspace.proofs.binaries(build):
        nodes = [target.replace(has_gpu=gpu and target.has_gpu) for target in targets]
        for check in judge.checks_on_all(binaries, build, nodes):
            workspace.progress.warn(f"in {name}, {check.detail}\nfix: {check.fix}")
    if request:
        if gpu and build.framework and not build.gpu:
            workspace.progress.warn(f"{name} has {build.framework} for the CPU, so it will not use the GPU")
        wanted = gpu and build.gpu
        check_fit(name, needs.of_build(build), targets, workspace.progress, gpu=wanted, refuse=not ignore_misfit)
    return build
