"""A job that the release submitted may start after hpcenv is upgraded."""

import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import hpcenv

ERRAND = Path(__file__).with_name("errand.json").read_text()
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the errand is for x86-64")


def run_installer(errand):
    """The exit status and the events."""
    status = subprocess.call([sys.executable, "-m", "hpcenv.api.installer", errand.parent])
    return status, [json.loads(line) for line in errand.with_name("events.jsonl").read_text().splitlines()]


@on_x86
def test_the_installer_installs_from_an_errand_of_the_release(mirror, write, home):
    errand = write("job/errand.json", ERRAND.replace("@MIRROR@", mirror))
    # The errand's own profile has to be enough.
    write("config/hpcenv/site.yaml", "mirrors: {conda: 'file:///nowhere'}")
    status, events = run_installer(errand)
    assert status == 0
    assert "task" in [event[0] for event in events]
    assert events[-1] == ["built", json.loads((home / "environments/tool.json").read_text())["build"]]
    command = hpcenv.command_line("tool", ["sh", "-c", "greet; echo $MOOD"])
    assert subprocess.check_output(command) == b"hello\ngood\n"


@on_x86
def test_the_installer_reports_a_failure_as_the_release_reads_it(mirror, write):
    errand = write("job/errand.json", ERRAND.replace("@MIRROR@", mirror).replace("greeter", "absent"))
    status, events = run_installer(errand)
    kind, message, fix, reported_status = events[-1]
    assert kind == "error"
    assert "absent" in message
    assert fix
    assert status == reported_status != 0


@pytest.mark.parametrize("part", ["train", "t10k"])
@pytest.mark.parametrize("content", ["images-idx3", "labels-idx1"])
def test_fashion_mnist_is_where_queued_scripts_name_it(part, content):
    assert (Path(hpcenv.__file__).parent / f"verify/fashion-mnist/{part}-{content}-ubyte.gz").is_file()
