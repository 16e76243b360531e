"""spython, in a worker process: it exits on a bad URI, and its children outlive an interrupt."""

import subprocess
from collections.abc import Iterable
from typing import Any

from spython.main import Client
from spython.utils import stream_command

from hpcenv.provision import worker


def _pull(request: dict[str, Any]) -> None:
    uri, target = request["uri"], request["target"]
    # spython knows only a program named singularity.
    Client._init_command = lambda action, flags=None: [*request["runtime"], action]
    lines: Iterable[str]
    if uri.startswith(("docker://", "oras://", "library://", "shub://", "https://")):
        # Unless it streams, a failed pull returns as if it had worked.
        _, lines = Client.pull(uri, name=target, stream=True, quiet=True)
    else:
        lines = stream_command([*request["runtime"], "pull", target, uri], output_type="both")
    said = []
    try:
        for line in lines:
            said.append(line)
            worker.send("progress", {"line": line.strip()})
    except subprocess.CalledProcessError:
        raise RuntimeError("".join(said[-40:])) from None


if __name__ == "__main__":
    worker.serve(_pull)
