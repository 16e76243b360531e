"""spython, in a worker process: it exits on a bad URI, and its children outlive an interrupt."""

import subprocess
from collections.abc import Iterable
from typing import Any

from spython.main import Client
from spython.utils import stream_command

from hpcenv import command_log
from hpcenv.provision import worker


def _pull(request: dict[str, Any]) -> Iterable[str]:
    uri, target = request["uri"], request["target"]
    lines: Iterable[str]
    if uri.startswith(("docker://", "oras://", "library://", "shub://", "https://")):
        # Unless it streams, a failed pull returns as if it had worked.
        _, lines = Client.pull(uri, name=target, stream=True, quiet=True)
    else:
        lines = stream_command([*request["runtime"], "pull", target, uri], output_type="both")
    return lines


def _build(request: dict[str, Any]) -> Iterable[str]:
    # It would use sudo. Of a stream it yields standard output alone, so the runtime's messages are sent there.
    Client._init_command = lambda action, flags=None: ["sh", "-c", 'exec "$@" 2>&1', "sh", *request["runtime"], action]
    _, lines = Client.build(
        request["definition"], image=request["target"], sudo=False, stream=True, options=request["options"]
    )
    return (str(line) for line in lines)


def _serve(request: dict[str, Any]) -> None:
    # spython knows only a program named singularity.
    Client._init_command = lambda action, flags=None: [*request["runtime"], action]
    lines, said = _build(request) if "definition" in request else _pull(request), []
    try:
        for line in lines:
            said.append(line)
            worker.send("progress", {"line": line.strip()})
    except subprocess.CalledProcessError:
        raise RuntimeError("".join(said[-40:])) from None


if __name__ == "__main__":
    with command_log.watch(lambda line: worker.send("command", {"line": line})):
        worker.serve(_serve)
