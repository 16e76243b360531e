"""What an install job runs on its node: python -m hpcenv.api.installer FOLDER"""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcenv import process
from hpcenv.builder.job import InstallRequest
from hpcenv.builder.publish import install_here
from hpcenv.errors import HpcenvError, from_os_error
from hpcenv.progress import Progress, Task
from hpcenv.store import files
from hpcenv.workspace import Workspace


class _EventLog(Progress):
    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, *event: str | int) -> None:
        print(*event, flush=True)
        with self._path.open("a") as stream:
            stream.write(json.dumps(event) + "\n")

    def note(self, message: str) -> None:
        self.write("note", message)

    def warn(self, message: str) -> None:
        self.write("warn", message)

    @contextmanager
    def task(self, description: str, *, in_bytes: bool = False) -> Iterator[Task]:
        self.write("task", description)
        yield Task()


def main(folder: Path) -> int:
    events = _EventLog(folder / "events.jsonl")
    process.interrupt_on_termination()
    try:
        request = files.load(folder / "errand.json", InstallRequest, fix="try again")
        events.write("built", install_here(request.order.typed(), Workspace(request.site, events)).id)
    except (HpcenvError, OSError) as problem:
        error = from_os_error(problem) if isinstance(problem, OSError) else problem
        events.write("error", error.message, error.fix, error.exit_status)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
