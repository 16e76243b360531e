"""Where an install works, and how much of the machine it may take."""

import contextlib
import json
import os
import random
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpcenv import command_log, folders, process
from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree
from hpcenv.progress import Progress
from hpcenv.provision.file_cache import FileCache
from hpcenv.provision.network import Network
from hpcenv.redact import without_credentials
from hpcenv.spec.packages import File
from hpcenv.spec.site import Mirrors
from hpcenv.store import owner

# Long enough for gigabytes over a slow link.
TIMEOUT = 4 * 3600
_POOL_SIZES = (
    "RAYON_NUM_THREADS", "TOKIO_WORKER_THREADS", "GOMAXPROCS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS",
    "UV_CONCURRENT_DOWNLOADS", "UV_CONCURRENT_BUILDS", "UV_CONCURRENT_INSTALLS", "UV_CONCURRENT_CACHE_READS",
    "CMAKE_BUILD_PARALLEL_LEVEL", "MAX_JOBS",
)  # fmt: skip


class WorkerError(HpcenvError):
    """A library failed in a worker process. `kind` is the name of its exception."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message, fix="try again; if it recurs, report it with this message")
        self.kind = kind


@dataclass(frozen=True)
class InstallContext:
    cache: Path
    tmp: Path
    mirrors: Mirrors = field(default_factory=Mirrors)
    network: Network = field(default_factory=Network)
    kept: Path | None = None
    """Where wheels go that could not be fetched or built again just the same."""
    other_caches: tuple[FileCache, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    modules: tuple[str, ...] = ()
    """With `variables`, an environment's modules and what they set. They are for its own Python and its compilers."""
    threads: int | None = None
    """The cap on each pool of threads or processes, on a machine that others share."""
    progress: Progress = field(default_factory=Progress)

    @property
    def cores(self) -> int:
        return self.threads or len(os.sched_getaffinity(0))

    @property
    def file_cache(self) -> FileCache:
        return FileCache(self.cache / "files")

    @property
    def wheel_cache(self) -> FileCache:
        return FileCache(self.kept) if self.kept else self.file_cache

    def find_cached(self, wanted: File | None) -> Path | None:
        shelves = (self.file_cache, self.wheel_cache, *self.other_caches)
        return next(filter(None, (shelf.find(wanted) for shelf in shelves)), None) if wanted else None

    @contextlib.contextmanager
    def scratch(self, parent: Path | None = None) -> Iterator[Path]:
        """A private folder that lasts as long as the `with` block. Those that killed commands left beside it go now."""
        parent = parent or self.tmp
        parent.mkdir(parents=True, exist_ok=True)
        for left in parent.glob("hpcenv-*.*.*-*"):
            with contextlib.suppress(OSError):
                if (
                    owner.tag_is_dead(left.name.split("-")[1])
                    and left.lstat().st_uid == os.geteuid()
                    and not left.is_symlink()
                ):
                    delete_tree(left)
        folder = Path(tempfile.mkdtemp(prefix=f"hpcenv-{owner.tag()}-", dir=parent))
        try:
            yield folder
        finally:
            delete_tree(folder)

    def run(
        self,
        command: Sequence[str | Path],
        *,
        variables: Mapping[str, str | None] | None = None,
        timeout: float = TIMEOUT,
        cwd: Path | None = None,
        stdin: str = "",
        watch: Callable[[str], None] | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Run a program within the cap, whatever its status. A variable set to None is removed."""
        caps = dict.fromkeys(_POOL_SIZES, str(self.threads)) if self.threads else {}
        merged = {**os.environ, **caps, **(variables or {})}
        env = {name: value for name, value in merged.items() if value is not None}
        with on_few_cores(self.threads):
            return process.run(
                command, timeout=timeout, check=False, env=env, cwd=cwd, stdin=stdin, watch=watch, tethered=True
            )

    def ask_worker(
        self,
        module: str,
        request: Mapping[str, Any],
        *,
        variables: Mapping[str, str | None] | None = None,
        watch: Callable[[dict[str, Any]], None] = lambda _: None,
    ) -> Any:
        """Call a module that uses `worker.serve`. `watch` gets its latest progress a few times a second."""
        reported: list[str] = []

        def report_commands(output: str) -> None:
            for message in re.findall(r"(?m)^command (.*)\n", output)[len(reported) :]:
                reported.append(message)
                command_log.report(json.loads(message)["line"])

        def relay(output: str) -> None:
            report_commands(output)
            watch(_last_message(output, "progress") or {})

        command = folders.own_module(module)
        done = self.run(command, variables=variables, stdin=json.dumps(request, default=str), watch=relay)
        report_commands(done.stdout)
        answer = _last_message(done.stdout, "answer")
        if answer is None:
            said = without_credentials(process.tail(done.stderr))
            raise WorkerError("Crash", f"{module} {process.describe_status(done.returncode)}:\n{said}")
        if "error" in answer:
            raise WorkerError(answer["kind"], without_credentials(answer["error"]))
        return answer["result"]


def _last_message(output: str, kind: str) -> Any:
    lines = output.split("\n")[:-1]
    return next((json.loads(line.partition(" ")[2]) for line in reversed(lines) if line.startswith(f"{kind} ")), None)


@contextlib.contextmanager
def on_few_cores(count: int | None) -> Iterator[None]:
    """Confine the children started in this block. Most libraries size their pools by the cores that they see."""
    allowed = os.sched_getaffinity(0)
    if count is None or count >= len(allowed):
        yield
        return
    # Chosen at random, or every user of a login node would crowd on to its first cores.
    os.sched_setaffinity(0, random.sample(sorted(allowed), count))
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
