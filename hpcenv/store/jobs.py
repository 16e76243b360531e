"""Job folders and their records."""

import contextlib
import tempfile
from datetime import datetime
from pathlib import Path

from hpcenv.errors import HpcenvError
from hpcenv.spec.job import JobFolder, JobRecord
from hpcenv.store import files
from hpcenv.store.layout import Layout


class Jobs:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def new_folder(self, purpose: str) -> JobFolder:
        """An empty folder that only this user can read."""
        self.layout.jobs.mkdir(parents=True, exist_ok=True)
        prefix = f"{datetime.now():%Y%m%d-%H%M%S}-{purpose}-"
        return JobFolder(path=Path(tempfile.mkdtemp(prefix=prefix, dir=self.layout.jobs)))

    def save(self, folder: JobFolder, record: JobRecord) -> None:
        files.save(folder.path / "job.json", record)

    def unfinished(self) -> list[JobRecord]:
        """The jobs that nobody has seen end."""
        found = []
        for path in sorted(self.layout.jobs.glob("*/job.json")):
            if not JobFolder(path=path.parent).exit_status.exists():
                with contextlib.suppress(HpcenvError):
                    found.append(files.load(path, JobRecord, fix=""))
        return [record for record in found if record.state is None]
