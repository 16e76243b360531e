"""The command and the files of a job that serves VS Code."""

import json
import shutil

from hpcenv import folders
from hpcenv.render.scripts import session_script
from hpcenv.spec.build import Build
from hpcenv.spec.editor import Editor
from hpcenv.spec.job import Job, JobFolder
from hpcenv.spec.site import Site
from hpcenv.store import files

COMMAND = ("bash", "-c", 'exec bash "$HPCENV_JOB_DIR/serve_vscode.sh"')
# VS Code reads these only from the user's own settings. They are written once, and the user may change them.
_FIRST_SETTINGS = {
    "telemetry.telemetryLevel": "off",
    "extensions.autoCheckUpdates": False,
    "extensions.autoUpdate": False,
    "extensions.ignoreRecommendations": True,
    "workbench.enableExperiments": False,
}


def prepare(folder: JobFolder, job: Job, build: Build, editor: Editor, site: Site) -> None:
    """Put in the job's folder what node/serve_vscode.sh and node/serve_vscode.js read."""
    for name in ("serve_vscode.sh", "serve_vscode.js"):
        shutil.copyfile(folders.NODE_PROGRAMS / name, folder.path / name)
    files.write_atomically(folder.session, session_script(job.replace(folder=folder), keep=True))
    user_settings = editor.user_data / "User" / "settings.json"
    if not user_settings.exists():
        editor.user_data.mkdir(exist_ok=True)
        # Extensions keep their tokens there.
        user_settings.parent.mkdir(mode=0o700, exist_ok=True)
        files.write_atomically(user_settings, json.dumps(_FIRST_SETTINGS, indent=4) + "\n")
    server = editor.server
    places = (server.archive or "", server.node, server.entry, site.storage.node_local)
    files.write_atomically(folder.path / "vscode.places", "".join(f"{place}\0" for place in places))
    plan = {
        "folder": str(editor.folder),
        "userData": str(editor.user_data),
        "offline": site.offline,
        "settings": _job_settings(folder, build, editor),
    }
    files.write_atomically(folder.path / "vscode.json", json.dumps(plan))


def _job_settings(folder: JobFolder, build: Build, editor: Editor) -> dict[str, object]:
    # The server runs in the environment, unless that is a container: then each terminal enters it.
    arguments = [str(folder.session)] if build.image else ["--rcfile", str(folder.session), "-i"]
    settings: dict[str, object] = {
        "terminal.integrated.profiles.linux": {build.name: {"path": "/bin/bash", "args": arguments}},
        "terminal.integrated.defaultProfile.linux": build.name,
        # The server's own folder ends with this job, so a job that is submitted from a terminal must not inherit it.
        "terminal.integrated.env.linux": {"XDG_RUNTIME_DIR": None},
        "python.terminal.activateEnvironment": False,
    }
    if editor.python:
        settings["python.defaultInterpreterPath"] = str(editor.python)
    return settings
