"""`make test-gpu` without a GPU, and the captures that it has saved."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import hpcenv
from hpcenv.diagnose.diagnosis import findings_in_text
from hpcenv.spec.build import Build
from hpcenv.spec.job import Outcome
from hpcenv.spec.report import Report
from hpcenv.verify import all_reduce_checks, between_nodes
from hpcenv.verify.facts import read_node_facts
from hpcenv.verify.judge import judge
from tests.gpu import captures, environments, failures

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
NOT_SAVED = ("package", "binaries", "build-tools")


def each(name, pattern):
    paths = sorted(FIXTURES.glob(pattern))
    assert paths, pattern
    return pytest.mark.parametrize(name, paths, ids=lambda path: str(path.relative_to(FIXTURES)))


@each("file", "gpu/*/nvidia-smi*")
def test_a_capture_is_still_read_rightly(file):
    captures.assert_agrees_with_reference(file)


@each("log", "gpu/*/failures/*.log")
def test_a_real_failure_is_still_explained(log):
    failures.assert_is_explained(log.stem, [finding.id for finding in findings_in_text(log.read_text())])


@each("folder", "gpu/*/verify")
def test_the_facts_of_a_real_gpu_still_pass(folder):
    build = Build.model_validate_json((folder / "build.json").read_text())
    saved = Report.model_validate_json((folder / "report.json").read_text())
    outcome = Outcome(job_id=None, state="COMPLETED", exit_code=0)
    gpus = len(saved.gpus_used)
    report = judge(build, folder / saved.build, read_node_facts(folder), outcome, stderr="", gpus=gpus, floor=0.7)
    expected = {check.id: check.status for check in saved.checks if not check.id.startswith(NOT_SAVED)}
    assert {check.id: check.status for check in report.checks} == expected
    assert report.gpus_used == saved.gpus_used


@each("folder", "nccl/*")
def test_a_real_all_reduce_through_nccl_is_still_read(folder):
    check = all_reduce_checks.between_nodes(between_nodes.read_peers(folder, 2), 1)
    assert check.status == "pass"
    assert "in 2 processes (one for each GPU), by NCCL over NET/Socket: 1.4" in check.detail


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "has no NVIDIA GPU: nvidia-smi is not found"),
        ("echo No devices were found; exit 6", "has no NVIDIA GPU: nvidia-smi -L says 'No devices were found'"),
        ("echo 'GPU 0: Tesla K80 (UUID: GPU-aa)'", "has no deep-learning framework"),
    ],
)
def test_without_a_gpu_or_a_framework_it_says_so_and_fails(workstation_path, write, tmp_path, script, message):
    if script:
        write("nvidia-smi", f"#!/bin/sh\n{script}\n").chmod(0o755)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "empty"], check=True)
    command = ["make", "test-gpu", f"PYTHON={tmp_path}/empty/bin/python"]
    env = os.environ | {"PATH": f"{tmp_path}:{workstation_path}"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_capture_does_not_identify_the_machine(tmp_path):
    saved = captures.Captures(tmp_path, {"home": "/users/ada", "env": "/users/ada/venv"})
    uuid = "GPU-1b2c3d4e-aaaa-bbbb-cccc-0123456789ab"
    text = f"""\
{socket.gethostname()} /users/ada/venv/lib /users/ada/x {uuid} {uuid}
<serial>1654123456789</serial><pdi>N/A</pdi>
    Serial Number : 1654123456789
<process_name>/users/bob/train</process_name>"""
    saved.save("seen.txt", text)
    numbered = "GPU-00000000-0000-0000-0000-000000000001"
    assert (tmp_path / "seen.txt").read_text().splitlines() == [
        f"node /env/lib /home/x {numbered} {numbered}",
        "<serial>0</serial><pdi>N/A</pdi>",
        "    Serial Number : 0",
        "<process_name>python</process_name>",
    ]


def test_a_linked_venv_has_the_same_packages_less_the_hidden_ones(tmp_path):
    python = environments.linked_venv(sys.executable, tmp_path / "view", hidden=["pytest"]) / "bin/python"
    code = "from importlib import metadata; print(*(each.name for each in metadata.distributions()))"
    names = subprocess.check_output([python, "-I", "-c", code], text=True).split()
    assert "pydantic" in names
    assert "pytest" not in names


FIRST_UUID = "GPU-00000000-0000-0000-0000-000000000001"


@pytest.mark.parametrize(
    ("answer", "capability"),
    [
        (f"printf 'uuid, compute_cap\\n{FIRST_UUID}, 9.0\\n'", "9.0"),
        (f"printf 'uuid, compute_cap\\nGPU-aa, 7.0\\n{FIRST_UUID}, 9.0\\n'", "9.0"),
        ("echo 'Field compute_cap is not a valid field to query.'; exit 2", None),
        ("echo what", None),
    ],
)
def test_gpus_asks_this_machine_for_the_compute_capability(write, tmp_path, monkeypatch, answer, capability):
    report = FIXTURES / "gpu/nvidia-h100-80gb-hbm3-580.178.04/nvidia-smi.xml"
    write("nvidia-smi", f"#!/bin/sh\n[ $1 = -q ] && exec /bin/cat '{report}'\n{answer}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    inventory = hpcenv.gpus()
    assert inventory.driver_version == "580.178.04"
    assert [gpu.compute_cap for gpu in inventory.gpus] == [capability]
