"""A job runs what was submitted, or says that it does not."""

import pytest

from tests.cluster.user import User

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
    assert f"{listed['commit'][:7]}+  sleep 2" in author.hpcenv("jobs").stdout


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
    assert "50 MB" in user.error("submit", "plain", "--snapshot", "--", "python", "-V")["message"]
