"""`explain` on jobs that really fail on this GPU."""

from pathlib import Path

import pytest

from tests.gpu.failures import FAILURES, assert_is_explained


@pytest.mark.parametrize("name", FAILURES)
def test_explain_names_the_cause(hpcenv, saved, require, adopted, name, tmp_path):
    failure = FAILURES[name]
    require(failure.framework)
    program = tmp_path / "train.py"
    program.write_text(failure.program)
    job = hpcenv(f"submit-{name}", "submit", adopted, "--local", "--gres", "gpu:1", "--wait", "python", program)
    saved.save(f"failures/{name}.log", Path(job["folder"], "stderr.log").read_text())
    findings = hpcenv(f"explain-{name}", "explain", job["job_id"])["findings"]
    assert_is_explained(name, [finding["id"] for finding in findings])
