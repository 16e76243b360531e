"""Say why a job failed, or does not start."""

import itertools
import os
import re
from pathlib import Path

from hpcenv.diagnose import cases, reader, verdicts
from hpcenv.diagnose.bundle import MOST_BYTES, Bundle, is_bundle, of_case, parse, write
from hpcenv.diagnose.cases import Case
from hpcenv.diagnose.scanner import Log, scan
from hpcenv.errors import InputError
from hpcenv.launch.history import JOB_ID
from hpcenv.progress import Progress
from hpcenv.redact import Redactor
from hpcenv.spec.finding import Explanation
from hpcenv.store.layout import Layout
from hpcenv.workspace import SiteChoice, Workspace

_SLOW_BYTES = 100 << 20


def explain(
    source: str | Path, *, bundle: str | Path | None = None, site: SiteChoice = None, progress: Progress | None = None
) -> Explanation:
    """Give the cause, evidence and fix of each known failure, most likely first.

    `source` is a Slurm job id, a log ("-" is standard input), the folder of an hpcenv job, or a bundle.
    `bundle` names a redacted file to write for a support ticket.
    """
    workspace, redact = Workspace(site, progress), Redactor.of_this_user()
    target = None if bundle is None else _checked_target(Path(os.path.expanduser(bundle)))
    path = Path(os.path.expanduser(source))
    case = _job_of(source, path, workspace.layout)
    content: Bundle | list[Log]
    if case is None:
        case, content = Case(), _read_file(path, workspace.progress)
    else:
        content = _read_logs(case, workspace.progress)
    verdict = content.verdict if isinstance(content, Bundle) else verdicts.explanation(case, content)
    if target:
        if not isinstance(content, Bundle):
            content = of_case(case, content, verdict, workspace.layout, redact)
        write(content, target, redact)
    return verdict.model_copy(update={"bundle": target})


def _checked_target(path: Path) -> Path:
    """Only an earlier bundle is replaced: a slip here would otherwise destroy the very log that is asked about."""
    if path == reader.STDIN or path.is_dir() or not path.parent.is_dir():
        raise InputError(f"--bundle {path}: no file can be made there", fix="name a new file in a folder that exists")
    if path.exists() and not (path.is_file() and (not path.stat().st_size or _holds_bundle(path))):
        raise InputError(f"--bundle {path}: that file exists, and is not a bundle", fix="name a new file")
    return path.absolute()


def _holds_bundle(path: Path) -> bool:
    return is_bundle(next(reader.chunks_of(path)))


def _job_of(source: str | Path, path: Path, layout: Layout) -> Case | None:
    """None if the source is a file."""
    if not str(source).strip():
        raise InputError("no job or file was named", fix="give a job id, or the path of a log")
    if isinstance(source, str) and (JOB_ID.fullmatch(source.strip()) or re.fullmatch(r"local-\w+", source)):
        if case := cases.of_job(source.strip(), layout):
            return case
        if not os.path.exists(path):
            raise InputError(
                f"neither hpcenv nor Slurm knows a job {source}",
                fix=f"with no accounting, Slurm forgets a job within minutes: give its log, such as slurm-{source}.out",
            )
    if path != reader.STDIN and not os.path.exists(path):
        raise InputError(f"there is no file {source}", fix="give a job id, or the path of a log")
    return cases.of_folder(path, layout) if path != reader.STDIN and path.is_dir() else None


def _read_file(path: Path, progress: Progress) -> Bundle | list[Log]:
    name = "standard input" if path == reader.STDIN else reader.printable(str(path))
    chunks = reader.chunks_of(path)
    head = next(chunks)
    if is_bundle(head):
        rest = itertools.islice(chunks, MOST_BYTES // reader.BLOCK)
        return parse(head + b"".join(rest), name)
    _announce(path, progress)
    return [scan(itertools.chain([head], chunks), name)]


def _read_logs(case: Case, progress: Progress) -> list[Log]:
    logs = []
    for path in case.logs:
        _announce(path, progress)
        try:
            logs.append(scan(reader.chunks_of(path), reader.printable(str(path))))
        except InputError as error:
            case.notes.append(f"a log was not read: {error.message}")
    return logs


def _announce(path: Path, progress: Progress) -> None:
    if path.is_file() and (size := path.stat().st_size) > _SLOW_BYTES:
        progress.note(f"reading {path}, {size / 1e6:,.0f} MB")
