from datetime import UTC, datetime

import pytest

from hpcenv.spec.job import JobRecord
from hpcenv.spec.packages import Package
from hpcenv.spec.report import Report
from hpcenv.store import files
from hpcenv.store.jobs import Jobs
from hpcenv.store.layout import Layout
from hpcenv.store.reports import Reports
from tests.builds import conda_build


@pytest.fixture
def past_job(home):
    """Store a job that Slurm has forgotten, with a report if there are checks, and return its folder."""
    layout = Layout(home)
    build = conda_build("/env", packages=[Package(name="protobuf", version="4.24.4", manager="pip")])
    files.save(layout.record(build.id), build)
    layout.lock(build.id).write_text("package:\n- url: https://ada:hunter2@mirror.example.org/protobuf.whl\n")

    def store(contents, *, job_id="7", state="FAILED", checks=()):
        folder = Jobs(layout).new_folder("test")
        for name, text in contents.items():
            files.write_atomically(folder.path / name.replace("BUILD", build.id), text)
        Jobs(layout).save(folder, JobRecord(builds=(build.id,), owner="", job_id=job_id, state=state))
        if checks:
            facts = {"name": build.name, "build": build.id, "node": "gpu01", "job_id": job_id, "checks": checks}
            ok = all(check.status != "fail" for check in checks)
            Reports(layout).save(Report(created=datetime.now(UTC), ok=ok, **facts))
        return folder.path

    return store
