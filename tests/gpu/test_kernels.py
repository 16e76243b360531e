"""`check` says from a library's file whether its kernels run on a GPU. Here the GPU is asked too."""

import shutil
import subprocess

import pytest

from tests.gpu import environments

SOURCE = """
__global__ void store(int *value) { *value = 7; }
extern "C" int launch() {
    int *on_gpu, value = 0;
    cudaMalloc(&on_gpu, sizeof value);
    store<<<1, 1>>>(on_gpu);
    cudaMemcpy(&value, on_gpu, sizeof value, cudaMemcpyDeviceToHost);
    return value;
}
"""
LAUNCH = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).launch())"
# sm_ is a cubin, and compute_ is PTX.
CODES = [f"{kind}_{gpu}" for kind in ("sm", "compute") for gpu in ("75", "80", "86", "90", "90a", "100", "100f", "120")]


def start_compiling(site, code):
    """Install a package named after `code`, whose one library has only that code."""
    metadata = site / f"{code}-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {code}\nVersion: 1.0\n")
    (metadata / "RECORD").write_text(f"{code}/__init__.py,,\n{code}/libkernel.so,,\n")
    package = site / code
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "kernel.cu").write_text(SOURCE)
    target = f"arch={code.replace('sm_', 'compute_')},code={code}"
    command = ["nvcc", "-shared", "-Xcompiler=-fPIC", "-gencode", target, "-o", "libkernel.so", "kernel.cu"]
    return subprocess.Popen(command, cwd=package)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")
def test_check_objects_to_the_kernels_that_do_not_run(hpcenv, python, card, tmp_path):
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    site = environments.site_packages(tmp_path / "env")
    compilers = {code: start_compiling(site, code) for code in CODES}
    # An nvcc knows only the GPUs of its time.
    built = [code for code, compiler in compilers.items() if compiler.wait() == 0]
    runs = {}
    for code in built:
        runs[code] = subprocess.check_output([python, "-c", LAUNCH, site / code / "libkernel.so"], text=True) == "7\n"

    target = ("--gpu", card["name"], "--driver", card["driver_version"])
    (report,) = hpcenv("check-kernels", "check", tmp_path / "env", *target)["reports"]
    ids = {check["id"].replace("-", "_") for check in report["checks"]}
    assert {code: f"binaries:{code}" not in ids for code in built} == runs
    assert set(runs.values()) == {True, False}
