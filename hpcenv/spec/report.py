"""Checks and reports, and the findings that say why a job failed or does not start."""

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal

from hpcenv.spec.build import Build
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.spec.target import Target


class Check(Model):
    id: str
    status: Literal["pass", "warn", "fail", "skip"]
    detail: str
    fix: str | None = None

    @classmethod
    def passed(cls, id: str, detail: str) -> "Check":
        return cls(id=id, status="pass", detail=detail)

    @classmethod
    def warned(cls, id: str, detail: str, *, fix: str) -> "Check":
        return cls(id=id, status="warn", detail=detail, fix=fix)

    @classmethod
    def failed(cls, id: str, detail: str, *, fix: str) -> "Check":
        return cls(id=id, status="fail", detail=detail, fix=fix)

    @classmethod
    def skipped(cls, id: str, detail: str) -> "Check":
        return cls(id=id, status="skip", detail=detail)


class ScriptCheck(Check):
    line: int | None = None
    """The line of the script that it is about."""


class NodeLink(Model):
    """How the nodes of a job computed a sum together."""

    nodes: tuple[str, ...]
    processes: int
    transport: str
    gigabytes_per_second: float
    """The bus bandwidth, as nccl-tests defines it."""


class Metrics(Model):
    """Of several frameworks, these are of the first that ran on a GPU, or else of the first."""

    accuracy: float | None = None
    train_seconds: float | None = None
    gflops: float | None = None
    """The speed of float32 matrix products on the slowest device, once it has warmed up."""
    all_reduce: NodeLink | None = None


class Report(Model):
    """The checks of one build on one node."""

    format: FormatVersion = 1
    name: str
    build: str | None
    """None for a recipe, which `check` judges before there is a build."""
    node: str | None
    job_id: str | None
    created: datetime
    ok: bool
    driver_version: str | None = None
    gpus_used: tuple[str, ...] = ()
    metrics: Metrics = Metrics()
    target: Target | None = None
    """Set by `check`."""
    checks: tuple[Check, ...]

    def with_checks(self, more: list[Check]) -> "Report":
        checks = (*self.checks, *more)
        return self.replace(checks=checks, ok=all(check.status != "fail" for check in checks))


class ScriptReport(Report):
    checks: tuple[ScriptCheck, ...]


class SubmitChecks(Model):
    """What was known to be wrong with a job when it was submitted."""

    format: FormatVersion = 1
    script: str | None = None
    checks: tuple[ScriptCheck, ...] = ()
    python_path: tuple[str, ...] = ()
    """The user's PYTHONPATH, if entering the environment unsets it."""

    @classmethod
    def of(cls, script: str | None, checks: Sequence[ScriptCheck], build: Build | None) -> "SubmitChecks":
        folders = os.environ.get("PYTHONPATH", "").split(":") if build and build.origin != "visited" else []
        problems = tuple(check for check in checks if check.status in ("warn", "fail"))
        return cls(script=script, checks=problems, python_path=tuple(map(os.path.abspath, filter(None, folders))))


class Finding(Model):
    id: str
    cause: str
    evidence: str
    fix: str
    where: str | None = None
    """The file and line, the check or the Slurm job that the evidence is from."""


class Explanation(Model):
    findings: tuple[Finding, ...]
    """Most likely first."""
    job_id: str | None = None
    state: str | None = None
    exit_code: int | None = None
    node: str | None = None
    logs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What could not be read, and what was ignored as harmless."""
    bundle: Path | None = None
    finished: bool = False
    """The job's state or its log shows that the run came to its end."""
    resubmit: str | None = None
    """After a memory kill or a time limit, the command that runs the job again with more."""
