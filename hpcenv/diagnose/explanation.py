"""Explain a job from its state, its logs and its reports."""

from collections.abc import Sequence
from pathlib import Path

from hpcenv.diagnose.cases import Case
from hpcenv.diagnose.catalogue import catalogue
from hpcenv.diagnose.diagnosis import diagnose, ran_on_the_cpu
from hpcenv.diagnose.scanner import Log, scan_text
from hpcenv.spec.report import Check, Explanation, Finding, Report

# The checks that quote a program's error, and that program's log. Every other check names its cause itself.
_LOGS = {
    "environment": "step.log",
    "import": "framework.log",
    "matmul": "compute.log",
    "convolution": "compute.log",
    "training": "training.log",
    "reload": "training.log",
    "all-reduce": "all_reduce.log",
}
# These fail for every build in the job, and are shown once.
_NODE_CHECKS = ("job", "allocation", "driver")


def explain_case(case: Case) -> Explanation:
    notes = list(case.notes)
    status = [scan_text(line) for line in case.status_lines]
    if case.reports:
        findings = _findings_in_reports(case, status)
    else:
        findings = diagnose([*case.logs, *status], case.builds, gpu=case.gpu)
        if not case.gpu and not findings and ran_on_the_cpu(case.logs):
            notes.append("the framework found no GPU and used the CPU; to get a GPU, submit with --gres gpu:1")
    return Explanation(
        findings=tuple(findings),
        job_id=case.job_id,
        state=case.state,
        exit_code=case.exit_code,
        node=case.node,
        logs=tuple(log.name for log in case.logs if log.name),
        notes=tuple(notes),
    )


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
    if check.id == "job" or check.id in _LOGS:
        pattern = "stderr.log" if check.id == "job" else f"{report.build}/{_LOGS[check.id]}"
        logs = [log for log in case.logs if Path(log.name or "").match(pattern)]
        if check.id == "job":
            logs += status
        builds = [build for build in case.builds if build.id == report.build]
        vague = {row.id for row in catalogue().failure if row.rank in ("warning", "last-resort")}
        for finding in diagnose([*logs, scan_text(check.detail)], builds):
            if finding.id not in vague:
                return finding
    fix = check.fix or "read the job's logs"
    where = f"the {check.id} check of {report.name}"
    return Finding(id=check.id, cause=check.detail, evidence=check.detail, fix=fix, where=where)
