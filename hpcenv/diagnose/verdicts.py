"""Join a job's state, logs and reports into findings."""

from collections.abc import Sequence
from pathlib import Path

from hpcenv.diagnose.cases import Case
from hpcenv.diagnose.catalogue import catalogue
from hpcenv.diagnose.diagnosis import diagnose, ran_on_the_cpu
from hpcenv.diagnose.scanner import Log, scan_text
from hpcenv.spec.build import Build
from hpcenv.spec.finding import Explanation, Finding
from hpcenv.spec.report import Check, Report

# The checks that quote a program's error, and its log. Every other check names its cause itself.
_LOGS = {
    "environment": "step.log",
    "import": "framework.log",
    "matmul": "compute.log",
    "convolution": "compute.log",
    "training": "training.log",
    "reload": "training.log",
    "all-reduce": "all_reduce.log",
}
_OF_THE_NODE = ("job", "allocation", "driver")


def explanation(case: Case, logs: Sequence[Log]) -> Explanation:
    notes = list(case.notes)
    status = [scan_text(line) for line in case.status_lines]
    if case.reports:
        findings = _of_reports(case, logs, status)
    else:
        findings = diagnose([*logs, *status], case.builds, gpu=case.gpu)
        if not case.gpu and not findings and ran_on_the_cpu(logs):
            notes.append("the framework found no GPU and used the CPU; if it should have one, submit with --gres gpu:1")
    return Explanation(
        findings=tuple(findings),
        job_id=case.job_id,
        state=case.state,
        exit_code=case.exit_code,
        node=case.node,
        logs=tuple(log.name for log in logs if log.name),
        notes=tuple(notes),
    )


def _of_reports(case: Case, logs: Sequence[Log], status: Sequence[Log]) -> list[Finding]:
    """A report has already told faults from what follows from them, so the logs only sharpen its failed checks."""
    findings: dict[tuple[str, str], Finding] = {}
    for report in case.reports:
        builds = [build for build in case.builds if build.id == report.build]
        for check in report.checks:
            if check.status != "fail":
                continue
            related = [log for log in logs if _bears_on(check, report, Path(log.name or ""))]
            finding = _sharpened(check, [*related, *status] if check.id == "job" else related, builds)
            finding = finding or _as_finding(check, report)
            findings.setdefault((finding.id, "" if check.id in _OF_THE_NODE else finding.cause), finding)
    return list(findings.values())


def _bears_on(check: Check, report: Report, log: Path) -> bool:
    if check.id == "job":
        return log.name == "stderr.log"
    return log.name == _LOGS.get(check.id) and log.parent.name == report.build


def _sharpened(check: Check, logs: Sequence[Log], builds: Sequence[Build]) -> Finding | None:
    if check.id != "job" and check.id not in _LOGS:
        return None
    vague = {row.id for row in catalogue().failure if row.rank in ("warning", "last-resort")}
    findings = diagnose([*logs, scan_text(check.detail)], builds)
    return next((finding for finding in findings if finding.id not in vague), None)


def _as_finding(check: Check, report: Report) -> Finding:
    return Finding(
        id=check.id,
        cause=check.detail,
        evidence=check.detail,
        fix=check.fix or "see the job's logs",
        where=f"the {check.id} check of {report.name}",
    )
