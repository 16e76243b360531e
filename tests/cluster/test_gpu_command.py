"""`make test-gpu` itself, with the stand-in GPU, and with only the wheels that `make gpu-wheels` downloads."""

import json
import subprocess
import sys

from tests.cluster.conftest import ROOT, STANDINS


def test_the_gpu_tests_pass_and_save_what_they_saw(user, standin_driver, clean_environment, tmp_path):
    prefix = user.json("create", "tf2.0_cuda10")["path"]
    program = [sys.executable, "-B", "-m", "tests.gpu", "--wheels", tmp_path / "wheels"]
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    subprocess.run([*program, "wheels", "--python", version], cwd=ROOT, env=clean_environment, check=True)
    pretence = {
        "PATH": f"{standin_driver}:{clean_environment['PATH']}",
        "LD_LIBRARY_PATH": f"{standin_driver}:{prefix}/lib",
        "PYTHONPATH": STANDINS,
        "PYTHONDONTWRITEBYTECODE": "1",
        "STANDIN_GPU": "healthy",
        "STANDIN_USE": "95:31000 0:3",
        "GPU_TEST_BUSY_SECONDS": "8",
        "CUDA_VISIBLE_DEVICES": "0,1",
    }
    # The stand-in cannot pretend that a benchmark or a compiled kernel ran on a GPU.
    command = [*program, "run", "--env", prefix, "--fixtures", tmp_path / "seen", "-k", "not bench and not kernels"]
    done = subprocess.run(
        command, cwd=ROOT, env=clean_environment | pretence, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    saved = (tmp_path / "seen/tesla-v100-pcie-32gb-418.87.00/output/verify.json").read_text()
    assert json.loads(saved)["reports"][0]["gpus_used"] == ["GPU:0", "GPU:1"]
    assert prefix not in saved
