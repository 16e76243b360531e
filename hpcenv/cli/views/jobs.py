"""Jobs, as text."""

from __future__ import annotations

import shlex
import sys
from datetime import timedelta

from rich.text import Text

import hpcenv
from hpcenv.cli.views.output import Lines, minute, optional, table
from hpcenv.cli.views.usage import one_line
from hpcenv.cli.views.verify import finding


def write_log(stream: str, data: bytes) -> None:
    target = sys.stdout if stream == "stdout" else sys.stderr
    target.buffer.write(data)
    target.flush()


def _state(job: hpcenv.JobStatus) -> str:
    detail = "" if job.ended else job.reason
    if job.tasks:
        detail = ", ".join(f"{count} {state.lower()}" for state, count in job.tasks.items())
    elif job.state == "FAILED" and job.exit_code:
        detail = f"exit {job.exit_code}"
    return f"{job.state}{optional(' ({})', detail)}"


def status(job: hpcenv.JobStatus) -> Lines:
    node = "" if job.tasks else optional(" on {}", job.node)
    yield f"job {job.job_id}: {_state(job)}{node}"
    if job.ended and job.reason:
        yield job.reason


def cancelled(result: hpcenv.JobListing) -> Lines:
    for job in result.jobs:
        yield from status(job)
    yield from (Text(f"not cancelled: {problem}", style="red") for problem in result.problems)


def _columns(job: hpcenv.JobStatus) -> dict[str, object]:
    command = " ".join(shlex.join(job.command).split())
    return {
        "JOB": job.job_id,
        "NAME": job.name,
        "STATE": _state(job),
        "SUBMITTED": job.submitted and minute(job.submitted),
        "ELAPSED": None if job.elapsed_seconds is None else timedelta(seconds=job.elapsed_seconds),
        "NODE": job.node,
        "ENVIRONMENT": " ".join(job.environments) or None,
        "CLUSTER": job.cluster,
        "COMMIT": job.commit and job.commit[:7] + "+" * job.has_edits,
        "SNAPSHOT": "yes" if job.has_snapshot else None,
        "COMMAND": (command if len(command) <= 40 else f"{command[:37]}...") or None,
    }


def listing(result: hpcenv.JobListing) -> Lines:
    yield from (Text(f"unreadable: {problem}", style="yellow") for problem in result.problems)
    if not result.jobs:
        yield "No jobs yet. To start one, run `hpcenv submit NAME -- COMMAND`."
        return
    rows = [_columns(job) for job in result.jobs]
    hidden = [] if len({job.cluster for job in result.jobs} - {None}) > 1 else ["CLUSTER"]
    hidden += [name for name in ("COMMIT", "SNAPSHOT", "COMMAND") if not any(row[name] for row in rows)]
    heading = [name for name in rows[0] if name not in hidden]
    yield from table([[row[name] for name in heading] for row in rows], heading)
    for reason in dict.fromkeys(job.reason for job in result.jobs if job.ended and job.reason):
        job_ids = [str(job.job_id) for job in result.jobs if job.ended and job.reason == reason]
        yield f"\nUNKNOWN ({', '.join(job_ids)}): {reason}"


def service(server: hpcenv.Service) -> Lines:
    yield Text(f"job {server.job_id} is serving on {server.node}", style="bold")
    if server.tunnel:
        yield f"On your own computer, run:\n  {server.tunnel}\nand then open:\n  {server.url}"
    else:
        yield f"Open:\n  {server.direct_url}"
    yield f"`hpcenv attach {server.job_id}` prints this again, and `hpcenv cancel {server.job_id}` stops the job."


def submitted(job: hpcenv.Submitted) -> Lines:
    if job.service:
        yield from service(job.service)
    elif job.script:
        rows = [(role.name, role.tasks, role.cpus, role.memory_mb, role.gpus, role.environment) for role in job.roles]
        yield from table(rows, ("ROLE", "TASKS", "CPUS", "MEMORY_MB", "GPUS", "ENVIRONMENT"))
        yield f"\n{job.script.rstrip()}"
    else:
        yield str(job.job_id)


def ended(job: hpcenv.Submitted) -> Lines:
    yield from status(job)
    for index, item in enumerate(job.findings):
        yield from finding(item, is_first=index == 0)
    if job.resubmit:
        yield Text.assemble(("   again: ", "bold"), job.resubmit)
    if job.usage and job.usage.tasks:
        yield one_line(job.usage)
