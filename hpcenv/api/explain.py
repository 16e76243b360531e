"""`explain`."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from hpcenv.api.usage import resubmit_command
from hpcenv.diagnose import cases, reader
from hpcenv.diagnose.bundle import MAX_BYTES, Bundle, checked_output, is_bundle, make_bundle, parse_bundle, write_bundle
from hpcenv.diagnose.diagnosis import explain_case
from hpcenv.diagnose.job_context import of_check
from hpcenv.diagnose.scanner import scan
from hpcenv.diagnose.tasks import named
from hpcenv.errors import InputError
from hpcenv.launch import slurm
from hpcenv.launch.lookup import last_job
from hpcenv.progress import Progress
from hpcenv.spec.job import JobState
from hpcenv.spec.report import Explanation, SubmitChecks
from hpcenv.spec.resources import Resources
from hpcenv.spec.text import is_batch_script, read_text
from hpcenv.store.layout import Layout
from hpcenv.workspace import SiteChoice, Workspace

_JOB_ID = re.compile(r"[0-9]+([_+][0-9]+)?|local-\w+")
_LARGE_LOG_BYTES = 100 << 20


def explain(
    source: str | Path | None = None,
    *,
    bundle: str | Path | None = None,
    clusters: str | None = None,
    site: SiteChoice = None,
    progress: Progress | None = None,
) -> Explanation:
    """Say why a job failed or does not start: the cause, evidence and fix of each known failure, most likely first.

    `source` is a Slurm job id, a log ("-" is standard input), the folder of an hpcenv job, or a bundle.
    By default it is the last job. An sbatch script is checked, as by `check`.
    `bundle` is a file to write for a support ticket, with secrets and user names hidden.
    `clusters` says whose job an id means.
    """
    workspace = Workspace(site, progress)
    if source is None:
        with slurm.choosing(clusters):
            folder, _ = last_job(workspace)
        source = folder.path
    output = None if bundle is None else checked_output(bundle)
    path = Path(os.path.expanduser(source))
    if not _JOB_ID.fullmatch(str(source)) and _is_script(path):
        if output:
            raise InputError("a bundle is of a job or a log, and this is a script", fix="give a job id, or its log")
        return _explain_script(path, workspace)
    with slurm.choosing(clusters):
        job = _read_source(source, workspace.layout, workspace.progress)
    if isinstance(job, cases.Case) and job.start_folder and job.script and job.state != JobState.COMPLETED:
        job.before_queue = _check_submitted_script(job.script, job.start_folder, job.submit_line, workspace)
    explanation = job.verdict if isinstance(job, Bundle) else explain_case(job)
    if output:
        write_bundle(job if isinstance(job, Bundle) else make_bundle(job, explanation, workspace.layout), output)
    if isinstance(job, cases.Case) and job.stored_job:
        explanation = explanation.replace(resubmit=resubmit_command(job.stored_job, explanation, workspace))
        if explanation.resubmit and (others := _failed_for_other_reasons(job)):
            note = f"more memory or time may not help {named(others)}, which --failed also runs; fix that cause first"
            explanation = explanation.replace(notes=(*explanation.notes, note))
    return explanation.replace(bundle=output)


def _failed_for_other_reasons(case: cases.Case) -> list[int]:
    """The tasks that failed by themselves, in an array where others reached a limit."""
    if not any(group.ending.state in (JobState.OUT_OF_MEMORY, JobState.TIMEOUT) for group in case.groups):
        return []
    return [index for group in case.groups if group.ending.state == JobState.FAILED for index in group.indices]


def _is_script(path: Path) -> bool:
    """A log may quote the script that wrote it, but it does not start as one."""
    if not is_batch_script(path):
        return False
    return read_text(path).lstrip().startswith("#") and not re.search(r"\.[oe]\d+$", path.name)


def _explain_script(path: Path, workspace: Workspace) -> Explanation:
    from hpcenv.api.check import check_script

    checks = check_script(path, Resources(), workspace).reports[0].checks
    problems = [check for status in ("fail", "warn") for check in checks if check.status == status]
    notes = [f"{path} is a script, so it was checked as by `hpcenv check`"]
    notes += [
        f"line {check.line}: {check.detail}" if check.line else check.detail
        for check in checks
        if check.status == "skip"
    ]
    return Explanation(findings=tuple(of_check(check, str(path)) for check in problems), notes=tuple(notes))


def _check_submitted_script(text: str, folder: str, given: Sequence[str], workspace: Workspace) -> SubmitChecks:
    """Check the script of a job that hpcenv did not submit. Nothing is sourced, since the shell is not the job's."""
    from hpcenv.script.checker import check_after_the_fact

    return SubmitChecks.of(None, check_after_the_fact(text, folder, given, workspace), None)


def _read_source(source: str | Path, layout: Layout, progress: Progress) -> cases.Case | Bundle:
    if not str(source).strip():
        raise InputError("no job or file was given", fix="give a job id, or the path of a log")
    path = Path(os.path.expanduser(source))
    if isinstance(source, str) and _JOB_ID.fullmatch(source.strip()):
        case = cases.of_job(source.strip(), layout)
        if case:
            return _with_logs(case, progress)
        if not os.path.exists(path):
            fix = f"give its log, such as slurm-{source}.out; without accounting, Slurm forgets a job within minutes"
            raise InputError(f"neither hpcenv nor Slurm knows a job {source}", fix=fix)
    if path != reader.STDIN and not os.path.exists(path):
        raise InputError(f"there is no file {source}", fix="give a job id, or the path of a log")
    if path != reader.STDIN and path.is_dir():
        return _with_logs(cases.of_folder(path, layout), progress)
    name = "standard input" if path == reader.STDIN else reader.printable(str(path))
    chunks = reader.chunks_of(path)
    head = next(chunks)
    if is_bundle(head):
        return parse_bundle(head + b"".join(itertools.islice(chunks, MAX_BYTES // reader.BLOCK)), name)
    _note_if_large(path, progress)
    return cases.Case(logs=[scan(itertools.chain([head], chunks), name)])


def _with_logs(case: cases.Case, progress: Progress) -> cases.Case:
    for path in dict.fromkeys(case.log_files):
        _note_if_large(path, progress)
        try:
            chunks = reader.blank_until(case.log_starts.get(path.resolve(), 0), reader.chunks_of(path))
            case.logs.append(scan(chunks, reader.printable(str(path))))
        except InputError as error:
            case.notes.append(f"cannot read a log: {error.message}")
    return case


def _note_if_large(path: Path, progress: Progress) -> None:
    if path.is_file() and path.stat().st_size > _LARGE_LOG_BYTES:
        progress.note(f"reading {path}, {path.stat().st_size / 1e6:,.0f} MB")
