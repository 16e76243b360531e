"""The entry point. It answers a plain `run` or `activate`, and a repeated `create`, before typer or pydantic load."""

import gc
import json
import os
import signal
import sys

from hpcenv import folders
from hpcenv.render import entering
from hpcenv.store import project_files
from hpcenv.store.layout import Layout


def main() -> int:
    # Their packages would shadow hpcenv's own dependencies. The variable stays, for `verify --prefix` to judge.
    foreign = folders.foreign_python_path()
    sys.path[:] = [entry for entry in sys.path if entry not in foreign or entry.startswith(sys.prefix + "/")]
    arguments = sys.argv[1:]
    match arguments:
        case ["run", name, first, *rest] if not name.startswith("-") and not first.startswith("-"):
            arguments = ["run", name, "--", first, *rest]
    match arguments:
        case ["run", name, "--", *command] if command and (activation := _stored_activation(name)):
            become(entering.run_command(activation, command))
        case ["activate", name] if not sys.stdout.isatty() and (activation := _stored_activation(name)):
            sys.stdout.buffer.write(os.fsencode(entering.for_eval(activation, container=False)))
            return 0
        case ["create", *_] if sys.stdout and sys.stderr:
            from hpcenv.cli import repeat

            if output := repeat.earlier_answer(arguments):
                print(
                    f"{output.split()[0]} is already there, made from the same recipe; --force builds it again",
                    file=sys.stderr,
                )
                sys.stdout.buffer.write(output.encode(errors="surrogateescape"))
                return 0

    # Imports and long lists of files make many objects and no garbage, and collecting it took a fifth of the time.
    gc.set_threshold(1_000_000)
    from hpcenv.cli.dispatch import dispatch

    status = dispatch(arguments)
    gc.freeze()
    return status


def become(command: list[str]) -> None:
    """Replace this process, so that signals and the exit status are the command's own."""
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


def _stored_activation(name: str) -> str | None:
    """The stored script of a conda environment, if it is up to date. The full program handles every other case."""
    try:
        is_project = name == "."
        if is_project:
            name = project_files.find_project(Layout(next(iter(folders.homes()))), os.getcwd())[1] or ""
        layout = next(layout for layout in map(Layout, folders.homes()) if layout.name_file(name).exists())
        pointer = json.loads(layout.name_file(name).read_bytes())
        build_id = pointer["build"]
        build = json.loads(layout.record(build_id).read_bytes())
        pack = build["pack"]
        # The script of a packed build names the folder of the user who stored it.
        ours = not pack or os.path.basename(os.path.dirname(build["path"])) == f"hpcenv-{os.geteuid():010d}"
        present = os.path.exists(pack["image"] if pack else build["python"])
        known = build["format"] == pointer["format"] == 1 and not layout.version.exists()
        if layout.project_file(name).exists():
            link = json.loads(layout.project_file(name).read_bytes())
            if project_files.changed_files(link["files"]) or (is_project and link["build"] != build_id):
                return None
        if known and build["name"] == name and not build["image"] and ours and present:
            activation = os.fsdecode(layout.activation(build_id).read_bytes())
            return activation if entering.is_current(activation, layout.activation(build_id)) else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, StopIteration):
        pass
    return None
