"""`explain`."""

from pathlib import Path

from hpcenv.diagnose.bundle import Bundle, checked_output, make_bundle, write_bundle
from hpcenv.diagnose.explanation import explain_case
from hpcenv.diagnose.sources import read_source
from hpcenv.progress import Progress
from hpcenv.spec.report import Explanation
from hpcenv.workspace import SiteChoice, Workspace


def explain(
    source: str | Path, *, bundle: str | Path | None = None, site: SiteChoice = None, progress: Progress | None = None
) -> Explanation:
    """Say why a job failed or does not start: the cause, evidence and fix of each known failure, most likely first.

    `source` is a Slurm job id, a log ("-" is standard input), the folder of an hpcenv job, or a bundle.
    `bundle` is a file to write for a support ticket, with secrets and user names hidden.
    """
    workspace = Workspace(site, progress)
    output = None if bundle is None else checked_output(bundle)
    job = read_source(source, workspace.layout, workspace.progress)
    explanation = job.verdict if isinstance(job, Bundle) else explain_case(job)
    if output:
        write_bundle(job if isinstance(job, Bundle) else make_bundle(job, explanation, workspace.layout), output)
    return explanation.model_copy(update={"bundle": output})
