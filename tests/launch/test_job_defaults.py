"""Compile caches and offline switches, in real scripts."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from hpcenv.launch.job import apply_profile
from hpcenv.render.scripts import job_script, session_script
from hpcenv.spec.job import Job, JobFolder, Step
from hpcenv.spec.site import Site
from tests.builds import conda_build, container_build

pytestmark = pytest.mark.usefixtures("home")
CACHES = {"TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH"}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "local").mkdir()
    return tmp_path / "local" / f"hpcenv-compiled-{os.geteuid()}"


def run(folder, *, shell=None, build=None, installs=False, **profile):
    """Run a job, and return its variables and its errors."""
    site = Site(storage={"node_local": folder.parent}, **profile)
    job = apply_profile(Job(steps=(Step(command=("env", "-0"), build=build),), installs=installs), site)
    env = {"PATH": os.environ["PATH"], **(shell or {})}
    done = subprocess.run(["bash"], input=job_script(job), env=env, capture_output=True, text=True, check=True)
    return dict(entry.split("=", 1) for entry in done.stdout.split("\0")[:-1]), done.stderr


def test_the_caches_go_in_a_private_folder(folder):
    variables, errors = run(folder)
    assert {Path(variables[name]).parent for name in CACHES} == {folder}
    assert folder.stat().st_mode & 0o777 == 0o700
    assert errors == ""
    assert "HF_HUB_OFFLINE" not in variables


def test_the_shell_the_profile_and_the_recipe_take_precedence(folder, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").touch()
    build = conda_build(tmp_path, variables={"TRITON_HOME": "/recipe", "NEPTUNE_MODE": "debug"})
    shell = {"CUDA_CACHE_PATH": "/shell", "HF_HUB_OFFLINE": "0"}
    variables, _ = run(folder, shell=shell, build=build, offline=True, variables={"WANDB_MODE": "disabled"})
    assert variables["CUDA_CACHE_PATH"] == "/shell"
    assert "TRITON_CACHE_DIR" not in variables
    assert variables["TORCHINDUCTOR_CACHE_DIR"] == f"{folder}/inductor"
    assert variables["HF_HUB_OFFLINE"] == "0"
    assert "HF_DATASETS_OFFLINE" not in variables
    assert variables["WANDB_MODE"] == "disabled"
    assert variables["NEPTUNE_MODE"] == "debug"
    assert variables["CLEARML_OFFLINE_MODE"] == "1"


def test_offline_is_for_every_job_but_an_install(folder):
    variables, _ = run(folder, offline=True)
    assert variables["HF_HUB_OFFLINE"] == variables["HF_DATASETS_OFFLINE"] == variables["TRANSFORMERS_OFFLINE"] == "1"
    assert variables["WANDB_MODE"] == "offline"
    assert "HF_HUB_OFFLINE" not in run(folder, offline=True, installs=True)[0]


@pytest.mark.parametrize("fault", ["link", "open", "open parent", "no parent", "owner", "space"])
def test_a_folder_that_cannot_be_used_is_named_and_the_job_goes_on(folder, tmp_path, fault):
    if fault == "link":
        folder.symlink_to(tmp_path)
    elif fault == "open":
        folder.mkdir()
        folder.chmod(0o777)
    elif fault == "open parent":
        folder.parent.chmod(0o777)
    elif fault == "no parent":
        folder.parent.rmdir()
    elif fault == "space":
        folder = folder.parent.rename(tmp_path / "a b") / folder.name
    elif os.geteuid() == 0:
        folder.mkdir(mode=0o700)
        shutil.chown(folder, "nobody")
    else:
        pytest.skip("only root can give a folder to another user")
    # It was submitted from a job on a node where the folder was good.
    inherited = {"HPCENV_COMPILE_CACHE": str(folder), "TRITON_CACHE_DIR": f"{folder}/triton"}
    variables, errors = run(folder, shell=inherited)
    assert CACHES.isdisjoint(variables)
    assert "the compile caches stay in their usual places" in errors
    assert str(folder) in errors


def test_a_sites_container_template_that_does_not_mount_the_folder_gets_no_caches():
    site = Site(storage={"node_local": "/local"})
    job = Job(steps=(Step(command=("true",), build=container_build("/plain.sif")),))
    assert apply_profile(job, site).defaults.caches
    templates = Path(os.environ["XDG_CONFIG_HOME"], "hpcenv/templates")
    templates.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "release/site/templates/container.sh.j2", templates)
    assert not apply_profile(job, site).defaults.caches


def test_the_scripts_are_clean_to_shellcheck(tmp_path):
    job = Job(steps=(Step(command=("true",), build=container_build("/plain.sif")),), folder=JobFolder(path=tmp_path))
    job = apply_profile(job, Site(offline=True))
    shellcheck = shutil.which("shellcheck", path=sysconfig.get_path("scripts"))
    for script in (job_script(job), session_script(job, keep=False)):
        done = subprocess.run([shellcheck, "-"], input=script, capture_output=True, text=True, check=False)
        assert done.stdout == ""
