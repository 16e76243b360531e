"""Why a job failed, or does not start."""

from pathlib import Path

from hpcenv.spec.model import Model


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
