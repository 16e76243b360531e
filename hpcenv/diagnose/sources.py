"""Read what `explain` is given: a job id, the folder of a job, a log, or a bundle."""

import itertools
import os
import re
from pathlib import Path

from hpcenv.diagnose import bundle, cases, reader
from hpcenv.diagnose.cases import Case
from hpcenv.diagnose.scanner import scan
from hpcenv.errors import InputError
from hpcenv.launch.history import JOB_ID
from hpcenv.progress import Progress
from hpcenv.store.layout import Layout

_LARGE_LOG_BYTES = 100 << 20


def read_source(source: str | Path, layout: Layout, progress: Progress) -> Case | bundle.Bundle:
    if not str(source).strip():
        raise InputError("no job or file was given", fix="give a job id, or the path of a log")
    path = Path(os.path.expanduser(source))
    if isinstance(source, str) and (JOB_ID.fullmatch(source.strip()) or re.fullmatch(r"local-\w+", source)):
        case = cases.of_job(source.strip(), layout)
        if case:
            return _with_logs(case, progress)
        if not os.path.exists(path):
            fix = f"give its log, such as slurm-{source}.out; without accounting, Slurm forgets a job within minutes"
            raise InputError(f"neither hpcenv nor Slurm knows a job {source}", fix=fix)
    if path != reader.STDIN and not os.path.exists(path):
        raise InputError(f"there is no file {source}", fix="give a job id, or the path of a log")
    if path != reader.STDIN and path.is_dir():
        return _with_logs(cases.of_folder(path, layout), progress)
    name = "standard input" if path == reader.STDIN else reader.printable(str(path))
    chunks = reader.chunks_of(path)
    head = next(chunks)
    if bundle.is_bundle(head):
        return bundle.parse(head + b"".join(itertools.islice(chunks, bundle.MAX_BYTES // reader.BLOCK)), name)
    _note_if_large(path, progress)
    return Case(logs=[scan(itertools.chain([head], chunks), name)])


def _with_logs(case: Case, progress: Progress) -> Case:
    for path in dict.fromkeys(case.log_files):
        _note_if_large(path, progress)
        try:
            case.logs.append(scan(reader.chunks_of(path), reader.printable(str(path))))
        except InputError as error:
            case.notes.append(f"cannot read a log: {error.message}")
    return case


def _note_if_large(path: Path, progress: Progress) -> None:
    if path.is_file() and path.stat().st_size > _LARGE_LOG_BYTES:
        progress.note(f"reading {path}, {path.stat().st_size / 1e6:,.0f} MB")
