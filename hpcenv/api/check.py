"""`check`: judge a recipe, file, environment or image against targets, with no GPU and no job."""

import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from hpcenv.builder.external import describe_image, describe_prefix
from hpcenv.cuda import fit, needs
from hpcenv.cuda.needs import NodeRequirements
from hpcenv.planner.fit import fit_advice
from hpcenv.planner.options import CreateOptions
from hpcenv.planner.releases import find_recipe
from hpcenv.planner.steps import plan_recipe
from hpcenv.planner.targets import find_targets, targets_or
from hpcenv.progress import Progress
from hpcenv.provision import existing
from hpcenv.provision.container.pull import is_image
from hpcenv.provision.prefix.damage import file_checks
from hpcenv.spec.build import Build
from hpcenv.spec.report import Check, Report
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Fit
from hpcenv.spec.target import Target
from hpcenv.verify.imports import check_imports, observed_requirements
from hpcenv.workspace import SiteChoice, Workspace


def check(
    subject: str | Path,
    *,
    resources: Resources | None = None,
    target: Target | None = None,
    modules: Sequence[str] = (),
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Fit:
    """One report for each target that `resources` could land on, or for `target`. A misfit does not raise: see `ok`.

    `subject` is an environment, a recipe, a file that `create` takes, the folder of a conda environment or venv,
    or an image file. What is installed is judged by what it really loads.
    """
    workspace = Workspace(site, progress)
    wishes = CreateOptions(resources or Resources(), target, modules)
    # A partition of nothing but GPU nodes is not named for its CPUs.
    named = find_targets(workspace, wishes.resources, gpu=False) if wishes.resources.partition and not target else []
    gpu = wishes.gpu or (bool(named) and all(one.has_gpu for one in named))
    build, own = _installed(subject, workspace, gpu=gpu, as_recipe=bool(modules)), list[Check]()
    if build:
        name, gpu = build.name, gpu or build.gpu
        asked, own = _examined(build, workspace)
        own = [*file_checks(build, workspace.builds), *own]
        targets = targets_or(target, workspace, wishes.resources, gpu=gpu)
    else:
        recipe, targets = plan_recipe(find_recipe(subject), workspace, wishes)
        name, asked, gpu = recipe.name, needs.of_recipe(recipe), gpu or recipe.cuda is not None
    advice = fit_advice(asked, targets, gpu=gpu)
    reports = []
    for one in targets:
        checks = [*own, *(_advised(found, advice) for found in fit.checks(asked, one, wants_gpu=gpu))]
        checks = checks or [Check.skipped("fit", "nothing is known to tie these packages to a kind of node")]
        reports.append(
            Report(
                name=name,
                build=build.id if build else None,
                node=one.nodes[0] if one.nodes else None,
                job_id=None,
                created=datetime.now(UTC),
                ok=all(found.status != "fail" for found in checks),
                driver_version=one.driver,
                target=one,
                checks=tuple(checks),
            )
        )
    return Fit(ok=all(report.ok for report in reports), reports=tuple(reports), advice=advice)


def _advised(check: Check, advice: str | None) -> Check:
    return check.model_copy(update={"fix": f"{advice}; or {check.fix}"}) if advice and check.status == "fail" else check


def _installed(subject: str | Path, workspace: Workspace, *, gpu: bool, as_recipe: bool) -> Build | None:
    if workspace.builds.exists(str(subject)) and not as_recipe:
        return existing.for_gpu(workspace.usable_build(str(subject)), wanted=gpu)
    path = Path(subject)
    if (path / "bin").is_dir():
        return describe_prefix(path, gpu=gpu)
    return describe_image(path, workspace) if path.is_file() and is_image(path) else None


def _examined(build: Build, workspace: Workspace) -> tuple[NodeRequirements, list[Check]]:
    if build.python and build.architecture in (None, platform.machine()):
        exam = check_imports(build, workspace.context)
        return observed_requirements(exam), exam.checks
    why = f"it is built for {build.architecture}" if build.python else "it has no Python 3.6 or later"
    return needs.of_build(build), [Check.skipped("import", f"nothing was run here, since {why}")]
