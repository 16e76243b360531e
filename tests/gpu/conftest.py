"""These tests do not use tests/conftest.py, which needs packages that the machine with the GPU may lack."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.gpu.captures", "tests.gpu.failures")

from tests.gpu import captures, environments  # noqa: E402

SAVED = pytest.StashKey()


def pytest_generate_tests(metafunc):
    if "framework" in metafunc.fixturenames:
        metafunc.parametrize("framework", environments.describe(os.environ["GPU_TEST_PYTHON"])["frameworks"])


def pytest_terminal_summary(terminalreporter, config):
    if SAVED in config.stash:
        terminalreporter.write_line(f"What was seen is saved in {config.stash[SAVED]}. Read it before you commit it.")


@pytest.fixture(scope="session")
def python():
    return Path(os.environ["GPU_TEST_PYTHON"])


@pytest.fixture(scope="session")
def frameworks(python):
    return environments.describe(python)["frameworks"]


@pytest.fixture(scope="session")
def require(frameworks):
    """Skip a test if a framework is not installed."""

    def skip_without(name):
        if name not in frameworks:
            pytest.skip(f"{name} is not installed")

    return skip_without


@pytest.fixture(scope="session")
def prefix(python, tmp_path_factory):
    return environments.as_environment(python, tmp_path_factory.getbasetemp() / "system")


@pytest.fixture(scope="session")
def card():
    """nvidia-smi's own description of the first GPU."""
    text = subprocess.check_output(["nvidia-smi", *captures.FORMATS[captures.REFERENCE]], text=True)
    return captures.reference_rows(text)[0]


@pytest.fixture(scope="session")
def saved(request, card, python, prefix, tmp_path_factory):
    name = re.sub(r"[^a-z0-9.]+", "-", f"{card['name']} {card['driver_version']}".lower())
    folder = Path(os.environ["GPU_TEST_FIXTURES"], name)
    shutil.rmtree(folder, ignore_errors=True)
    request.config.stash[SAVED] = folder
    private = {
        "tmp": tmp_path_factory.getbasetemp().parent,
        "env": prefix,
        "checkout": request.config.rootpath,
        "home": Path.home(),
    }
    return captures.Captures(folder, private)


@pytest.fixture(scope="session")
def hpcenv(saved, tmp_path_factory):
    """Run a command in a store of its own. Save what it printed as output/`name`, and return its JSON."""
    folder = tmp_path_factory.mktemp("user")
    own = {"HPCENV_HOME": folder / "store", "HPCENV_CACHE": folder / "cache", "XDG_CONFIG_HOME": folder / "config"}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HPCENV_")}

    def run(name, *arguments, **variables):
        command = [sys.executable, "-m", "hpcenv", *map(str, arguments), "--json"]
        env = inherited | own | variables
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
        saved.save(f"output/{name}.json", done.stdout)
        saved.save(f"output/{name}.log", done.stderr)
        assert "Traceback" not in done.stderr
        answer = json.loads(done.stdout)
        assert "error" not in answer or not answer["error"], answer["error"]
        if answer.get("folder"):
            saved.save_folder(f"output/{name}", Path(answer["folder"]))
        return answer

    return run


@pytest.fixture(scope="session")
def adopted(hpcenv, prefix):
    """The name of the environment with the frameworks."""
    return hpcenv("adopt", "adopt", "frameworks", "--prefix", prefix)["name"]
