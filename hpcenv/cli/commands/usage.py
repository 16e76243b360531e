"""The command that shows what a job used."""

import hpcenv
from hpcenv.cli import views
from hpcenv.cli.options import LastJob, site_and_progress


def usage(job: LastJob = None) -> None:
    """Show the time, CPUs, memory and GPUs that a job used, and what to ask for next time."""
    views.show(hpcenv.usage(job, **site_and_progress()), views.usage.report)
