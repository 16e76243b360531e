"""Every store that a release has written opens whole, and one from a later release is refused."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hpcenv
from tests.serving import serving


@pytest.fixture(params=sorted(path.name for path in Path(__file__).parent.glob("[0-9]*")))
def stored(request, home, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name(request.param), tmp_path, dirs_exist_ok=True)
    for path in (path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".tar"):
        path.write_text(path.read_text().replace("@ROOT@", str(tmp_path)))
    monkeypatch.setenv("HPCENV_SITE", str(tmp_path / "site.yaml"))


def greeting(name):
    return subprocess.check_output([sys.executable, "-m", "hpcenv", "run", name, "--", "sh", "-c", "greet; echo $MOOD"])


def test_it_opens_whole(stored, cli):
    listing = hpcenv.list_environments()
    assert (listing.problems, [one.verdict.ok for one in listing.environments]) == ((), [True])
    assert greeting("tool") == b"two\ngood\n"
    assert "greeter-2.0-0.tar.bz2" in cli("lock", "tool").out
    assert hpcenv.plan("tool.yaml").name == "tool"
    jobs = hpcenv.list_jobs()
    (job,) = (one for one in jobs.jobs if one.kind == "batch")
    assert (jobs.problems, job.state, job.exit_code, cli("logs", job.job_id).out) == ((), "FAILED", 3, "two\n")
    assert [len(one.step_seconds) for one in hpcenv.list_benchmarks().results] == [3]
    assert hpcenv.import_benchmarks("pool.json").known == 1
    hpcenv.import_environment("tool.tar", name="again")
    assert greeting("again") == b"two\ngood\n"
    assert len(hpcenv.info("tool").builds) == 2


def correct_recorded_sizes(home):
    """Filling in @ROOT@ changes the size of some files, which hpcenv would take for damage."""
    for record in home.glob("records/*/files.json"):
        head, body = record.read_text().splitlines()
        folders = json.loads(body)
        for folder, rows in folders.items():
            for row in rows:
                path = home / "builds" / record.parent.name / folder / row[0]
                if str(home.parent) in path.read_text():
                    row[1] = path.stat().st_size
        record.write_text(f"{head}\n{json.dumps(folders)}")


def test_create_reuses_the_stored_build(stored, cli, home, write, tmp_path):
    correct_recorded_sizes(home)
    pointer = (home / "environments/tool.json").read_text()
    files = {path: path.stat().st_mtime_ns for path in home.glob("builds/**/*")}
    # The mirror is empty, so an install would fail.
    with serving(tmp_path / "empty") as url:
        write("site.yaml", f"mirrors: {{conda: '{url}'}}\nvariables: {{PLACE: here}}\n")
        answer = cli("create", "tool.yaml")
        assert answer.status == 0, answer.err
        assert (home / "environments/tool.json").read_text() == pointer
        assert {path: path.stat().st_mtime_ns for path in home.glob("builds/**/*")} == files
        assert cli("create", "tool.yaml", "--force").status != 0


@pytest.mark.parametrize("command", ["list", "jobs", "clean", "remove tool", "create tool.yaml", "bench list"])
def test_a_newer_store_is_refused_and_left_alone(stored, cli, home, command):
    (home / "store.json").write_text('{"format": 2, "novelty": 1}')
    before = sorted(home.rglob("*"))
    answer = cli(*command.split())
    assert (answer.status, "upgrade hpcenv" in answer.err, sorted(home.rglob("*"))) == (1, True, before)
