"""Turn a job's state, logs and reports into findings: root causes first, and without their effects."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hpcenv.diagnose.cases import Case, TaskGroup
from hpcenv.diagnose.catalogue import catalogue
from hpcenv.diagnose.events import Kind
from hpcenv.diagnose.incidents import UNKNOWN_IDS, as_finding
from hpcenv.diagnose.job_context import with_job_context
from hpcenv.diagnose.ranking import Ranking, looks_like_a_cpu_node, rank
from hpcenv.diagnose.reader import printable
from hpcenv.diagnose.scanner import Log, scan_text
from hpcenv.diagnose.tasks import named
from hpcenv.spec.build import Build
from hpcenv.spec.frameworks import FRAMEWORKS
from hpcenv.spec.job import JobState
from hpcenv.spec.report import Check, Explanation, Finding, Report

_MAX_FINDINGS = 8
_MAX_NOTES = 3
# The checks that quote a program's error, and that program's log. Every other check names its cause itself.
_LOGS = {
    "environment": "step.log",
    "import": "framework.log",
    "matmul": "compute.log",
    "convolution": "compute.log",
    "backward": "compute.log",
    "float16": "compute.log",
    "bfloat16": "compute.log",
    "compiled": "compiled.log",
    "training": "training.log",
    "reload": "training.log",
    "all-reduce": "all_reduce.log",
}
# These fail for every build in the job, and are shown once.
_NODE_CHECKS = ("job", "allocation", "driver")


def findings_in_text(text: str, build: Build | None = None) -> list[Finding]:
    """Find the failures in a program's output, most likely first. `build` is what the program ran in."""
    return diagnose([scan_text(text)], [build] if build else [])


def diagnose(logs: Sequence[Log], builds: Sequence[Build], *, gpu: bool | None = None) -> list[Finding]:
    """Find the failures in the logs of a job. `gpu` is whether it asked for one, if that is known."""
    return [as_finding(incident, builds) for incident in rank(logs, gpu=gpu).causes]


def first_known(findings: Sequence[Finding]) -> Finding | None:
    """The most likely finding that does more than quote the log."""
    return next((finding for finding in findings if finding.id not in UNKNOWN_IDS), None)


def _ran_on_the_cpu(logs: Sequence[Log]) -> bool:
    """Tell whether a framework said that it found no GPU, which `diagnose` treats as harmless."""
    harmless = {row.id for row in catalogue().failure if row.without_gpu == "harmless"}
    return looks_like_a_cpu_node(logs) or any(not harmless.isdisjoint(log.hits) for log in logs)


def explain_case(case: Case) -> Explanation:
    whole = _explain_as_one(case)
    if case.reports or not case.groups:
        return whole
    logs_of_groups = _logs_of_groups(case)
    if logs_of_groups is None:
        endings = "; ".join(f"{named(group.indices)}: {_ending_text(group)}" for group in case.groups)
        return whole.replace(notes=(endings, *whole.notes))
    findings: list[Finding] = []
    notes = list(case.notes)
    script_faults = {check.id for check in case.before_queue.checks}
    for group, logs in zip(case.groups, logs_of_groups, strict=True):
        part = _explain_as_one(replace(case, state=group.ending.state, status_lines=group.status_lines, logs=logs))
        label = f"{named(group.indices)} ({_ending_text(group)})"
        for finding in part.findings[: max(_MAX_FINDINGS // len(case.groups), 2)]:
            if finding.id not in script_faults:
                findings.append(finding.replace(cause=f"{label}: {finding.cause}"))
            elif all(finding.cause != other.cause for other in findings):
                findings.append(finding)
        if not part.findings:
            notes.append(f"{named(group.indices)}: {_ending_text(group)}")
        notes += part.notes
    return whole.replace(findings=tuple(findings), notes=tuple(dict.fromkeys(notes)))


def _ending_text(group: TaskGroup) -> str:
    state, exit_code = group.ending.state, group.ending.exit_code
    return f"{state}, exit status {exit_code}" if state == JobState.FAILED and exit_code else str(state)


def _logs_of_groups(case: Case) -> list[list[Log]] | None:
    """Each group's own logs. None if a log is of several groups or of none, as when all tasks write to one file."""
    paths = {printable(str(path)): path.resolve() for path in case.log_files}
    logs: list[list[Log]] = [[] for _ in case.groups]
    for log in case.logs:
        owners = [index for index, group in enumerate(case.groups) if paths.get(log.name or "") in group.log_files]
        if len(owners) != 1:
            return None
        logs[owners[0]].append(log)
    return logs


def _explain_as_one(case: Case) -> Explanation:
    notes = list(case.notes)
    status = [scan_text(line) for line in case.status_lines]
    finished = False
    if case.reports:
        findings = _findings_in_reports(case, status)
    else:
        ranking = rank([*case.logs, *status], gpu=case.gpu, completed=case.state == JobState.COMPLETED)
        findings = [as_finding(incident, case.builds, case.job_id) for incident in ranking.causes[:_MAX_FINDINGS]]
        findings = with_job_context(findings, ranking, case)
        notes += _notes_on(ranking, case)
        finished = ranking.finished
        if not case.gpu and not findings and _ran_on_the_cpu(case.logs):
            notes.append("the framework found no GPU and used the CPU; to get a GPU, submit with --gres gpu:1")
    return Explanation(
        findings=tuple(findings),
        job_id=case.job_id,
        state=case.state,
        exit_code=case.exit_code,
        node=case.node,
        logs=tuple(log.name for log in case.logs if log.name),
        notes=tuple(notes),
        finished=finished,
    )


def _notes_on(ranking: Ranking, case: Case) -> list[str]:
    """Mention the events that are not findings."""
    notes = []
    if len(ranking.causes) > _MAX_FINDINGS:
        notes.append(f"{len(ranking.causes) - _MAX_FINDINGS} later errors are not shown")
    if case.state == JobState.COMPLETED and any(incident.may_stop_python for incident in ranking.causes):
        notes.append("Slurm says COMPLETED, because the script's last command succeeded; `set -e` stops at an error")
    shown = [incident.event for incident in ranking.causes]
    for heading, incidents in (
        ("followed from the cause", ranking.effects),
        ("the run went on after", ranking.survived),
    ):
        quotes: dict[str, str] = {}
        for incident in incidents:
            is_shown = incident.event is not None and any(incident.event is event for event in shown)
            is_minor = incident.kind == Kind.EXIT or incident.log.name is None
            if not (is_shown or is_minor):
                quotes.setdefault(incident.id if incident.row else incident.line, incident.quote)
        notes += [f"{heading}: {quote}" for quote in list(quotes.values())[:_MAX_NOTES]]
    return notes


def _findings_in_reports(case: Case, status: Sequence[Log]) -> list[Finding]:
    """Explain each failed check. A report has already separated faults from their effects, so nothing else counts."""
    findings: dict[tuple[str, str], Finding] = {}
    for report in case.reports:
        for check in report.checks:
            if check.status == "fail":
                finding = _explain_check(check, report, case, status)
                findings.setdefault((finding.id, "" if check.id in _NODE_CHECKS else finding.cause), finding)
    return list(findings.values())


def _explain_check(check: Check, report: Report, case: Case, status: Sequence[Log]) -> Finding:
    """Return the exact cause that the check's log shows, or else the check's own words."""
    # The checks of a build's further frameworks have ids such as matmul:jax, and logs such as jax.compute.log.
    id, _, framework = check.id.partition(":")
    if check.id == "job" or (id in _LOGS and framework in ("", *FRAMEWORKS)):
        prefix = f"{framework}." if framework else ""
        pattern = "stderr.log" if check.id == "job" else f"{report.build}/{prefix}{_LOGS[id]}"
        logs = [log for log in case.logs if Path(log.name or "").match(pattern)]
        if check.id == "job":
            logs += status
        builds = [build for build in case.builds if build.id == report.build]
        vague = {row.id for row in catalogue().failure if row.rank in ("warning", "last-resort")}
        for finding in diagnose([*logs, scan_text(check.detail)], builds):
            if finding.id not in vague | UNKNOWN_IDS:
                return finding
    fix = check.fix or "read the job's logs"
    where = f"the {check.id} check of {report.name}"
    return Finding(id=check.id, cause=check.detail, evidence=check.detail, fix=fix, where=where)
