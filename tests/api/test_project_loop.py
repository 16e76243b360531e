"""An environment and its project: `.`, stale files, locks, and the commands that change all three."""

import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hpcenv
from hpcenv.builder import project as builder
from hpcenv.planner.checkout import load, read_checkout
from hpcenv.planner.project_lock import describe_source
from hpcenv.spec.project_link import PackageChoices
from hpcenv.spec.projects.packaging import requirement_lists_in
from hpcenv.workspace import Workspace
from tests.channel import write_channel
from tests.conftest import PACKAGES

FILE = "name: tool\n# what we need\ndependencies:\n  - greeter=1.0  # the old one\n"


@pytest.fixture
def project(mirror, tmp_path, write, monkeypatch):
    write("one/environment.yml", FILE)
    monkeypatch.chdir(tmp_path / "one")
    hpcenv.create(".")
    return tmp_path / "one"


def versions(name="."):
    return {package.name: package.version for package in hpcenv.info(name).packages}


def publish_newer_base(tmp_path):
    write_channel(tmp_path / "mirror/conda-forge", PACKAGES | {"base 2.0": ([], {"share/base": "2"})})
    shutil.rmtree(*tmp_path.glob("cache/repodata*"))


def real(*arguments):
    """Run the program itself, which answers some commands before it loads the rest."""
    return subprocess.run([sys.executable, "-m", "hpcenv", *arguments], capture_output=True, text=True, check=True)


def test_a_dot_is_the_nearest_project(project, write, monkeypatch, cli):
    monkeypatch.chdir(write("one/src/deep/a.py", "").parent)
    assert (hpcenv.info(".").name, hpcenv.info(".").project) == ("tool", project)
    assert hpcenv.create(".").name == "tool"
    assert real("run", ".", "--", "greet").stdout == "one\n"
    assert str(project) in cli("list").out
    monkeypatch.chdir(write("one/vendored/pyproject.toml", "").parent)
    assert "has no environment yet" in cli("run", ".", "--", "greet").err
    monkeypatch.chdir(project.parent)
    assert "is in no project" in cli("info", ".").err


def test_a_second_checkout_gets_a_name_of_its_own(project, write, monkeypatch):
    monkeypatch.chdir(write("two/environment.yml", FILE.replace("1.0", "2.0")).parent)
    assert hpcenv.create(".").name == "tool-two"
    assert hpcenv.create("environment.yml").name == "tool-two"
    assert (versions("tool")["greeter"], versions()["greeter"]) == ("1.0", "2.0")


def test_a_project_that_has_moved_keeps_its_name(project, monkeypatch):
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    assert hpcenv.create(".").name == "tool"


def test_a_changed_file_updates_by_the_dot_and_warns_by_name(project, write):
    write("one/environment.yml", FILE.replace("1.0", "2.0"))
    assert hpcenv.info(".").stale
    by_name = real("run", "tool", "--", "greet")
    assert by_name.stdout == "one\n"
    assert "environment.yml has changed" in by_name.stderr
    assert real("run", ".", "--", "greet").stdout == "two\n"
    assert not hpcenv.info(".").stale
    write("one/environment.yml", FILE)
    assert hpcenv.submit(".", ["greet"], wait=True).state == "COMPLETED"
    assert versions()["greeter"] == "1.0"


def test_add_upgrade_and_uninstall_change_the_file_the_lock_and_the_environment(project):
    hpcenv.add(".", ["filler1"])
    assert Path("environment.yml").read_text() == FILE + "  - filler1\n"
    assert "name: filler1" in Path("conda-lock.yml").read_text()
    hpcenv.upgrade(".", ["greeter"])
    made = hpcenv.uninstall(".", ["filler1"])
    assert Path("environment.yml").read_text() == FILE.replace("1.0", "2.0")
    assert "filler1" not in Path("conda-lock.yml").read_text()
    assert versions() == {"base": "1.0", "greeter": "2.0"}
    assert hpcenv.create(".", locked=True).build == made.build


def test_by_name_the_file_stays(project, tmp_path):
    hpcenv.add("tool", ["filler1"])
    publish_newer_base(tmp_path)
    hpcenv.upgrade("tool", ["greeter"])
    assert versions() == {"base": "1.0", "filler1": "1.0", "greeter": "2.0"}
    hpcenv.uninstall("tool", ["filler1"])
    newest = hpcenv.upgrade("tool")
    assert versions() == {"base": "2.0", "greeter": "2.0"}
    assert hpcenv.upgrade("tool").build == newest.build
    assert os.listdir() == ["environment.yml"]
    assert Path("environment.yml").read_text() == FILE


@pytest.mark.parametrize("arguments", [["add", ".", "absent"], ["uninstall", ".", "base"], ["upgrade", ".", "greter"]])
def test_a_change_that_fails_changes_nothing(project, cli, arguments):
    before = hpcenv.info(".")
    assert cli(*arguments).status == 2
    assert os.listdir() == ["environment.yml"]
    assert Path("environment.yml").read_text() == FILE
    assert hpcenv.info(".") == before


def test_a_lock_that_cannot_be_written_undoes_the_rest(project, cli, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    before = hpcenv.info(".")
    monkeypatch.setattr("hpcenv.builder.project.lock_for", full_disk)
    assert cli("add", ".", "filler1").status == 1
    assert Path("environment.yml").read_text() == FILE
    assert (hpcenv.info(".").build, hpcenv.info(".").stale) == (before.build, False)


@pytest.mark.parametrize("says_its_source", [True, False])
def test_a_lock_is_stale_by_its_content(project, tmp_path, write, monkeypatch, cli, says_its_source):
    lock = hpcenv.lock(".").text if says_its_source else hpcenv.lock("tool").text
    publish_newer_base(tmp_path)
    os.utime(write("two/conda-lock.yml", lock), (0, 0))
    monkeypatch.chdir(write("two/environment.yml", FILE + "# only a comment\n").parent)
    assert cli("create", ".", "--locked").status == 0
    assert versions()["base"] == "1.0"
    os.utime(write("two/environment.yml", FILE + "  - filler1\n"), (-9, -9))
    assert "asks for filler1" in cli("create", ".", "--locked").err
    hpcenv.remove(".")
    assert "conda-lock.yml is stale" in cli("create", ".").err
    assert versions() == {"base": "1.0", "filler1": "1.0", "greeter": "1.0"}
    hpcenv.create(".", solve=True)
    assert versions()["base"] == "2.0"


def test_locked_needs_a_lock(project, cli):
    assert "no lock" in cli("create", ".", "--locked").err


def test_a_repeated_create_is_answered_only_while_nothing_has_changed(project, write):
    first = real("create", ".").stdout
    assert real("create", ".").stdout == first
    (hpcenv.info(".").path / "share/base").unlink()
    assert "damaged" in real("create", ".").stderr
    real("create", ".")
    write("one/environment.yml", FILE.replace("1.0", "2.0"))
    assert "greeter 1.0 -> 2.0" in real("create", ".").stdout


def test_a_shell_is_told_how_to_pick_up_a_new_build(project, cli, monkeypatch):
    monkeypatch.setenv("HPCENV_ACTIVE", "tool")
    assert 'eval "$(hpcenv activate tool)"' in cli("add", ".", "filler1").err


def test_an_edit_during_an_add_is_kept_and_not_taken_as_installed(project, cli, monkeypatch):
    install, file = builder.install_checkout, project / "environment.yml"

    def install_and_edit(*arguments, **options):
        made = install(*arguments, **options)
        file.write_text(file.read_text() + "  - filler2\n")
        return made

    with monkeypatch.context() as patch:
        patch.setattr(builder, "install_checkout", install_and_edit)
        assert "was changed while this command ran" in cli("add", ".", "filler1").err
    assert hpcenv.info(".").stale
    hpcenv.run(".", ["true"])
    assert {"filler1", "filler2"} <= set(versions())


def test_a_lock_with_a_merge_conflict_can_be_replaced(project, write, cli):
    write("one/conda-lock.yml", "<<<<<<< HEAD\n" + hpcenv.lock(".").text + "=======\n")
    assert "create . --solve" in cli("create", ".").err
    hpcenv.create(".", solve=True)
    hpcenv.lock(".")
    assert cli("create", ".", "--locked").status == 0


def test_a_rollback_says_that_the_files_are_ahead(project, cli):
    hpcenv.add(".", ["filler1"])
    assert "still ask for" in cli("rollback", ".").err


def test_a_lock_follows_the_packaging_of_an_editable_folder(tmp_path, write):
    def described(needs):
        write("p/lib/pyproject.toml", f'[project]\nname = "lib"\nversion = "1"\ndependencies = {needs}\n')
        recipe = load(write("p/requirements.txt", f"-e {tmp_path}/p/lib\n"), PackageChoices())
        return describe_source(recipe, tmp_path / "p", PackageChoices())

    assert described("[]") == described("[]  # none yet") != described('["six"]')


def test_a_file_keeps_its_own_name_beside_one_that_was_given(mirror, write):
    file = write("one/environment.yml", FILE)
    assert [hpcenv.create(file, name=name).name for name in ("tool-gpu", None)] == ["tool-gpu", "tool"]


def test_commands_at_once_take_turns(project):
    commands = [("add", ".", f"filler{number}") for number in range(3)] + [("run", ".", "--", "greet")]
    with ThreadPoolExecutor(4) as pool:
        errors = [result.stderr for result in pool.map(lambda command: real(*command), commands)]
    assert any("waiting for process" in error for error in errors)
    assert {"filler0", "filler1", "filler2"} <= set(versions())
    assert Path("environment.yml").read_text().count("filler") == 3
    assert hpcenv.create(".", locked=True).changes is None


def test_a_killed_command_holds_up_no_other(project, home):
    (home / "projects/.tool.changing").write_text(f"{socket.gethostname()} {os.getpid()} 1")
    assert "waiting" not in real("add", ".", "filler1").stderr


def test_a_new_date_does_not_keep_the_locks_versions(project, cli):
    hpcenv.lock(".")
    recipe = read_checkout(".", None, PackageChoices(as_of="2020-01-01"), Workspace(), solve=False, locked=False).recipe
    assert "--as-of 2020-01-01" in recipe.stale_lock
    assert recipe.preferred is None


def test_adding_a_name_alone_keeps_the_files_version(project, cli):
    assert "asks for greeter=1.0 already" in cli("add", ".", "greeter").err
    assert Path("environment.yml").read_text() == FILE
    assert versions()["greeter"] == "1.0"


def test_the_dot_warns_after_a_rollback_until_the_next_create(project):
    hpcenv.add(".", ["filler1"])
    hpcenv.rollback(".")
    assert "may differ from the project's files" in real("run", ".", "--", "greet").stderr
    hpcenv.create(".")
    assert real("run", ".", "--", "greet").stderr == ""


@pytest.mark.parametrize("new_file", [".python-version", "environment.yml"])
def test_a_file_that_appears_makes_the_environment_stale(mirror, write, monkeypatch, new_file):
    monkeypatch.chdir(write("one/conda.yml", FILE).parent)
    hpcenv.create(".")
    write(f"one/{new_file}", "3.11")
    assert hpcenv.info(".").stale


def test_declining_a_date_is_remembered_beside_a_lock(project):
    hpcenv.lock(".")
    hpcenv.create(".", as_of="today")
    assert read_checkout(".", None, PackageChoices(), Workspace(), solve=False, locked=False).choices.as_of == "today"


@pytest.mark.parametrize(
    ("script", "lists"),
    [
        ('open("requirements.txt"), open("LICENSE.txt")', ["deps/more.txt", "requirements.txt"]),
        ('open(f"requirements/{extra}.txt")', ["deps/more.txt", "requirements.txt", "requirements/gpu.txt"]),
        ('install_requires=["six"]', []),
    ],
)
def test_the_lists_that_a_setup_script_reads_are_found(tmp_path, write, script, lists):
    write("setup.py", script)
    write("requirements.txt", "-r deps/more.txt")
    for name in ("LICENSE.txt", "deps/more.txt", "requirements/gpu.txt", "labels.txt"):
        write(name, "")
    assert sorted(str(path.relative_to(tmp_path)) for path in requirement_lists_in(tmp_path)) == lists
