"""A job runs what was submitted, or says that it does not."""

import re

import pytest

from tests.cluster.user import User, wait_until

PYPROJECT = """[project]
name = "frozen"
version = "1"
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
"""
TRAIN = """import inspect, multiprocessing, os, pathlib
import frozen, helper, tools.gone
def age():
    return "old"
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        ages = [age(), pool.apply(age), inspect.getsource(age).split('"')[1], frozen.AGE, helper.AGE, tools.gone.AGE]
    data = (pathlib.Path(__file__).parent / "data/x.txt").read_text()
    print(*ages, pathlib.Path("configs/a.yaml").read_text(), data)
    os.makedirs("out", exist_ok=True)
    open("out/" + os.environ["SLURM_JOB_ID"], "w").close()
"""
RUN = '#!/bin/bash\ncd "$(dirname "${BASH_SOURCE[0]}")"\nprintf "old "\nPYTHONPATH=. python train.py\n'
OLD = "old old old old old old old"
GIT = ("git", "-c", "user.name=a", "-c", "user.email=a@example.edu")
CODE = {"train.py": TRAIN, "run.sh": RUN, "configs/a.yaml": "old"}
CODE |= dict.fromkeys(("helper.py", "tools/gone.py", "../lib/src/frozen/__init__.py"), 'AGE = "old"\n')


@pytest.fixture(scope="module")
def repository(resident):
    resident.write("frozen/lib/pyproject.toml", PYPROJECT)
    resident.write("frozen/lib/src/frozen/__init__.py", "")
    resident.write("frozen/app/requirements.txt", "-e ../lib\n")
    resident.write("frozen/app/.gitignore", "data\nout\n")
    resident.write("frozen/app/train.py", "")
    resident.shell("true")
    user = User(resident.env, resident.folder / "frozen/app")
    user.shell("git", "init", "-q")
    user.shell("git", "add", ".")
    user.shell(*GIT, "commit", "-qm", "start")
    user.json("create", ".", "--name", "frozen")
    return user


@pytest.fixture
def author(repository):
    for name, text in CODE.items():
        repository.write(name, text)
    repository.write("data/x.txt", "old data")
    return repository


def edit_everything(user):
    for name, text in CODE.items():
        user.write(name, text.replace("old", "new"))
    user.write("data/x.txt", "new data")


def held(user, name, *words):
    return user.json("submit", name, "--sbatch=--hold", *words)["job_id"]


def released(user, job):
    user.shell("scontrol", "release", job)
    return user.hpcenv("logs", job, "--follow")


def test_a_snapshot_runs_the_old_code_on_the_new_data(author):
    commands = {"python train.py": OLD, "python -m train": OLD, "bash -e run.sh": f"old {OLD}"}
    jobs = {held(author, ".", "--snapshot", "--", *command.split()): ages for command, ages in commands.items()}
    edit_everything(author)
    author.shell("rm", "-r", "tools")
    for job, ages in jobs.items():
        done = released(author, job)
        assert done.stdout == f"{ages} new data\n"
        assert "warning" not in done.stderr
        assert (author.folder / "out" / job).exists()
    assert author.hpcenv("resubmit", next(iter(jobs)), "--wait").stdout == f"{OLD} new data\n"


def test_a_job_with_no_snapshot_says_what_has_changed(author):
    job, unchanged = (held(author, ".", "--", "python", "train.py") for _ in range(2))
    author.write("helper.py", CODE["helper.py"])
    assert "changed" not in released(author, unchanged).stderr
    author.write("helper.py", 'AGE = "new"\n')
    assert "code has changed since this job was submitted: helper.py\n" in released(author, job).stderr


def test_jobs_shows_the_command_the_commit_and_the_time(author):
    job = author.json("submit", ".", "--wait", "--", "sleep", "2")["job_id"]
    (listed,) = [one for one in author.json("jobs")["jobs"] if one["job_id"] == job]
    assert listed["command"] == ["sleep", "2"]
    assert listed["commit"] == author.shell("git", "rev-parse", "HEAD").stdout.strip()
    assert listed["has_edits"]
    assert 2 <= listed["elapsed_seconds"] < 30
    assert re.search(rf"{listed['commit'][:7]}\+ [ -]+sleep 2", author.hpcenv("jobs").stdout)


def test_settings_that_the_job_writes_are_read_as_it_wrote_them(author):
    command = "echo own > configs/a.yaml; python train.py"
    done = author.hpcenv("submit", ".", "--snapshot", "--wait", "--", "bash", "-c", command)
    assert done.stdout.split()[6] == "own"
    assert "a.yaml changed after the job started" in done.stderr


@pytest.mark.parametrize("environment", ["plain", "small_image"])
def test_a_snapshot_outside_git_in_an_old_python_and_in_a_container(user, request, environment):
    name = request.getfixturevalue(environment)["name"]
    user.write("main.py", "import helper\nprint('old', helper.AGE)\n")
    user.write("helper.py", "AGE = 'old'\n")
    job = held(user, name, "--snapshot", "--", "python3", "main.py")
    user.shell("sed", "-i", "s/old/new/", "main.py", "helper.py")
    assert released(user, job).stdout == "old old\n"


def test_a_container_refuses_a_command_that_would_lose_the_snapshot(user, small_image):
    user.write("main.py", "")
    error = user.error("submit", "small", "--snapshot", "--", "env", "PYTHONPATH=src", "python3", "main.py")
    assert "replaces or ignores" in error["message"]


def test_a_snapshot_past_its_limit_is_refused(user, plain):
    user.shell("truncate", "--size=51M", "table.py")
    message = user.error("submit", "plain", "--snapshot", "--", "python", "-V")["message"]
    assert f"50 MB of code and settings (the largest is {user.folder}/table.py)" in message


STEP = """import os, sys
count = int(open("state.yaml").read())
print(count)
with open("state.new", "w") as stream:
    stream.write(str(count + 1))
os.replace("state.new", "state.yaml")
"""


def test_a_file_that_an_earlier_job_wrote_is_not_frozen(user, plain):
    user.write("step.py", STEP)
    user.write("state.yaml", "0")
    first = held(user, "plain", "--snapshot", "--", "python", "step.py")
    second = user.json("submit", "plain", "--snapshot", "--after", first, "--", "python", "step.py")["job_id"]
    assert released(user, first).stdout == "0\n"
    assert user.hpcenv("logs", second, "--follow").stdout == "1\n"
    again = user.hpcenv("resubmit", first, "--wait")
    assert again.stdout == "2\n"
    assert "state.yaml was written by this job or one before it" in again.stderr


@pytest.mark.parametrize("command", [["python", "show.py"], ["bash", "-c", "python show.py"]])
def test_an_edit_while_python_runs_does_not_reach_it(user, plain, command):
    wait = "import os, time\nopen('started', 'w').close()\nwhile not os.path.exists('go'):\n    time.sleep(0.1)\n"
    user.write("show.py", f"{wait}print(open('a.yaml').read())\n")
    user.write("a.yaml", "old")
    job = user.json("submit", "plain", "--snapshot", "--", *command)["job_id"]
    wait_until((user.folder / "started").exists)
    user.shell("sh", "-c", "sleep 1.2; echo new > a.yaml; touch go")
    done = user.hpcenv("logs", job, "--follow")
    assert done.stdout == "old\n"
    assert "a.yaml has changed since the snapshot, and is read as it was" in done.stderr


def test_small_tracked_settings_are_frozen_and_what_cannot_be_is_named(author):
    settings = ("params.json", "prompts/ask.txt", "data/labels.json")
    for name in (*settings, "sweep/b.yaml", "sweep/c.yaml", "unused.sh"):
        author.write(name, "old")
    author.write("other.sh", ". unused.sh")
    author.write("show.py", f"print(*(open(name).read() for name in {settings}))")
    author.write("sweep.sh", "sed s/x/y/ sweep/b.yaml >/dev/null\npython show.py configs/a.yaml\n")
    author.shell("git", "add", "--force", *settings)
    job = held(author, ".", "--snapshot", "--", "bash", "sweep.sh")
    for name in (*settings, "sweep/a.yaml", "sweep/b.yaml", "configs/a.yaml", "unused.sh"):
        author.write(name, "new")
    author.shell("rm", "sweep/c.yaml")
    done = released(author, job)
    assert done.stdout == "old old new\n"
    assert "sweep/c.yaml (removed) sweep/a.yaml (added)\n" in done.stderr
    assert "changed since this job was submitted: sweep/b.yaml\n" in done.stderr
    assert "can open the frozen sweep/c.yaml, but" in author.hpcenv("resubmit", job, "--wait").stderr
    assert author.json("jobs")["jobs"][-1]["has_snapshot"]


def test_jobs_marks_a_clean_commit_whose_code_changed_in_the_queue(user, plain):
    user.write("params.json", "old")
    user.shell("sh", "-c", f"git init -q && git add params.json && {' '.join(GIT)} commit -qm start")
    job = held(user, "plain", "--", "cat", "params.json")
    user.write("params.json", "new")
    assert "submitted: params.json" in released(user, job).stderr
    (listed,) = [one for one in user.json("jobs")["jobs"] if one["job_id"] == job]
    assert listed["has_edits"]
