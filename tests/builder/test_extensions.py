"""Packages that are built against the environment's torch: a stand-in torch, with the real uv and setuptools."""

import json
import subprocess
import sys
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

import hpcenv
from hpcenv.builder.attempts import install_recipe
from hpcenv.builder.extension import job_count
from hpcenv.builder.pipeline import InstallOptions
from hpcenv.planner.options import CreateOptions
from hpcenv.planner.project import load_packages
from hpcenv.provision.conda.platforms import this_platform
from hpcenv.spec.resources import Resources
from hpcenv.workspace import Workspace
from tests.channel import write_channel, write_wheel
from tests.release.mirror import _PACKAGES, profile
from tests.serving import serving

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
SITE = f"lib/python{PYTHON}/site-packages"
A100 = ("--gpu", "a100", "--driver", "580.95.05")
TORCH = """
from types import SimpleNamespace
from torch import version
__version__ = {!r}
_C = SimpleNamespace(_cuda_getArchFlags=lambda: "sm_80 sm_90")
cuda = SimpleNamespace(is_available=lambda: False)
"""
# Its module says what it was built with.
SETUP = """
import os
import torch
from setuptools import setup
facts = {{"torch": torch.__version__, "gpus": os.environ.get("TORCH_CUDA_ARCH_LIST")}}
facts["forced"] = os.getenv("OPS_FORCE_BUILD")
{more}
open("ops.py", "w").write(f"facts = {{facts}}")
setup(name={name}, version="1.0", py_modules=["ops"], install_requires={requires})
"""
WITH_CUDA = """
import subprocess
facts["sees_gpu"] = torch.cuda.is_available()
for tool in (os.environ["CUDA_HOME"] + "/bin/nvcc", os.environ["CXX"]):
    facts[os.path.basename(tool)] = subprocess.check_output([tool], text=True).strip()
"""


def torch_files(version, cuda, folder=""):
    return {f"{folder}torch/__init__.py": TORCH.format(version), f"{folder}torch/version.py": f"cuda = {cuda!r}"}


def installed_by_conda(name, version):
    return {f"{SITE}/{name}-{version}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"}


def write_source(folder, *, name='"ops"', requires="[]", more="", files=None):
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in {"setup.py": SETUP.format(name=name, requires=requires, more=more), **(files or {})}.items():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(text)
    return folder


def publish_source(index, name, files=None):
    """An archive from before metadata 2.2, so only its setup.py or its requires.txt tells what it needs."""
    stem = f"{name.replace('-', '_')}-1.0"
    files = {"PKG-INFO": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n", **(files or {})}
    files[f"{name}.egg-info/requires.txt"] = "tiny\n"
    folder = write_source(index.parent / stem, name=repr(name), requires='["tiny"]', files=files)
    (index / name).mkdir()
    with tarfile.open(index / name / f"{stem}.tar.gz", "w:gz") as tar:
        tar.add(folder, stem)


def publish_setuptools(index):
    setuptools = metadata.distribution("setuptools")
    (index / "setuptools").mkdir()
    with zipfile.ZipFile(index / f"setuptools/setuptools-{setuptools.version}-py3-none-any.whl", "w") as wheel:
        for file in setuptools.files:
            if file.suffix != ".pyc" and "tests" not in file.parts and file.name not in ("INSTALLER", "REQUESTED"):
                wheel.write(file.locate(), str(file))


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mirror")
    needs, python = _PACKAGES[f"python {PYTHON}"]
    python = python | {"pyvenv.cfg": python["pyvenv.cfg"] + "include-system-site-packages = false\n"}
    # With these, hpcenv adds no pip or setuptools of its own.
    python |= installed_by_conda("pip", "1.0") | installed_by_conda("setuptools", "1.0")
    conda = {f"python {PYTHON}": (needs, python), f"sysroot_{this_platform()} 2.28": ([], {"share/sysroot": ""})}
    for version in ("13.4", "15.1"):
        conda[f"gxx_impl_{this_platform()} {version}"] = (
            [],
            {"bin/a-conda-linux-gnu-g++": f"#!/bin/sh\necho {version}"},
        )
    for version in ("12.8", "13.0"):
        conda[f"cuda-version {version}"] = ([], {"share/cuda": ""})
        nvcc = {"bin/nvcc": f"#!/bin/sh\necho {version}", "targets/a-linux/include/cuda.h": ""}
        conda[f"cuda-nvcc-impl {version}"] = ([f"cuda-version {version}"], nvcc)
    for name in ("cuda-cudart-dev", "cuda-driver-dev", "cuda-cccl", "cuda-profiler-api"):
        conda[f"{name} 1.0"] = ([], {f"share/{name}": ""})
    for version in ("2.7.0", "2.8.0"):
        files = torch_files(version, None, f"{SITE}/") | installed_by_conda("torch", version)
        conda[f"pytorch {version}"] = (["python"], files)
    conda["pytorch_scatter 1.0"] = (["pytorch 2.7.*"], installed_by_conda("torch_scatter", "1.0"))
    conda["video 1.0"] = (["python"], installed_by_conda("video", "1.0") | {f"{SITE}/video.py": ""})
    conda["sound 2.0"] = (["python"], installed_by_conda("sound", "2.0"))
    conda["namesake 1.0"] = ([], {"bin/namesake": ""})
    write_channel(folder / "conda-forge", _PACKAGES | conda)
    index = folder / "simple"
    for name in ("tiny", "helper", "wheel", "packaging", "ninja"):
        write_wheel(index, name, {f"{name}_module.py": ""})
    headers = {f"nvidia/all/include/{name}.h": "" for name in ("cublas_v2", "cusparse", "cusolverDn", "curand_kernel")}
    for version, cuda in (("2.7.0", None), ("2.8.0", None), ("2.9.0", "12.8")):
        write_wheel(index, "torch", torch_files(version, cuda) | headers, version)
    publish_setuptools(index)
    publish_source(index, "torch-scatter")
    publish_source(index, "declares", {"pyproject.toml": '[build-system]\nrequires = ["setuptools", "torch"]'})
    for name in ("video", "sound", "namesake"):
        publish_source(index, name, {"setup.py": "raise SystemExit('pkg-config could not find libraries')"})
    with serving(folder) as url:
        yield url


@pytest.fixture
def create(cli, write, packages):
    """Create the environment `env` from these PyPI packages."""
    write("config/hpcenv/site.yaml", profile(packages))

    def call(*pip, conda=(), flags=()):
        dependencies = [f"python={PYTHON}", *conda, {"pip": pip}]
        return cli("create", write("env.yml", f"name: env\ndependencies: {json.dumps(dependencies)}\n"), *flags)

    return call


def facts(folder=None):
    return eval(((folder or hpcenv.info("env").path / SITE) / "ops.py").read_text().partition("=")[2])


def versions():
    return {package.name: package.version for package in hpcenv.info("env").packages}


def test_an_archive_is_built_once_for_each_torch(create, cli, tmp_path):
    assert create("torch==2.7.0", "torch-scatter").status == 0
    assert facts() == {"torch": "2.7.0", "gpus": None, "forced": "TRUE"}
    assert "tiny" in versions()
    assert "ninja" not in versions()
    assert "torch_scatter-1.0.tar.gz" in hpcenv.lock("env").text
    assert "was built before against torch 2.7.0" in cli("add", "env", "--pip", "helper").err
    assert cli("add", "env", "torch==2.8.0").status == 0
    assert facts()["torch"] == "2.8.0"

    (hpcenv.info("env").path / SITE / "ops.py").unlink()
    assert "from source" not in cli("repair", "env").err
    assert facts()["torch"] == "2.8.0"
    assert cli("export", "env", "-o", tmp_path / "env.tar").status == 0
    with tarfile.open(tmp_path / "env.tar") as tar:
        assert "torch_scatter-1.0-py3-none-any.whl" in [Path(name).name for name in tar.getnames()]


def test_a_build_that_declares_torch_gets_no_other(create):
    assert create("torch==2.7.0", "declares").status == 0
    assert facts()["torch"] == "2.7.0"


def test_a_folder_whose_name_and_requirements_are_computed(create, tmp_path):
    folder = write_source(tmp_path / "my code", name='"o" + "ps"', requires='"tiny helper".split()')
    answer = create("torch==2.7.0", "./my code")
    assert "only its build showed what ops requires" in answer.err
    assert versions().keys() >= {"ops", "tiny", "helper"}
    assert "my-code" not in versions()
    assert [path.name for path in folder.iterdir() if path.suffix != ".egg-info"] == ["setup.py"]


def test_an_editable_folder_is_built_in_place(create, cli, tmp_path):
    folder = write_source(tmp_path / "code")
    assert create("torch==2.7.0", "-e ./code").status == 0
    assert facts(folder)["torch"] == "2.7.0"
    command = [hpcenv.info("env").path / "bin/python", "-c", "import ops; print(ops.__file__)"]
    assert subprocess.check_output(command, text=True).strip() == f"{folder}/ops.py"
    assert "was built before against torch 2.7.0" in cli("add", "env", "--pip", "helper").err


def test_kernels_get_the_targets_gpus_and_torchs_nvcc(create, tmp_path):
    write_source(tmp_path / "code", more=WITH_CUDA, files={"kernel.cu": ""})
    answer = create("torch==2.9.0", "./code", flags=A100)
    expected = {"torch": "2.9.0", "gpus": "8.0", "forced": "TRUE", "sees_gpu": True, "nvcc": "12.8", "g++": "13.4"}
    assert facts() == expected
    assert "its build compiled none of them" in answer.err
    assert "cuda-nvcc-impl" not in versions()
    answer = create("torch==2.9.0", "./code", flags=("--gpu", "h100", "--driver", "580.95.05"))
    assert "was not compiled for compute capability 9.0" in answer.err
    assert facts()["gpus"] == "9.0"


def test_condas_build_is_taken_only_for_its_own_pytorch(create):
    assert "taking torch-scatter from conda" in create("torch-scatter", conda=["pytorch=2.7"]).err
    assert "pytorch_scatter" in versions()
    assert create("torch-scatter", conda=["pytorch"], flags=["--solve"]).status == 0
    assert "pytorch_scatter" not in versions()
    assert facts()["torch"] == "2.8.0"


def test_a_dry_run_says_that_it_takes_condas_build(create):
    answer = create("torch-scatter", conda=["pytorch=2.7"], flags=["--dry-run", "--resolve"])
    assert answer.err.count("taking torch-scatter from conda") == 1


def test_a_pin_that_does_not_build_comes_from_conda(create, cli):
    assert "taking video==1.0 from conda" in create("video==1.0", "tiny").err
    assert {package.name: package.manager for package in hpcenv.info("env").packages}["video"] == "conda"
    assert "already there" in create("video==1.0", "tiny").err
    assert cli("add", "env", "--pip", "helper").status == 0
    assert versions()["video"] == "1.0"
    assert cli("uninstall", "env", "video").status == 0
    assert "video" not in versions()


@pytest.mark.parametrize("pin", ["sound==1.0", "namesake==1.0"])
def test_another_version_or_project_on_conda_is_not_taken(create, pin):
    answer = create(pin, flags=["--dry-run", "--resolve"])
    assert answer.status == 1
    assert "pkg-config could not find libraries" in answer.err
    assert f"conda-forge has no {pin}" in answer.err


@pytest.mark.parametrize("lines", [["video"], ["video==1.0", "--no-binary video"]])
def test_only_a_pin_that_allows_a_binary_comes_from_conda(create, lines):
    answer = create(*lines, flags=["--dry-run", "--resolve"])
    assert answer.status == 1
    assert "pkg-config could not find libraries" in answer.err


def test_a_failure_names_its_cause(create, tmp_path):
    write_source(tmp_path / "code", more="import helper_module")
    assert "is built against torch, and this environment has none" in create("./code").err
    answer = create("torch==2.7.0", "./code")
    assert "No module named 'helper_module'" in answer.err
    assert "extra-build-dependencies" in answer.err
    assert "network" not in answer.err


@pytest.mark.parametrize(
    ("settings", "pip", "is_installed"),
    [({"build_requires": {"ops": ("helper",)}}, [], False), ({"no_isolation": (":all:",)}, ["helper"], True)],
)
def test_the_request_may_say_what_a_build_needs(create, write, settings, pip, is_installed):
    script = "import helper_module, setuptools\nsetuptools.setup(name='ops', version='1', py_modules=[])"
    write("code/setup.py", script)
    file = write("env.yaml", json.dumps({"conda": ["python"], "pip": ["./code", *pip]}))
    recipe, resources = load_packages(file, None).with_request(**settings), hpcenv.Resources()
    install_recipe(recipe, Workspace(), CreateOptions(resources), InstallOptions(resources))
    assert versions()["ops"] == "1"
    assert ("helper" in versions()) == is_installed


@pytest.mark.parametrize(
    ("name", "settings", "memory", "count"),
    [
        ("flash_attn", {}, {"mem": "16G"}, 2),
        ("flash-attn", {}, {"mem": "100G"}, 4),
        ("flash-attn", {}, {"mem": "4G"}, 1),
        ("flash-attn", {"MAX_JOBS": "3"}, {"mem": "16G"}, 3),
        ("ops", {}, {"mem": "16G"}, 4),
        ("ops", {}, {"mem_per_cpu": "2G"}, 2),
        ("ops", {}, {"mem": "0"}, None),
    ],
)
def test_a_job_runs_no_more_compilers_than_its_memory_holds(name, settings, memory, count):
    assert job_count(name, settings, cores=1, job=Resources(cpus_per_task=4, **memory)) == count
