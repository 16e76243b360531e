"""Recognise known failures in logs, in Slurm's record of a job, and in reports."""
