"""`run` and `activate` enter an environment just as a job does."""

import subprocess
import sys

import pytest

import hpcenv
from hpcenv import folders
from tests.release.mirror import profile, write_mirror

SHOW = ["sh", "-c", "echo ${SITE_MARK-none}"]


def program(*arguments, flags=()):
    command = [sys.executable, *flags, "-m", "hpcenv", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def marks():
    """What `run`, `activate` and a batch script each see."""
    activated = program("activate", "tool").stdout + SHOW[-1]
    scripts = (activated, hpcenv.render_script("tool", SHOW))
    others = [subprocess.check_output(["bash", "-c", script], text=True) for script in scripts]
    return {text.strip() for text in (program("run", "tool", "--", *SHOW).stdout, *others)}


def run_is_quick():
    return "jinja2" not in program("run", "tool", "--", "true", flags=["-X", "importtime"]).stderr


@pytest.fixture
def override(home, write, tmp_path):
    write_mirror(tmp_path / "mirror")
    write("config/hpcenv/site.yaml", profile((tmp_path / "mirror").as_uri()))
    write("tool.yml", "dependencies: [python]\n")
    shipped = (folders.SHIPPED / "templates/settings.sh.j2").read_text()
    return lambda mark: write("config/hpcenv/templates/settings.sh.j2", f"{shipped}export SITE_MARK={mark}\n")


def test_an_override_applies_to_a_build_that_is_already_there(override):
    hpcenv.create("tool.yml")
    assert run_is_quick()
    assert marks() == {"none"}
    override("one")
    assert marks() == {"one"}
    template = override("two")
    assert marks() == {"two"}
    assert run_is_quick()
    template.unlink()
    assert marks() == {"none"}
    assert run_is_quick()


def test_a_build_forgets_an_override_that_is_deleted(override):
    template = override("one")
    hpcenv.create("tool.yml")
    assert run_is_quick()
    template.unlink()
    assert marks() == {"none"}


def test_a_shared_build_follows_the_readers_overrides_and_is_not_changed(override, home, write, monkeypatch):
    stored = hpcenv.create("tool.yml").activation
    before = stored.read_text()
    monkeypatch.setenv("HPCENV_HOME", str(home.with_name("reader")))
    write("config/hpcenv/site.yaml", f"storage: {{shared: [{home}]}}\n")
    override("mine")
    assert marks() == {"mine"}
    assert stored.read_text() == before
