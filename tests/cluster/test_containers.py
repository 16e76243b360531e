"""Pulling and entering small images."""

import os
import re
import signal
import socket

import pytest

from tests.cluster.user import failures, statuses
from tests.lab import images, oci, tools


@pytest.fixture
def puller(newcomer):
    """A newcomer with a cache and a temporary folder of their own."""
    (newcomer.folder / "tmp").mkdir()
    return newcomer.having(HPCENV_CACHE=newcomer.folder / "cache", TMPDIR=newcomer.folder / "tmp")


def leftovers(user):
    places = ("store/builds/*", "store/records/*", "store/environments/*", "cache/pulls/*", "tmp/*")
    return [path for place in places for path in user.folder.glob(place)]


@pytest.mark.parametrize("runtime", [tools.APPTAINER_BIN / "apptainer", tools.SINGULARITY_BIN / "singularity"])
def test_either_runtime_pulls_any_uri_and_the_digest_is_recorded(puller, registry, runtime):
    digest = images.publish(registry, "lab/shell:1")
    profile = puller.write("site.yaml", f"containers: {{runtime: {runtime}}}\n")
    made = puller.json("pull-container", f"docker://{registry.address}/lab/shell:1", "--no-https", "--site", profile)
    assert (made["name"], made["kind"], made["digest"]) == ("shell_1", "container", digest)
    assert os.path.getsize(made["path"]) > 100_000
    assert len(leftovers(puller)) == 3


def test_a_pull_is_repeated_only_when_the_tag_has_moved(puller, registry):
    def push(layers):
        return oci.push(registry.address, "lab/moving:1", [images.layer("shell")], {"PATH": "/bin", "N": layers})

    push("1")
    first = puller.json("pull-container", "docker://lab/moving:1")
    assert puller.json("pull-container", "docker://lab/moving:1")["build"] == first["build"]
    digest = push("2")
    assert puller.json("pull-container", "docker://lab/moving:1")["digest"] == digest != first["digest"]


def test_a_failed_pull_leaves_nothing(puller, registry):
    images.publish(registry, "lab/shell:1")
    assert "name and tag" in puller.error("pull-container", "docker://lab/shell:nope")["fix"]
    assert (
        "what came from"
        in puller.error("pull-container", f"http://{registry.address}/v2/_catalog", status=1)["message"]
    )
    assert leftovers(puller) == []


def test_an_interrupted_pull_leaves_nothing(puller):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        with puller.start("pull-container", f"http://127.0.0.1:{silent.getsockname()[1]}/image.sif") as child:
            connection, _ = silent.accept()
            with connection:
                child.send_signal(signal.SIGINT)
                child.communicate(timeout=60)
    assert child.returncode == 130
    assert leftovers(puller) == []


def test_a_pull_can_run_as_a_job(puller, registry):
    images.publish(registry, "lab/shell:1")
    done = puller.hpcenv("pull-container", "docker://lab/shell:1", "--as-job", "-p", "cpu")
    assert puller.job_field(re.search(r"submitted job (\d+)", done.stderr)[1], "State") == "COMPLETED"
    assert "no Python 3.6" in done.stderr

    (report,) = puller.json("verify", "shell_1", "--gres", "gpu:1", status=1)["reports"]
    assert [check["id"] for check in failures(report)] == ["driver"]
    assert (statuses(report)["environment"], statuses(report)["import"]) == ("pass", "skip")


@pytest.mark.parametrize("folder", ["plain", "two  spaces", 'odd, "folder": 100%'])
def test_the_working_folder_and_binds_are_mounted(user, small_image, folder):
    work = user.write(f"{folder}/here.txt", "1").parent
    asked, by_site = user.write("asked/file", "2").parent, user.write("site/file", "3").parent
    profile = user.write("site.yaml", f"containers: {{binds: ['{by_site}:/scratch']}}\n")
    inside = type(user)(user.env | {"APPTAINER_NO_MOUNT": "tmp,home"}, work)
    command = ["cat", "here.txt", "/data/file", "/scratch/file"]
    assert inside.hpcenv("run", "small", "--bind", f"{asked}:/data", "--site", profile, "--", *command).stdout == "123"
    assert "there is no '/nope'" in user.hpcenv("run", "small", "--bind", "/nope", "--", "true", status=2).stderr


@pytest.mark.parametrize("environment", ["plain", "small_image"])
def test_packages_of_the_home_folder_stay_out(user, request, environment):
    name = request.getfixturevalue(environment)["name"]
    for folder in ("base/lib/python3.6/site-packages", "base/lib/python3.7/site-packages", "elsewhere"):
        user.write(f"{folder}/intruder.py", "")
    leaky = user.having(PYTHONUSERBASE=user.folder / "base", PYTHONPATH=user.folder / "elsewhere")
    done = leaky.shell("hpcenv", "run", name, "--", "python", "-c", "import intruder", status=1)
    assert "No module named 'intruder'" in done.stderr
    leaky.hpcenv("run", name, "--", "env", "-u", "PYTHONNOUSERSITE", "python", "-c", "import intruder")


def test_an_activated_image_gives_its_python(user, small_image):
    done = user.shell("bash", "-c", 'eval "$(hpcenv activate small)"; python --version; echo "$HPCENV_ACTIVE"')
    assert re.fullmatch(r"Python 3\.6\.\d+\nsmall\n", done.stdout)


def test_the_jobs_gpus_get_into_a_clean_container(user, small_image):
    clean = user.having(APPTAINER_CLEANENV=1, CUDA_VISIBLE_DEVICES=3)
    done = clean.hpcenv("run", "small", "--", "sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES $PYTHONNOUSERSITE"')
    assert done.stdout == "3 1\n"
