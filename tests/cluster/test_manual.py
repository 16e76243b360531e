"""The manual's commands, as they stand in it, and hpcenv installed in the ways that it names."""

import re
import subprocess

import pytest

from tests.cluster.conftest import ROOT
from tests.cluster.user import User
from tests.lab import images, users


def blocks(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def tutorial_project(user, *, takes_cuda):
    """Write the tutorial's files, and return its commands. A CPU build of PyTorch saves 7 GB."""
    (user.folder / "mynet").mkdir()
    users.hand_over(user.folder / "mynet", users.ORDINARY)
    user, commands = User(user.env, user.folder / "mynet"), []
    for block in blocks("tutorial.md"):
        if block.startswith("hpcenv"):
            commands += block.splitlines()
        else:
            user.shell("bash", "-ec", block)
    if not takes_cuda:
        (user.folder / "requirements.txt").unlink()
        user.write("environment.yml", "dependencies: [python=3.12, pip, numpy, pytorch-cpu]\n")
        user.shell("sed", "-i", "s/range(50)/range(5)/", "train.py")
    return user, commands


def run_each(user, commands):
    """The output of each kind of command, from its first use. `$JOB` is the last job, and `submit` is waited for."""
    output = {}
    for line in commands:
        name = line.split()[1]
        done = user.shell("bash", "-c", f'{line}\necho "status $?"')
        output.setdefault(name, done.stdout)
        # The lab's GPUs have no driver, and the examples show a memory kill and a faulty script.
        may_fail = name in ("verify", "submit") or "job.sbatch" in line
        assert may_fail or done.stdout.endswith("status 0\n"), line + done.stdout + done.stderr
        if name == "submit":
            user = user.having(JOB=re.search(r"submitted job (\d+)", done.stderr)[1])
            user.hpcenv("logs", "--follow")
    assert "driver is missing" in output["verify"]
    assert re.search(r"fail +line 4 +directive", output["check"])
    assert f"hpcenv resubmit {user.env['JOB']} --mem=2G\n" in output["explain"]
    assert "trained on cpu" in output["resubmit"]
    return output


@pytest.mark.parametrize("takes_cuda", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_tutorial(user, tf_cuda, tf_gpu_image, takes_cuda):
    output = run_each(*tutorial_project(user, takes_cuda=takes_cuda))
    assert "tf20_gpu" in output["list"]
    assert "of 2.0 GB" in output["usage"]


def test_the_readme(user, tf_cuda, tf_gpu_image):
    user, _ = tutorial_project(user, takes_cuda=False)
    (session,) = re.findall(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    typed = [line[2:].replace("resubmit 4", "resubmit $JOB") for line in session.splitlines() if line.startswith("$ ")]
    output = run_each(user, "".join(blocks("../README.md")).splitlines() + typed)

    def shape(line):
        return re.sub(r"\d+|[▁-█]|\s|(?<=mynet)[-\w]*|[cg]pu(?=\d)", "", line)

    printed = {shape(line) for line in (output["explain"] + output["usage"]).splitlines()}
    assert {shape(line) for line in session.splitlines() if not line.startswith("$ ")} <= printed


@pytest.mark.slow
@pytest.mark.parametrize(("python", "source"), [("3.14", "wheel"), ("3.11", "git")])
def test_each_way_of_installing_runs_the_main_job(newcomer, registry, lab, python, source):
    images.publish(registry, "tensorflow/tensorflow:2.0.0-py3")
    prefix = newcomer.json("create", newcomer.write("host.yml", f"dependencies: [python={python}, pip]"))["path"]
    newcomer.shell(f"{prefix}/bin/python", "-m", "venv", "tool")
    clone = newcomer.folder / "clone"
    subprocess.run(["git", "clone", "--quiet", "--no-hardlinks", ROOT, clone], check=True)
    wanted = next(lab.glob("dist/*.whl")) if source == "wheel" else f"git+{clone.as_uri()}"
    newcomer.shell("tool/bin/pip", "install", "--quiet", wanted)
    user = newcomer.having(PATH=f"{newcomer.folder}/tool/bin:{newcomer.env['PATH']}")
    user.hpcenv("create", "tf2.0_cpu")
    user.hpcenv("pull-container", "tf20_cpu")
    reports = user.json("verify", "tf2.0_cpu", "tf20_cpu")["reports"]
    assert [report["metrics"]["accuracy"] > 0.7 for report in reports] == [True, True]
