"""Say why a job failed."""

from pathlib import Path

from hpcenv.api.workspace import SiteChoice
from hpcenv.progress import Progress
from hpcenv.spec.finding import Explanation
from hpcenv.verify.explain import reading
from hpcenv.verify.explain.diagnosis import diagnose
from hpcenv.verify.explain.scanning import scan


def explain(
    source: str | Path, *, bundle: str | Path | None = None, site: SiteChoice = None, progress: Progress | None = None
) -> Explanation:
    """The known failures in a log."""
    return Explanation(findings=tuple(diagnose([scan(reading.chunks_of(Path(source)), str(source))], [])))
