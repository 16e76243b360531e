"""VS Code, in headless Chromium."""

import contextlib
import http.client
import json
from pathlib import Path

import pytest
from playwright.sync_api import TimeoutError as BrowserTimeoutError
from playwright.sync_api import expect

from tests.cluster.test_services import served
from tests.cluster.user import wait_until

# As `conda init` leaves it, with another Python first on PATH.
BASHRC = 'export CONDA_PREFIX="$HOME/base" PATH="$HOME/base/bin:$PATH" FROM_BASHRC=yes\n'
REPORT = """
import json, os, sys
report = {"prefix": sys.prefix, "variables": dict(os.environ), "in_image": os.path.isdir("/.singularity.d")}
with open("report.part", "w") as stream:
    json.dump(report, stream)
os.rename("report.part", "report.json")
"""


@pytest.fixture
def coder(user, tmp_path):
    """The resident, with a home of their own and no extension gallery, in the terminal of another VS Code."""
    user.write("home/.bashrc", BASHRC)
    user.write("home/base/bin/python", "#!/bin/sh\necho the wrong Python\n").chmod(0o755)
    store = Path(user.env["HOME"], ".local/share/hpcenv")
    own = {"HOME": tmp_path / "home", "HPCENV_HOME": store, "XDG_RUNTIME_DIR": "/run/user/absent"}
    return user.having(**own, EXTENSIONS_GALLERY="{}", VSCODE_IPC_HOOK_CLI=tmp_path / "other.sock")


def report_from_terminal(page, url, folder):
    """Open VS Code, see report.py in its explorer, and run that in a new terminal."""
    page.goto(url)
    expect(page.locator(".explorer-folders-view")).to_contain_text("report.py", timeout=60_000)
    terminal = page.locator(".terminal-wrapper.active .xterm")
    # The key does nothing until VS Code has finished starting.
    for _ in range(12):
        page.keyboard.press("Control+Shift+Backquote")
        with contextlib.suppress(BrowserTimeoutError):
            terminal.wait_for(timeout=5000)
            break
    terminal.click()
    page.keyboard.type("python report.py\n", delay=20)
    wait_until(lambda: page.wait_for_timeout(100) or (folder / "report.json").exists(), 60)
    return json.loads((folder / "report.json").read_text())


def status_of(address, path, **headers):
    with contextlib.closing(http.client.HTTPConnection(address.removeprefix("http://"), timeout=30)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def test_it_opens_the_project_and_runs_its_python_and_refuses_without_the_secret(coder):
    project = coder.write("my project/environment.yml", "name: edited\ndependencies: [python=3.7]\n").parent
    coder.write("my project/report.py", REPORT)
    environment = coder.json("create", project)
    store = Path(coder.env["HPCENV_HOME"])
    with served(coder, "serve", "vscode", environment["name"], "--mem=4G") as (page, address, url):
        secret, websocket = url.partition("=")[2], {"Connection": "Upgrade", "Upgrade": "websocket"}
        cookie = f"hpcenv-{address.rpartition(':')[2]}="
        for path in ("/", "/?token=wrong", "/?token=", "/healthz", f"/vscode-remote-resource?path={store}"):
            assert status_of(address, path) == 403
            assert status_of(address, path, Cookie=f"{cookie}wrong", **websocket) == 403
        assert status_of(address, "/healthz", Cookie=cookie + secret) == 200
        assert status_of(address, "/healthz", Cookie=cookie + secret, Origin="http://localhost:1") == 403

        report = report_from_terminal(page, url, project)
        variables = report["variables"]
        assert report["prefix"] == variables["CONDA_PREFIX"] == environment["path"]
        assert variables["FROM_BASHRC"] == "yes"
        assert variables["SLURMD_NODENAME"].startswith("cpu")
        assert variables["TRITON_CACHE_DIR"].startswith("/tmp/hpcenv-compiled-")
        run_folder = Path(variables["VSCODE_IPC_HOOK_CLI"]).parent
        assert run_folder.stat().st_mode & 0o077 == 0
        # The terminal's `code-server` command is in the node's copy.
        copy = Path(next(part for part in variables["PATH"].split(":") if "remote-cli" in part))
        assert copy.exists()
        settings = json.loads((run_folder / "data/Machine/settings.json").read_text())
        assert settings["python.defaultInterpreterPath"] == coder.json("info", environment["name"])["python"]
        logs = [*Path(variables["HPCENV_JOB_DIR"]).rglob("*"), *run_folder.rglob("*.log")]
        assert [path.name for path in logs if path.is_file() and secret.encode() in path.read_bytes()] == ["secret"]
        assert len(list((store / "vscode/server").iterdir())) == 1
        assert str(store / "vscode/server") not in coder.json("clean", "--dry-run")["deleted"]
    wait_until(lambda: not run_folder.exists(), 30)
    wait_until(lambda: not copy.exists(), 30)
    wait_until(lambda: str(store / "vscode/server") in coder.json("clean", "--dry-run")["deleted"], 30)
    assert str(store / "vscode/server") not in coder.json("clean", "--dry-run", "--keep-cache")["deleted"]


def test_its_terminal_enters_a_container(coder, small_image):
    coder.write("report.py", REPORT)
    with served(coder, "serve", "vscode", "small", "--mem=4G") as (page, _, url):
        assert report_from_terminal(page, url, coder.folder)["in_image"]


def test_a_site_without_conda_uses_the_code_server_on_path(coder, plain):
    archives = Path(coder.env["HPCENV_HOME"], "vscode/server")
    if not archives.exists():
        coder.hpcenv("cancel", coder.json("serve", "vscode", "plain")["job_id"])
    coder = coder.having(HPCENV_SITE=coder.write("site.yaml", "conda: false\n"))
    assert "load a module with code-server" in coder.error("serve", "vscode", "plain")["fix"]
    coder.write("module/.keep", "")
    coder.shell("tar", "-xf", next(archives.iterdir()), "-C", "module")
    coder = coder.having(PATH=f"{coder.env['PATH']}:{coder.folder}/module/bin")
    with served(coder, "serve", "vscode", "plain") as (page, _, url):
        assert page.request.get(url).ok
