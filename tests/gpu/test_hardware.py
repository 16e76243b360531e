"""hpcenv on this machine's GPUs, with the frameworks that are installed here."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from hpcenv.provision.existing import describe_prefix
from tests.gpu import captures, environments


def failures(report):
    return [f"{check['id']}: {check['detail']}" for check in report["checks"] if check["status"] == "fail"]


@pytest.fixture(scope="module")
def outputs(saved):
    for name, options in captures.FORMATS.items():
        done = subprocess.run(["nvidia-smi", *options], capture_output=True, text=True, check=False)
        saved.save(name, done.stdout + done.stderr)
    return saved.folder


@pytest.mark.parametrize("name", captures.FORMATS)
def test_each_format_of_nvidia_smi_is_read(outputs, name):
    captures.assert_agrees_with_reference(outputs / name)


def test_gpus_finds_the_card_healthy(hpcenv, card):
    inventory = hpcenv("gpus", "gpus")
    assert inventory["driver_version"] == card["driver_version"]
    assert inventory["gpus"][0]["uuid"] == card["uuid"]
    assert inventory["problems"] == []


def test_gpus_gives_the_compute_capability(hpcenv):
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, check=False)
    expected = done.stdout.split()[0] if done.returncode == 0 else None
    assert hpcenv("gpus", "gpus")["gpus"][0]["compute_cap"] == expected


@pytest.fixture(scope="module")
def gpu_count(hpcenv):
    """How many GPUs one process sees. Of MIG slices, it sees only one."""
    gpus = hpcenv("gpus", "gpus")["gpus"]
    return 1 if any(gpu["mig_enabled"] for gpu in gpus) else min(len(gpus), 2)


@pytest.fixture(scope="module")
def report(hpcenv, saved, prefix, gpu_count):
    answer = hpcenv("verify", "verify", "--prefix", prefix, "--local", "--gres", f"gpu:{gpu_count}")
    # These are large, and do not depend on the GPU.
    saved.save_folder("verify", Path(answer["folder"]), leaving_out=("imports.json", "binaries.json"))
    saved.save("verify/build.json", describe_prefix(prefix, gpu=True).model_dump_json())
    saved.save("verify/report.json", json.dumps(answer["reports"][0]))
    return answer["reports"][0]


def test_verify_passes_on_the_gpu(report, card):
    assert failures(report) == []
    assert report["driver_version"] == card["driver_version"]
    assert "GPU:0" in report["gpus_used"]


def test_verify_fails_when_the_gpu_is_hidden(hpcenv, prefix):
    arguments = ("verify", "--prefix", prefix, "--local", "--gres", "gpu:1")
    (report,) = hpcenv("verify-hidden", *arguments, CUDA_VISIBLE_DEVICES="-1")["reports"]
    assert not report["ok"]
    assert report["gpus_used"] == []
    assert any("hides every GPU" in (check["fix"] or "") for check in report["checks"])


def test_verify_names_the_variable_that_keeps_jax_off_the_gpu(hpcenv, require, prefix):
    require("jax")
    arguments = ("verify", "--prefix", prefix, "--local", "--gres", "gpu:1")
    (report,) = hpcenv("verify-jax-on-cpu", *arguments, JAX_PLATFORMS="cpu")["reports"]
    (failure,) = failures(report)
    assert "because JAX_PLATFORMS=cpu is set" in failure


def test_check_predicts_that_the_card_fits(hpcenv, prefix, card):
    (report,) = hpcenv("check", "check", prefix, "--gpu", card["name"], "--driver", card["driver_version"])["reports"]
    assert failures(report) == []


def test_check_refuses_a_driver_that_is_too_old(hpcenv, prefix, card):
    (report,) = hpcenv("check-old-driver", "check", prefix, "--gpu", card["name"], "--driver", "384.81")["reports"]
    assert "384.81" in " ".join(failures(report))


def test_bench_trains_on_the_gpu(hpcenv, python, prefix, frameworks, framework, tmp_path):
    # bench measures an environment's first framework, so a later one gets an environment without those before it.
    earlier = frameworks[: frameworks.index(framework)]
    if earlier and environments.is_conda(prefix):
        pytest.skip(f"bench measures only {frameworks[0]} in this conda environment")
    folder = environments.linked_venv(python, tmp_path / framework, hidden=earlier) if earlier else prefix
    hpcenv(f"adopt-{framework}", "adopt", framework, "--prefix", folder)
    arguments = ("bench", "run", framework, "--model", "lenet,resnet", "--local", "--gres", "gpu:1")
    results = hpcenv(f"bench-{framework}", *arguments)["results"]
    assert [(result["status"], result["detail"]) for result in results if result["status"] != "ok"] == []
    assert len(results) == 2
    assert {result["device"] for result in results} == {"gpu"}


BUSY = {
    "torch": "import torch; x = torch.ones(8192, 8192, device='cuda'); step = lambda: (x @ x).sum().item()",
    "jax": "import jax.numpy as np; x = np.ones((8192, 8192)); step = lambda: float((x @ x).sum())",
    "tensorflow": "import tensorflow as tf; x = tf.ones((4096, 4096)); step = lambda: float(tf.reduce_sum(x @ x))",
}


@pytest.mark.parametrize("name", BUSY)
def test_usage_sees_a_busy_gpu(hpcenv, require, adopted, name, tmp_path):
    require(name)
    program = tmp_path / "busy.py"
    seconds = os.environ.get("GPU_TEST_BUSY_SECONDS", "30")
    loop = f"import time\nend = time.time() + {seconds}\nwhile time.time() < end: step()\n"
    program.write_text(f"{BUSY[name]}\n{loop}")
    job = hpcenv(f"submit-{name}", "submit", adopted, "--local", "--wait", "python", program)
    usage = hpcenv(f"usage-{name}", "usage", job["job_id"])
    assert usage["state"] == "COMPLETED", job["findings"]
    gpu = usage["gpus"][0]
    if hpcenv("gpus", "gpus")["gpus"][0]["mig_enabled"]:
        assert gpu["utilization_mean"] is None
    else:
        assert gpu["utilization_mean"] > 30
        assert 64 < gpu["memory_peak_mb"] <= gpu["memory_total_mb"]
        assert any("takes most of a GPU's memory" in note for note in usage["notes"]) == (name != "torch")
