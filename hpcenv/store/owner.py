"""Which process is working on something, told in a way that other login nodes can read."""

import os
import socket
from pathlib import Path


def this_process() -> str:
    return _identity(os.getpid()) or ""


def may_be_alive(owner: str) -> bool:
    """False only for a process of this host that has surely ended."""
    host, _, rest = owner.partition(" ")
    pid = rest.partition(" ")[0]
    return host != socket.gethostname() or not pid.isdigit() or _identity(int(pid)) == owner


def _identity(pid: int) -> str | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    # The start time tells a process from a later one with the same id.
    return None if fields[0] == "Z" else f"{socket.gethostname()} {pid} {fields[19]}"
