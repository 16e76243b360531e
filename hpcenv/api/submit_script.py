"""The `submit` command, for a user's own sbatch script."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from hpcenv.api.submit import wait_and_explain
from hpcenv.builder.current_project import name_to_run
from hpcenv.errors import HpcenvError, InputError
from hpcenv.launch import slurm
from hpcenv.launch.logs import Writer
from hpcenv.launch.submit import paths_to_stage, runs_here, submit_job
from hpcenv.planner.fit import build_for_job
from hpcenv.progress import Progress
from hpcenv.render.scripts import job_activation_script
from hpcenv.script.checker import Checker
from hpcenv.script.environment import activation_for_checks, write_commands
from hpcenv.script.request import Request
from hpcenv.script.source import Script, read_script
from hpcenv.script.state import warned
from hpcenv.spec.job import Array, Job, JobFolder, Step
from hpcenv.spec.report import ScriptCheck, SubmitChecks
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import Submitted
from hpcenv.store import files
from hpcenv.workspace import SiteChoice, Workspace

# These change only what sbatch prints, or when it returns.
_OF_SBATCH_ITSELF = ("wait", "parsable", "quiet", "verbose")


def submit_script(
    path: str | Path,
    arguments: Sequence[str] = (),
    *,
    environment: str | None = None,
    resources: Resources | None = None,
    array: str | None = None,
    after: Sequence[str] = (),
    stage: Sequence[str | Path] = (),
    binds: Sequence[str] = (),
    local: bool = False,
    wait: bool = False,
    output: Writer | None = None,
    dry_run: bool = False,
    ignore_misfit: bool = False,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Submitted:
    """Check an sbatch script, and submit it with its own directives, `arguments` and output files.

    `resources` and `array` override its directives, and it starts in `environment`. A script that is sure to fail is
    refused, unless `ignore_misfit` is set. A job that fails does not raise: see `state`.
    """
    workspace = Workspace(site, progress)
    script = read_script(Path(os.path.expanduser(path)))
    if environment and not dry_run:
        environment = name_to_run(environment, workspace)
    here = runs_here(workspace, local=local, dry_run=dry_run)
    request = _request(script, resources or Resources(), array, workspace, here=here)
    with slurm.choosing(request.options.get("clusters")):
        build = build_for_job(environment, None, workspace, ignore_misfit=ignore_misfit) if environment else None
    all_binds = workspace.binds(binds, [build] if build else [])
    with activation_for_checks(build, all_binds) as activation:
        checker = Checker(script, request, workspace, arguments, build, activation, is_wrapped=True)
        checks = [*checker.check_all(asks_slurm=not here), *_self_lookups(script)]
    if here and (
        match := re.search(r"(?m)^[^#\n]*?(\bsrun\b|\$\{?SLURM_(?!SUBMIT_DIR|ARRAY_TASK_ID)\w+)", script.text)
    ):
        workspace.progress.warn(f"the script uses {match[1].replace('{', '')}, and this job does not run on Slurm")
    warnings = _refuse_or_warn(script, checks, workspace.progress, refuse=not (ignore_misfit or dry_run))
    indices = request.options.get("array")
    job = Job(
        steps=(Step(command=(*(script.interpreter or ["/bin/bash"]), *arguments), build=build),),
        directives=request.as_options(without=_OF_SBATCH_ITSELF),
        interpreter_words=len(script.interpreter) or 1,
        resources=request.resources.over(Resources(job_name=script.path.name)),
        binds=all_binds,
        array=Array.checked(indices.strip("[]")) if indices else None,
        stage=paths_to_stage(stage),
        holds=tuple(checker.builds),
    )

    def prepare(folder: JobFolder) -> None:
        is_clean = not any(check.id == "file" for check in checks)
        # A script may hold a token.
        folder.users_script.touch(mode=0o700)
        folder.users_script.write_bytes(script.data if is_clean else os.fsencode(script.text))
        if build and build.image:
            write_commands(folder.path / "bin", job_activation_script(job.replace(folder=folder), build))
        files.save(folder.checks, SubmitChecks.of(str(script.path), checks, build))

    submitted = submit_job(
        job,
        "batch",
        workspace,
        here=here,
        after=after,
        dry_run=dry_run,
        prepare=prepare,
        command=(str(path), *arguments),
    )
    submitted = submitted.replace(warnings=warnings)
    return wait_and_explain(submitted, workspace, output) if wait and not dry_run else submitted


def _request(script: Script, flags: Resources, array: str | None, workspace: Workspace, *, here: bool) -> Request:
    if array is not None:
        flags = Resources(sbatch=(f"--array={Array.checked(array).spec}",)).over(flags)
    request = Request.of(script.header, flags)
    for option in ("test-only", "wrap"):
        if option in request.options:
            raise InputError(f"with --{option}, sbatch does not run the script", fix="remove that option")
    defaults = Resources() if here else request.defaults_of(workspace.site)
    if defaults.options():
        workspace.progress.note(f"adding {defaults}, from the site profile, since the script does not set that")
    return request.with_options(defaults)


def _self_lookups(script: Script) -> list[ScriptCheck]:
    match = re.search(r"(?m)^[^#\n]*scontrol show job.*Command", script.text)
    if match is None:
        return []
    line = script.text.count("\n", 0, match.start()) + 1
    detail = "the script asks Slurm for its own path, and gets that of hpcenv's job script"
    return [warned("script", line, detail, 'use "$SLURM_SUBMIT_DIR", or submit it with sbatch')]


def _refuse_or_warn(script: Script, checks: list[ScriptCheck], progress: Progress, *, refuse: bool) -> tuple[str, ...]:
    def described(check: ScriptCheck) -> str:
        return f"{script.path}{f':{check.line}' if check.line else ''}: {check.detail}"

    # A job that fits only some of its nodes is not sure to fail.
    failures = [check for check in checks if refuse and check.status == "fail" and check.id != "fit:some-nodes"]
    others = [check for check in checks if check.status in ("warn", "fail") and check not in failures]
    for check in others:
        progress.warn(f"{described(check)}\nfix: {check.fix}")
    if failures:
        lines = "\n".join(f"{described(check)}\n  fix: {check.fix}" for check in failures)
        is_slurms = any(check.id == "slurm" for check in failures)
        fix = "correct the script" + ("" if is_slurms else ", or add --ignore-misfit to submit it as it is")
        raise HpcenvError(f"the job would fail, so it was not submitted:\n{lines}", fix=fix)
    for check in checks:
        if check.status == "skip":
            progress.note(described(check))
    return tuple(map(described, others))
