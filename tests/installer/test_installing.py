"""The installer's script, around a copy of this Python and a tiny program in hpcenv's place."""

import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from tests.cluster.user import wait_until
from tools.installer.archive import write_installer

PROGRAM = """
import json, os, sys

def main():
    if sys.argv[1:] == ["wait"]:
        print("waiting", flush=True)
        sys.stdin.read()
    from hpcenv.late import VERSION
    print(json.dumps({"version": VERSION, "python": sys.executable, "arguments": sys.argv[1:], "env": {**os.environ}}))
"""
PATH = {"PATH": "/usr/bin:/bin"}


def make_installer(folder, version, *, program=PROGRAM, architecture=None, has_python=True):
    tree = folder / f"tree-{version}"
    package = Path(sysconfig.get_path("purelib", "venv", {"base": tree}), "hpcenv")
    files = {
        tree / "pyvenv.cfg": f"home = {sys.base_prefix}/bin\n",
        tree / "bin/python3": "",
        package / "__main__.py": "from hpcenv.cli.entry import main\nmain()\n",
        package / "cli/entry.py": program,
        package / "late.py": f"VERSION = {version!r}\n",
        **{tree / f"data/{number}": str(number) * 4000 for number in range(100)},
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    if has_python:
        shutil.copy(sys.executable, tree / "bin/python3")
    subprocess.run([sys.executable, "-m", "compileall", "-q", "--invalidation-mode=unchecked-hash", tree], check=True)
    target = folder / f"hpcenv {version}.sh"
    write_installer(tree, target, version=version, architecture=architecture or platform.machine(), glibc="2.17")
    return target


@pytest.fixture(scope="module")
def installers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installers")
    return {version: make_installer(folder, version) for version in "123"}


@pytest.fixture
def folder(tmp_path_factory):
    """Short enough for the first line of a script."""
    return tmp_path_factory.mktemp("d")


def install(installer, *arguments, status=0, shell="sh", env=PATH, **options):
    command = [shell, installer, *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stderr
    return done


def ask(*command, env=PATH):
    return json.loads(subprocess.check_output(command, env=env, cwd="/"))


def current_version(folder):
    return ask(folder / "bin/hpcenv")["version"]


def versions_in(folder):
    """The versions that take up room."""
    return sorted(path.name.split("-")[0] for path in (folder / "lib/hpcenv").iterdir() if not path.is_symlink())


def make_old(path):
    long_ago = time.time() - 15 * 86400
    os.utime(path, (long_ago, long_ago))


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("name", ["plain", "it's a $folder é", "long" * 40])
def test_a_relative_folder_gets_one_command_that_works_through_a_link(installers, folder, name, shell):
    done = install(installers["1"], name, shell=shell, cwd=folder)
    assert "export PATH=" in done.stdout
    assert os.listdir(folder / name / "bin") == ["hpcenv"]
    (folder / "link").symlink_to(f"{name}/bin/hpcenv")
    assert ask(folder / "link", "a b", "", "-I")["arguments"] == ["a b", "", "-I"]


@pytest.mark.parametrize("name", ["plain", "with space"])
def test_variables_for_another_python_do_no_harm_and_are_passed_on(installers, folder, name):
    user_site = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": folder / ".local"}))
    user_site.mkdir(parents=True)
    (user_site / "json.py").write_text("raise SystemExit('the wrong json')")
    (folder / "startup.sh").write_text("exit 9")
    variables = PATH | {
        "HOME": str(folder),
        "PYTHONHOME": "/another/python",
        "PYTHONPATH": str(user_site),
        "BASH_ENV": str(folder / "startup.sh"),
        "BASH_FUNC_module%%": "() { :; }",
    }
    install(installers["1"], folder / name, env=variables | {"BASH_ENV": ""})
    assert variables.items() <= ask(folder / name / "bin/hpcenv", env=variables)["env"].items()


def test_anyone_can_read_an_install_that_was_made_under_a_strict_umask(installers, folder):
    install(installers["1"], folder / "apps", umask=0o077)
    paths = [folder / "apps", *(folder / "apps").rglob("*")]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o644, 0o755}


def test_an_upgrade_keeps_other_files_and_shares_its_own(installers, folder):
    others = [folder / "bin/python", folder / "lib/hpcenv/notes/mine", folder / "share/hpcenv/store.json"]
    for path in others:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
    install(installers["1"], folder)
    install(installers["2"], folder)
    assert current_version(folder) == "2"
    assert (folder / "lib/hpcenv/current/data/7").stat().st_nlink == 2
    install(installers["3"], folder, "--delete-old")
    assert versions_in(folder) == ["3", "notes"]
    assert [path.read_text() for path in others] == ["mine"] * 3


def test_a_running_command_keeps_its_own_version(installers, folder):
    install(installers["1"], folder)
    with subprocess.Popen([folder / "bin/hpcenv", "wait"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        install(installers["2"], folder)
        assert "which is running" in install(installers["3"], folder, "--delete-old").stdout
        assert versions_in(folder) == ["1", "3"]
        assert json.loads(child.communicate()[0])["version"] == "1"


def test_an_old_version_is_deleted_after_two_weeks_and_its_python_still_answers(installers, folder):
    install(installers["1"], folder)
    queued = [ask(folder / "bin/hpcenv")["python"], "-I", "-m", "hpcenv"]
    install(installers["2"], folder)
    assert ask(*queued)["version"] == "1"
    make_old(*folder.glob("lib/hpcenv/1-*/replaced"))
    install(installers["3"], folder)
    assert versions_in(folder) == ["2", "3"]
    assert ask(*queued)["version"] == "3"
    install(installers["1"], folder, "--delete-old")
    assert ask(*queued)["version"] == "1"


def test_installers_that_run_at_once_leave_a_working_version(installers, folder):
    commands = [["sh", installer, folder, "--delete-old"] for installer in installers.values()]
    for _ in range(3):
        children = [subprocess.Popen(command, env=PATH) for command in commands]
        assert [child.wait() for child in children] == [0, 0, 0]
        assert current_version(folder) in installers


def test_the_same_file_again_adds_nothing_unless_it_has_to_repair(installers, folder):
    install(installers["1"], folder / "here")
    assert "already" in install(installers["1"], folder / "here").stdout
    assert versions_in(folder / "here") == ["1"]
    (folder / "here/lib/hpcenv/current/data/7").write_text("damaged")
    install(installers["1"], folder / "here")
    assert (folder / "here/lib/hpcenv/current/data/7").read_text() == "7" * 4000
    (folder / "here").rename(folder / "there")
    install(installers["1"], folder / "there")
    assert current_version(folder / "there") == "1"


DAMAGE = {
    "the last byte is lost": lambda data: data[:-1],
    "bytes are changed": lambda data: data[:-9] + b"123456789",
    "cut after the script": lambda data: data[: data.index(b"\x1f\x8b")],
    "cut between functions": lambda data: data[: data.index(b"payload()")],
    "cut inside a function": lambda data: data[: data.index(b"tail -n")],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_changes_nothing(installers, folder, damage):
    (folder / "damaged.sh").write_bytes(damage(installers["1"].read_bytes()))
    assert "incomplete or damaged" in install(folder / "damaged.sh", folder / "new", status=1).stderr
    assert not (folder / "new").exists()


def test_another_architecture_is_refused(folder):
    installer = make_installer(folder, "1", architecture="riscv128")
    assert "is for Linux riscv128" in install(installer, folder / "new", status=2).stderr
    assert not (folder / "new").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "no folder is given"),
        (["my", "apps"], 2, "put quotes"),
        (["--prefix", "apps"], 2, "no option --prefix"),
        (["a:b"], 2, "has a colon"),
        (["/dev/null/apps"], 1, "cannot write to"),
    ],
)
def test_bad_arguments_get_a_fix(installers, folder, arguments, status, message):
    assert message in install(installers["1"], *arguments, status=status, cwd=folder).stderr
    assert os.listdir(folder) == []


def test_the_command_of_another_tool_is_not_replaced(installers, folder):
    (folder / "bin").mkdir()
    (folder / "bin/hpcenv").write_text("from pip")
    assert "not from this installer" in install(installers["1"], folder, status=2).stderr
    assert (folder / "bin/hpcenv").read_text() == "from pip"


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"program": "import lost"}, "No module named 'lost'"), ({"has_python": False}, "needs glibc 2.17")],
)
def test_a_version_that_does_not_start_is_not_installed(installers, folder, fault, message):
    install(installers["1"], folder)
    assert message in install(make_installer(folder, "2", **fault), folder, status=1).stderr
    assert current_version(folder) == "1"
    assert versions_in(folder) == ["1"]


def test_a_failed_write_keeps_the_old_version(installers, folder):
    install(installers["1"], folder)
    limited = f'trap "" XFSZ; ulimit -f 8; sh "{installers["2"]}" "{folder}"'
    assert "check your quota" in install("-c", limited, status=1).stderr
    assert current_version(folder) == "1"
    assert versions_in(folder) == ["1"]


@pytest.mark.parametrize(("number", "left"), [(signal.SIGTERM, ["1"]), (signal.SIGKILL, ["1", "2"])])
def test_an_interrupted_upgrade_loses_nothing(installers, folder, number, left):
    install(installers["1"], folder)
    slow_tar = folder / "slow/tar"
    slow_tar.parent.mkdir()
    slow_tar.write_text(f'#!/bin/sh\n{shutil.which("tar")} "$@"; touch "{folder}/unpacked"; sleep 60\n')
    slow_tar.chmod(0o755)
    env = {"PATH": f"{slow_tar.parent}:/usr/bin:/bin"}
    with subprocess.Popen(["sh", installers["2"], folder], env=env, process_group=0) as child:
        try:
            wait_until((folder / "unpacked").exists, seconds=30)
            # Another installer leaves this one's files alone.
            install(installers["1"], folder, "--delete-old")
            assert versions_in(folder) == ["1", "2"]
        finally:
            os.killpg(child.pid, number)
    assert current_version(folder) == "1"
    assert versions_in(folder) == left
    install(installers["3"], folder)
    assert versions_in(folder) == ["1", "3"]
