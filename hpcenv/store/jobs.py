"""Job folders and their records."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from hpcenv.errors import HpcenvError
from hpcenv.spec.job import JobFolder, JobRecord
from hpcenv.spec.results import JobListing, JobStatus
from hpcenv.store import files
from hpcenv.store.layout import Layout


class Jobs:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._remembered: dict[str | None, tuple[JobFolder, JobRecord]] = {}

    def new_folder(self, purpose: str) -> JobFolder:
        """An empty folder that only this user can read."""
        self.layout.jobs.mkdir(parents=True, exist_ok=True)
        prefix = f"{datetime.now(UTC):%Y%m%d-%H%M%S.%f}-{purpose}-"
        return JobFolder(path=Path(tempfile.mkdtemp(prefix=prefix, dir=self.layout.jobs)))

    def save(self, folder: JobFolder, record: JobRecord, *, durable: bool = True) -> None:
        path = folder.path / "job.json"
        try:
            files.write_atomically(path, record.model_dump_json(indent=1) + "\n", durable=durable)
        except OSError as error:
            # A failed write names no file, and the user must know which disk is full.
            error.filename = error.filename or str(path)
            raise

    def remember(self, folder: JobFolder, record: JobRecord) -> None:
        """Note that this command submitted or chose a job, so that its id means that job until the command ends."""
        self._remembered[record.job_id] = folder, record

    def remembered(self, job_id: str) -> tuple[JobFolder, JobRecord] | None:
        if job_id not in self._remembered:
            return None
        folder, record = self._remembered[job_id]
        return folder, self.read(folder) or record

    def read(self, folder: JobFolder) -> JobRecord | None:
        with contextlib.suppress(HpcenvError):
            return files.load(folder.path / "job.json", JobRecord, fix="")
        return None

    def _names(self) -> list[str]:
        return os.listdir(self.layout.jobs) if self.layout.jobs.is_dir() else []

    def summaries(self) -> dict[str, JobStatus]:
        """Ended jobs by folder name, from one file: on NFS, opening each one's record would take minutes."""
        try:
            saved = JobListing.model_validate_json(self.layout.job_summaries.read_bytes()).jobs
        except (OSError, ValueError):
            return {}
        # A store that has been moved has its summary made again.
        if any(one.folder and one.folder.parent != self.layout.jobs for one in saved[:1]):
            return {}
        # So does one whose summary was written without the jobs' clusters and commands.
        if any("command" not in one.model_fields_set for one in saved[:1]):
            return {}
        present = set(self._names())
        return {name: one for one in saved if one.folder and (name := one.folder.name) in present}

    def summarise(self, ended: Sequence[JobStatus]) -> None:
        with contextlib.suppress(OSError):
            self.layout.job_summaries.parent.mkdir(mode=0o700, exist_ok=True)
            files.write_atomically(self.layout.job_summaries, JobListing(jobs=tuple(ended)).model_dump_json())

    def newest_first(
        self, but: Collection[str] = (), problems: list[str] | None = None
    ) -> Iterator[tuple[JobFolder, JobRecord]]:
        """Records that cannot be read are passed over, so that one hides no other."""
        for name in sorted((name for name in self._names() if name not in but), reverse=True):
            try:
                with open(f"{self.layout.jobs}/{name}/job.json", "rb", buffering=0) as stream:
                    record = JobRecord.model_validate_json(stream.read())
            except OSError:
                continue
            except ValueError:
                try:
                    record = files.load(self.layout.jobs / name / "job.json", JobRecord, fix="delete its folder")
                except HpcenvError as error:
                    (problems if problems is not None else []).append(f"{error.message}; {error.fix}")
                    continue
            yield JobFolder(path=self.layout.jobs / name), record
