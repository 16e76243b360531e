import os
import sys

import pytest

from hpcenv import ProcessError, process
from hpcenv.workspace import Workspace
from tests.cluster.user import wait_until

REPORT = "import os; print(len(os.sched_getaffinity(0)), os.environ.get('UV_CONCURRENT_BUILDS'))"


def test_only_a_login_node_is_capped(home, write, monkeypatch):
    monkeypatch.delenv("UV_CONCURRENT_BUILDS", raising=False)
    profile, cores = write("site.yaml", "login_threads: 1\n"), os.sched_getaffinity(0)
    assert Workspace(profile).context.run([sys.executable, "-c", REPORT]).stdout == f"{len(cores)} None\n"
    monkeypatch.setattr("hpcenv.launch.slurm.is_installed", lambda: True)
    assert Workspace(profile).context.run([sys.executable, "-c", REPORT]).stdout == "1 1\n"
    assert os.sched_getaffinity(0) == cores


def test_a_program_that_overruns_is_stopped_with_its_children(tmp_path):
    with pytest.raises(ProcessError, match="did not finish"):
        process.run(["sh", "-c", "sleep 600 & echo $! >pid; wait"], timeout=0.5, cwd=tmp_path)
    status = f"/proc/{(tmp_path / 'pid').read_text().strip()}/stat"
    wait_until(lambda: process.run(["cat", status], timeout=5, check=False).stdout.split()[2:3] in ([], ["Z"]), 10)
