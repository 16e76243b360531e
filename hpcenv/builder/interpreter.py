"""A Python for each environment whose path never moves. It enters whichever build has the name when it starts."""

import contextlib
import os
from pathlib import Path

from hpcenv.files import delete_tree
from hpcenv.render.quoting import shell
from hpcenv.spec.build import Build
from hpcenv.store import files
from hpcenv.workspace import Workspace

_SCRIPT = """#!/bin/bash
# Written by hpcenv. It runs Python in the current build of {name}.
hpcenv_build='"build": *"([^"]+)"'
[[ $(<{pointer}) =~ $hpcenv_build ]] || exit 1
# shellcheck source=/dev/null
. {records}/"${{BASH_REMATCH[1]}}"/activate.sh || exit
while IFS= read -r hpcenv_line; do
    if [[ $hpcenv_line == *': FAILED' ]]; then
        echo "warning: ${{hpcenv_line%: FAILED}} has changed since {name} was made;" \\
            'to update it, run `hpcenv create .` there' >&2
        break
    fi
done <<<"$(LC_ALL=C sha256sum --check {sums} 2>/dev/null)"
hpcenv_exec {python} "$@"
"""


def ensure_interpreter(build: Build, workspace: Workspace) -> Path | None:
    """None for an environment with no Python, or if the store cannot be written."""
    if not build.python:
        return None
    layout, path = workspace.builds.layout_of(build.name), workspace.layout.interpreter(build.name)
    pointer, records = shell(str(layout.name_file(build.name))), shell(str(layout.records))
    python, sums = shell(os.path.basename(build.python)), shell(str(layout.project_sums(build.name)))
    text = _SCRIPT.format(name=build.name, pointer=pointer, records=records, python=python, sums=sums)
    with contextlib.suppress(OSError):
        if not (os.access(path, os.X_OK) and path.read_bytes() == os.fsencode(text)):
            files.write_atomically(path, text, durable=False)
            path.chmod(path.parent.stat().st_mode & 0o777)
        return path
    return None


def delete_interpreter(name: str, workspace: Workspace) -> None:
    if (folder := workspace.layout.interpreter(name).parents[1]).is_dir():
        delete_tree(folder)
