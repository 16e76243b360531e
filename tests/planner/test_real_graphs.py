"""Projects whose framework or companions only solving can get right, built for real. Each downloads gigabytes."""

import os
import subprocess

import pytest

from hpcenv.files import delete_tree

pytestmark = pytest.mark.slow
CACHE = os.environ.get("HPCENV_CACHE")


@pytest.fixture
def build(cli, write, tmp_path, monkeypatch):
    """Create an environment, which must be what --resolve showed, and be reused. Returns its versions and notes."""
    if CACHE:
        monkeypatch.setenv("HPCENV_CACHE", CACHE)

    def built(packages, *flags):
        write("study.txt", "\n".join(packages.split()))
        shown = cli("create", "study.txt", *flags, "--dry-run", "--resolve", "--json")
        assert shown.status == 0, shown.out + shown.err
        assert shown.json["download_bytes"] > 5 * 10**8
        made = cli("create", "study.txt", *flags, "--json")
        assert made.status == 0, made.out + made.err
        versions = {package["name"]: package["version"] for package in made.json["packages"]}
        assert versions == {package["name"]: package["version"] for package in shown.json["packages"]}
        assert cli("create", "study.txt", *flags, "--json").json["build"] == made.json["build"]
        return versions, made

    yield built
    delete_tree(tmp_path)


def test_companions_do_not_outrun_torch(build, cli):
    target = ("--gpu=v100", "--driver=535.183.01")
    packages = "torch torchvision torchaudio numpy bitsandbytes onnxruntime-gpu xformers"
    versions, made = build(packages, "--python=3.11", *target)
    assert versions["torch"].startswith("2.10.")
    assert versions["torchaudio"].startswith("2.10.")
    assert versions["onnxruntime-gpu"].startswith("1.26.")
    assert "took torchaudio" in made.err
    code = "import torch, torchaudio, torchvision, onnxruntime; from xformers.ops import memory_efficient_attention"
    subprocess.run([f"{made.json['path']}/bin/python", "-c", code], check=True)
    # No xformers for this torch has kernels for a V100. That is said before the download, and again after it.
    assert made.err.index("xformers 0.0.35 has no kernels") < made.err.index("installing")
    assert [check["id"] for check in made.json["checks"] if check["status"] == "fail"] == ["binaries:xformers"]


def test_a_torch_that_another_package_brings_is_fitted(build, cli):
    target = ("--gpu=a100", "--driver=550.90.07")
    versions, made = build("torch-ema", *target)
    assert versions["torch"].startswith("2.10.")
    assert made.json["gpu"]
    assert made.json["ready"]
    assert cli("check", "study", *target).status == 0


def test_torch_1_11_is_refused_for_an_a100_before_any_download_and_built_for_a_v100(build, cli, write):
    a100, v100 = ("--gpu=a100", "--driver=550.90.07"), ("--gpu=v100", "--driver=550.90.07")
    refused = cli("create", write("study.txt", "torch==1.11.0"), *a100)
    assert refused.status == 1
    assert "cu113" in refused.err
    assert "installing" not in refused.err
    versions, made = build("torch==1.11.0 numpy", *v100)
    assert versions["numpy"].startswith("1.")
    # Its CUDA is inside the wheel.
    assert [name for name in versions if name.startswith("nvidia")] == []
    assert made.json["gpu"]
    assert made.json["ready"]
    assert cli("check", "study", *v100).status == 0
    assert cli("check", "study", *a100).status == 1
