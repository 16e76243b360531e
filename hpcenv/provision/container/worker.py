"""spython, in a worker process: it exits on a bad URI, and its children outlive an interrupt."""

import subprocess
from collections.abc import Iterable

from spython.main import Client
from spython.utils import stream_command

from hpcenv import command_log
from hpcenv.provision import worker


def _start(request: worker.Message) -> Iterable[str]:
    """Start a pull or a build, and return its output as it comes."""
    if "uri" in request:
        # Client.pull runs the same command, but refuses archives and plain HTTP.
        command = [*request["runtime"], "pull", request["target"], request["uri"]]
        return map(str, stream_command(command, output_type="both"))
    # spython knows only a program named singularity. It streams standard output, so the messages are sent there.
    Client._init_command = lambda action, flags=None: ["sh", "-c", 'exec "$@" 2>&1', "sh", *request["runtime"], action]
    _, lines = Client.build(request["file"], request["target"], sudo=False, stream=True, options=request["options"])
    return map(str, lines)


def _serve(request: worker.Message) -> None:
    output = []
    try:
        for line in _start(request):
            output.append(line)
            worker.send("progress", {"detail": line.removeprefix("INFO:").strip()})
    except subprocess.CalledProcessError:
        raise RuntimeError("".join(output[-40:])) from None


if __name__ == "__main__":
    with command_log.watch(lambda line: worker.send("command", {"line": line})):
        worker.serve(_serve)
