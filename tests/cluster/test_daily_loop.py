"""A Python project from day to day: clones, pip, uv's lock, and tools that want the path of an interpreter."""

import re

import pytest

from tests.channel import write_wheel

PYPROJECT = """[project]
name = "lite"
version = "0.1"
requires-python = "==3.12.*"
dependencies = ["submitit", "hydra-core", "hydra-submitit-launcher"]  # our tools
[build-system]
requires = ["flit-core"]
build-backend = "flit_core.buildapi"
"""
WHERE = "import os, sys; print(os.environ['HPCENV_ACTIVE'], os.environ.get('SLURM_JOB_ID', '-').isdigit())"
SUBMITIT = """import os, sys, submitit
executor = submitit.SlurmExecutor("logs", python=sys.argv[1])
executor.update_parameters(time=5, setup=["unset HPCENV_ACTIVE"])
print(executor.submit(lambda: (os.environ["HPCENV_ACTIVE"], "SLURM_JOB_ID" in os.environ)).result())
"""
HYDRA = """import os, hydra
@hydra.main(version_base=None)
def main(config):
    with open(f"{os.environ['HOME']}/seen{config.n}", "w") as file:
        print(os.environ["HPCENV_ACTIVE"], "SLURM_JOB_ID" in os.environ, file=file)
main()
"""


@pytest.fixture(scope="module")
def author(resident):
    resident.write("lite/pyproject.toml", PYPROJECT.replace('version = "0.1"', 'version = "0.1"\ndescription = "a"'))
    resident.write("lite/lite.py", "")
    user = type(resident)(resident.env, resident.folder / "lite")
    user.json("create", ".")
    return user


def test_a_clone_imports_its_own_code_with_the_same_versions(author, user):
    author.hpcenv("lock", ".")
    assert str(author.folder) not in (author.folder / "conda-lock.yml").read_text()
    for name in ("pyproject.toml", "lite.py", "conda-lock.yml"):
        user.copy(author.folder / name)
    clone = user.json("create", ".", "--locked")
    assert clone["packages"] == author.json("info", ".")["packages"]
    assert user.python(".", "import lite; print(lite.__file__)") == f"{user.folder}/lite.py"
    assert author.python("lite", "import lite; print(lite.__file__)") == f"{author.folder}/lite.py"
    user.json("remove", ".")


def test_pip_is_the_environments_own_and_says_what_to_type(author, plain):
    for name, path in (("lite", author.json("info", ".")["path"]), ("plain", plain["path"])):
        assert path in author.hpcenv("run", name, "--", "pip", "--version").stdout
        assert author.python(name, "import setuptools; print('yes')") == "yes"
        for pip in (["pip"], ["python", "-m", "pip"]):
            refusal = author.hpcenv("run", name, "--", *pip, "install", "six<2", status=1).stderr
            assert f"hpcenv add {name} 'six<2'" in refusal


def test_the_interpreter_follows_the_name(author):
    python = author.json("info", ".")["python"]
    assert author.json("add", ".", "idna")["python"] == python
    assert author.shell(python, "-c", f"import idna; {WHERE}").stdout == "lite False\n"
    assert '"idna"]  # our tools' in (author.folder / "pyproject.toml").read_text()


def test_submitit_enters_the_environment_on_the_node(author):
    python = author.json("info", ".")["python"]
    assert author.shell(python, "-c", SUBMITIT, python).stdout == "('lite', True)\n"


def test_hydra_launches_jobs_in_the_environment(author, user):
    user.write("app.py", HYDRA)
    python = author.json("info", ".")["python"]
    user.having(HOME=user.folder).shell(python, "app.py", "-m", "hydra/launcher=submitit_slurm", "+n=1")
    assert (user.folder / "seen1").read_text() == "lite True\n"


def test_add_keeps_uvs_own_lock_up_to_date(user, plain):
    user.write(
        "pyproject.toml", '[project]\nname = "uvs"\nversion = "0"\nrequires-python = ">=3.11"\ndependencies = ["six"]\n'
    )
    user = user.having(UV_SYSTEM_CERTS=1)
    own_uv = user.program("hpcenv").with_name("uv")
    user.shell(own_uv, "lock", "--no-cache", "--python", "/usr/bin/python3")
    user.json("create", ".")
    made = user.json("add", ".", "idna")
    user.shell(own_uv, "lock", "--check", "--no-cache", "--python", "/usr/bin/python3")
    assert not (user.folder / "conda-lock.yml").exists()
    assert user.json("create", ".", "--locked")["build"] == made["build"]
    user.json("remove", ".")


def test_the_interpreter_warns_while_the_projects_file_differs(author):
    python, file = author.json("info", ".")["python"], author.folder / "pyproject.toml"
    text = file.read_text()
    author.write("pyproject.toml", text.replace('"submitit"', '"submitit<1.5"'))
    assert f"{file} has changed since lite was made" in author.shell(python, "-c", "pass").stderr
    author.write("pyproject.toml", text)
    assert author.shell(python, "-c", "pass").stderr == ""


def managers(environment):
    return {package["name"]: package["manager"] for package in environment["packages"]}


def test_no_extra_is_remembered_although_the_lock_has_one(user, plain):
    project = '[project]\nname = "ex"\nversion = "0"\ndependencies = ["six"]\noptional-dependencies.more = ["idna"]\n'
    user.write("pyproject.toml", project)
    assert "idna" in managers(user.json("create", ".", "--extra", "more"))
    user.hpcenv("lock", ".")
    assert "idna" not in managers(user.json("create", ".", "--extra", "none"))
    assert "idna" not in managers(user.json("create", "."))
    user.json("remove", ".")


def test_add_with_pip_moves_a_package_from_conda(user, plain):
    user.write("environment.yml", "name: moved\ndependencies:\n  - python=3.12\n  - six\n")
    user.json("create", ".")
    assert managers(user.json("add", ".", "--pip", "six"))["six"] == "pip"
    assert (user.folder / "environment.yml").read_text().count("six") == 1
    user.json("remove", ".")


def test_an_editable_folders_new_dependency_is_installed_under_a_lock(user, plain):
    lib = PYPROJECT.replace('"submitit", "hydra-core", "hydra-submitit-launcher"', "{}")
    lib = lib.replace('version = "0.1"', 'version = "0.1"\ndescription = "a"')
    user.write("requirements.txt", "-e ./lib\n")
    user.write("lib/lite.py", "")
    user.write("lib/pyproject.toml", lib.format(""))
    user.json("create", ".", "--name", "with-lib")
    user.hpcenv("lock", ".")
    user.write("lib/pyproject.toml", lib.format('"six"'))
    assert user.python(".", "import six; print('yes')") == "yes"
    user.json("remove", ".")


SETUP = """from setuptools import setup
setup(name="lb", version="1", py_modules=["lb"], install_requires=open("requirements.txt").read().split())
"""
SIX = "import six; print(six.__version__)"


@pytest.mark.parametrize("folder", ["lib", "."])
def test_a_list_that_setup_py_reads_is_followed(user, plain, folder):
    user.write("requirements.txt", "-e ./lib\n")
    user.write(f"{folder}/setup.py", SETUP)
    user.write(f"{folder}/lb.py", "")
    user.write(f"{folder}/requirements.txt", "six==1.15.0\n")
    user.json("create", "setup.py" if folder == "." else ".", "--name", "listed")
    user.hpcenv("lock", ".")
    for version in ("1.16.0", "1.14.0"):
        user.write(f"{folder}/requirements.txt", f"six=={version}\n")
        assert user.python(".", SIX) == version
    if folder == "lib":
        assert "stale" in user.hpcenv("create", ".", "--locked", status=2).stderr
        user.json("add", ".", "idna")
        assert "lb" not in managers(user.json("uninstall", ".", "lb"))
        assert (user.folder / "requirements.txt").read_text() == "idna\n"
    user.json("remove", ".")


def test_a_commit_stays_until_it_is_upgraded_or_another_is_asked_for(user, plain):
    def commit(number):
        user.write("lb/lb.py", f"X = {number}\n")
        script = "cd lb; git init -qb main; git add .; git -c user.name=a -c user.email=a@example.edu commit -qm a"
        user.shell("bash", "-ec", f"{script}; git tag v{number}")

    user.write("lb/setup.py", SETUP.replace('open("requirements.txt").read().split()', "[]"))
    commit(1)
    user.write("requirements.txt", f"lb @ git+file://{user.folder}/lb@main\n")
    user.json("create", ".", "--name", "from-git")
    commit(2)
    user.json("add", ".", "six")
    script = "import importlib.metadata as m; print(m.distribution('lb').read_text('../lb.py').strip())"
    assert user.python(".", script) == "X = 1"
    user.json("upgrade", ".", "lb")
    assert user.python(".", script) == "X = 2"
    user.write("requirements.txt", f"lb @ git+file://{user.folder}/lb@v1\n")
    assert user.python(".", script) == "X = 1"
    user.json("remove", ".")


def test_a_wheel_that_is_built_again_is_installed_again(user, plain):
    def build(number):
        wheel = write_wheel(user.folder / "wheels", "own", {"own.py": f"X = {number}"})
        user.write("requirements.txt", f"./{wheel.relative_to(user.folder)}\n")

    build(1)
    user.json("create", ".", "--name", "own-wheel")
    user.hpcenv("lock", ".")
    build(2)
    assert user.python(".", "import own; print(own.X)") == "2"
    user.json("remove", ".")


def test_an_extra_is_added_to_the_files_version(user, plain):
    user.write("requirements.txt", "idna>=2,<3.5\n")
    user.json("create", ".", "--name", "ranged")
    user.json("add", ".", "idna[all]")
    assert re.fullmatch(r"idna\[all\](>=2,<3.5|<3.5,>=2)\n", (user.folder / "requirements.txt").read_text())
    user.json("remove", ".")
