"""Recognise known failures in logs, in Slurm's state and in reports."""

from hpcenv.diagnose.diagnosis import findings_in_files, findings_in_text

__all__ = ["findings_in_files", "findings_in_text"]
