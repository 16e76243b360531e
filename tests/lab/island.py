"""A cluster with no network, whose nodes each have scratch of their own. It needs root.

    python -m tests.lab.island DIRECTORY

runs it, in a network namespace that the caller has made, until standard input closes.
"""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .cluster import Cluster
from .errors import LabError
from .process import run


@dataclass(frozen=True)
class Island:
    directory: Path
    pid: int

    @property
    def scratch(self) -> Path:
        """A different folder on each node, and on the login node."""
        return self.directory / "scratch"

    def scratch_of(self, node: str) -> Path:
        return self.directory / f"scratch-{node}"

    @property
    def env(self) -> dict[str, str]:
        return Cluster(self.directory).env

    @property
    def login(self) -> tuple[str, ...]:
        """What runs a command on its login node."""
        return ("nsenter", f"--net=/proc/{self.pid}/ns/net")


@contextlib.contextmanager
def island(directory: Path) -> Iterator[Island]:
    command = ["unshare", "--net", sys.executable, "-m", "tests.lab.island", directory]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
    ) as child:
        if child.stdout.readline() != b"ready\n":
            raise LabError("the cluster with no network did not start")
        yield Island(directory, child.pid)


if __name__ == "__main__":
    run("ip", "link", "set", "lo", "up")
    # With no address but 127.0.0.1, getaddrinfo takes the machine to have no IPv4, and Slurm cannot find itself.
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    with Cluster(sys.argv[1], accounting=False, private_scratch=True, settings={"FirstJobId": 900_001}):
        print("ready", flush=True)
        sys.stdin.read()
