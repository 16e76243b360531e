"""Joining a job's state, logs, build and report."""

import pytest

from hpcenv.api.explain import explain
from hpcenv.cli.views.verify import explanation
from hpcenv.launch import history
from hpcenv.spec.report import Check

PROTOBUF = "TypeError: Descriptors cannot not be created directly."
NO_LIBCUDA = "Could not load dynamic library 'libcuda.so.1'\nOSError: libcuda.so.1: cannot open shared object file"
NO_DRIVER = Check.failed("driver", "the NVIDIA driver is missing on gpu01", fix="report gpu01")


def test_a_forgotten_job_is_explained_from_its_folder(past_job):
    folder = past_job({"stderr.log": f"start\n{PROTOBUF}", "exit_status": "1\n"})
    found = explain("7")
    assert found == explain(folder)
    assert [str(line) for line in explanation(found)] == [
        "job 7: FAILED, exit status 1",
        "",
        f"   cause: {found.findings[0].cause}",
        f"evidence: {PROTOBUF}",
        f"    from: {folder}/stderr.log:2",
        "     fix: add 'protobuf<3.21' to the environment's packages",
    ]
    assert "protobuf 4.24.4" in found.findings[0].cause


@pytest.mark.parametrize(
    ("state", "status", "expected"),
    [("TIMEOUT", "143", ["time-limit"]), (None, "137", ["killed"]), ("COMPLETED", "0", [])],
)
def test_the_state_speaks_when_the_logs_are_silent(past_job, state, status, expected):
    past_job({"stderr.log": "", "exit_status": status}, state=state)
    assert [finding.id for finding in explain("7").findings] == expected


@pytest.mark.parametrize("job_id", ["7", None])
def test_a_failed_check_explains_what_follows_from_it(past_job, job_id):
    checks = (NO_DRIVER, Check.skipped("training", "since driver failed"))
    folder = past_job({"BUILD/compute.log": NO_LIBCUDA}, checks=checks, job_id=job_id)
    (finding,) = explain(folder).findings
    assert (finding.id, finding.cause, finding.fix) == ("driver", NO_DRIVER.detail, NO_DRIVER.fix)


def test_a_failed_check_is_sharpened_by_its_own_log(past_job):
    checks = (NO_DRIVER, Check.failed("import", "it does not import", fix="see the log"))
    past_job({"BUILD/framework.log": f"{NO_LIBCUDA.splitlines()[0]}\n{PROTOBUF}"}, checks=checks)
    assert [finding.id for finding in explain("7").findings] == ["driver", "protobuf-too-new"]


def test_a_job_that_passed_has_no_findings_whatever_it_logged(past_job):
    past_job({}, job_id="6", checks=(NO_DRIVER,))
    past_job({"BUILD/compute.log": NO_LIBCUDA}, state="COMPLETED", checks=(Check.passed("training", "fine"),))
    assert explain("7").findings == ()


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({"SubmitLine": "sbatch job.sh -o mine"}, ["logs/train_7_2.err", "slurm-7_2.out"]),
        ({"SubmitLine": "sbatch -o 'my %x-%3a.txt' --error=e%j job.sh"}, ["e9", "my train-002.txt"]),
        ({"StdOut": "e%j", "SubmitLine": "sbatch job.sh"}, ["e9"]),
    ],
)
def test_logs_are_found_from_what_accounting_keeps(write, tmp_path, extra, expected):
    for name in ("slurm-7_2.out", "slurm-17_2.out", "slurm-7_21.out", "logs/train_7_2.err", "my train-002.txt", "e9"):
        write(f"run [1]/{name}", "")
    row = {"JobID": "7_2", "JobIDRaw": "9", "State": "CANCELLED by 0", "ExitCode": "0:15", "Submit": "1"}
    row |= {"NodeList": "n1", "Timelimit": "", "ReqTRES": "", "WorkDir": f"{tmp_path}/run [1]"}
    job = history.from_accounting(row | extra)
    assert job.state == "CANCELLED"
    assert sorted(str(path.relative_to(tmp_path / "run [1]")) for path in job.logs()) == expected
