"""Jobs, for people."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from rich.text import Text

from hpcenv.cli.views.explain import finding
from hpcenv.cli.views.text import Lines, table

if TYPE_CHECKING:
    from hpcenv.spec.results import JobListing, JobStatus, Service, Submitted


def write_log(stream: str, data: bytes) -> None:
    target = sys.stdout if stream == "stdout" else sys.stderr
    target.buffer.write(data)
    target.flush()


def _state(job: JobStatus) -> str:
    tasks = ", ".join(f"{count} {state.lower()}" for state, count in job.tasks.items())
    detail = tasks or (f"exit {job.exit_code}" if job.state == "FAILED" and job.exit_code else job.reason)
    return f"{job.state} ({detail})" if detail else job.state


def status(job: JobStatus) -> Lines:
    yield f"job {job.job_id}: {_state(job)}{f' on {job.node}' if job.node and not job.tasks else ''}"


def listing(found: JobListing) -> Lines:
    yield from (Text(f"unreadable: {problem}", style="yellow") for problem in found.problems)
    if not found.jobs:
        yield "No jobs yet. `hpcenv submit NAME -- COMMAND` starts one."
        return
    rows = (
        (
            job.job_id,
            job.name,
            _state(job),
            job.submitted and job.submitted.astimezone().isoformat(" ")[:16],
            job.node,
            " ".join(job.environments) or None,
        )
        for job in found.jobs
    )
    yield from table(rows, ("JOB", "NAME", "STATE", "SUBMITTED", "NODE", "ENVIRONMENT"))


def service(found: Service) -> Lines:
    yield Text(f"job {found.job_id} is serving on {found.node}", style="bold")
    if found.tunnel:
        yield f"On your own computer, run:\n  {found.tunnel}\nand then open:\n  {found.url}"
    else:
        yield f"Open:\n  {found.direct_url}"
    yield f"`hpcenv attach {found.job_id}` prints this again, and `hpcenv cancel {found.job_id}` stops it."


def submitted(job: Submitted) -> Lines:
    if job.service:
        yield from service(job.service)
    elif job.script:
        rows = ((one.name, one.tasks, one.cpus, one.memory_mb, one.gpus, one.environment) for one in job.roles)
        yield from table(rows, ("ROLE", "TASKS", "CPUS", "MEMORY_MB", "GPUS", "ENVIRONMENT"))
        yield f"\n{job.script.rstrip()}"
    else:
        yield str(job.job_id)


def conclusion(job: Submitted) -> Lines:
    yield from status(job)
    for index, one in enumerate(job.findings):
        yield from finding(one, label="also" if index else "cause")
