"""Projects' own files, really built: from PyPI, from indexes on loopback, from git and from folders."""

import hashlib
import shutil
from pathlib import Path

import pytest

from tests.channel import write_wheel
from tests.cluster.user import versions
from tests.lab import tools
from tests.serving import serving
from tests.spec.test_projects import SAMPLES

COMMIT = "git init -q . && git add . && git -c user.name=a -c user.email=a@b commit -qm"


def package(user, name, text):
    user.write(
        f"src/{name}/setup.py",
        f"from setuptools import setup\nsetup(name='{name}', version='1', py_modules=['{name}'])",
    )
    return user.write(f"src/{name}/{name}.py", text).parent


def test_git_folders_editables_and_extra_indexes(newcomer, tmp_path):
    write_wheel(tmp_path / "index", "private", {"private.py": "WORD = 'private'"})
    for name in ("live", "fixed", "remote"):
        package(newcomer, name, f"WORD = '{name}'")
    newcomer.shell("sh", "-c", f"cd src/remote && {COMMIT} one")
    words = "import private, live, fixed, remote; print(private.WORD, live.WORD, fixed.WORD, remote.WORD)"
    with serving(tmp_path / "index") as url:
        newcomer.write("r.txt", f"--extra-index-url {url}\nprivate\n./src/fixed\n")
        lines = f"{{pip: [-r r.txt, -e ./src/live]}}, {{pip: ['git+file://{tmp_path}/src/remote']}}"
        made = newcomer.json("create", newcomer.write("mine.yml", f"dependencies: [python=3.7, {lines}]\n"))
        assert newcomer.python("mine", words) == "private live fixed remote"
        assert not (tmp_path / "src/fixed/build").exists()
        assert newcomer.json("create", "mine.yml")["build"] == made["build"]

        for name in ("live", "fixed", "remote"):
            newcomer.write(f"src/{name}/{name}.py", "WORD = 'changed'")
        newcomer.shell("sh", "-c", f"cd src/remote && {COMMIT} two")
        newcomer.hpcenv("create", made["lock"], "--name", "locked")
        assert newcomer.python("locked", words) == "private changed fixed remote"
        changes = newcomer.json("create", "mine.yml")["changes"]
        assert [one["name"] for one in changes] == ["fixed"]
        changes = newcomer.json("create", "mine.yml", "--solve")["changes"]
        assert [one["name"] for one in changes] == ["remote"]
        assert "leaving out live" in newcomer.hpcenv("export", "locked", "-o", "locked.tar").stderr
    for name in ("fixed", "remote"):
        shutil.rmtree(tmp_path / "src" / name)
    far = newcomer.having(HPCENV_HOME=tmp_path / "far", HPCENV_CACHE=tmp_path / "far/cache")
    far.hpcenv("import", "locked.tar")
    assert far.python("locked", words.replace("live.WORD, ", "").replace("live, ", "")) == "private fixed remote"


def test_uv_lock_and_hashes_hold_every_version(newcomer, tmp_path):
    index = tmp_path / "index"
    write_wheel(index, "top", {"top.py": ""}, requires=["below"])
    old = write_wheel(index, "below", {"below.py": ""})
    with serving(index) as url:
        text = '[project]\nname = "study"\nversion = "1"\nrequires-python = ">=3.7"\ndependencies = ["top"]\n'
        newcomer.write("pyproject.toml", f'{text}[[tool.uv.index]]\nurl = "{url}"\ndefault = true\n')
        newcomer.shell(newcomer.program("uv"), "lock", "--no-cache", "--python=/usr/bin/python3")
        write_wheel(index, "below", {"below.py": ""}, version="2.0")
        user = newcomer.having(PIP_INDEX_URL=url)
        assert versions(user.json("create", "uv.lock", "--python", "3.7"))["below"] == "1.0"
        assert versions(user.json("create", "pyproject.toml", "--python", "3.7", "--solve"))["below"] == "2.0"
        write_wheel(index, "six", {"six.py": ""}, version="99.0")
        text = text.replace('["top"]', '["below", "six"]') + '[tool.uv.sources]\nbelow = {index = "own"}\n'
        newcomer.write("pyproject.toml", f'{text}[[tool.uv.index]]\nname = "own"\nurl = "{url}"\nexplicit = true\n')
        found = versions(newcomer.json("create", "pyproject.toml", "--python", "3.7"))
        assert (found["below"], found["six"][:2]) == ("2.0", "1.")
        sha256 = hashlib.sha256(old.read_bytes()).hexdigest()
        user.write("r.txt", f"\nbelow==2.0 --hash=sha256:{sha256}\n")
        assert "r.txt:2: no file of below 2.0" in user.error("create", "r.txt", "--python", "3.7")["message"]


def test_as_of_takes_pypi_as_it_stood(newcomer):
    made = newcomer.json("create", newcomer.write("old.txt", "markdown\nwerkzeug\n"), "--as-of", "2019-11-04")
    found = versions(made)
    assert (found["python"][:3], found["markdown"], found["werkzeug"]) == ("3.7", "3.1.1", "0.16.0")
    (change,) = newcomer.json("add", "old", "absl-py", "six")["changes"][:1]
    assert (change["name"], change["after"]) == ("absl-py", "0.8.1")


def test_where_conda_is_banned_a_venv_stands_on_a_module(commoner):
    user = commoner("nobody")
    user.write("modules/python/3.11.lua", 'prepend_path("PATH", "/usr/bin")\nsetenv("FROM_MODULE", "yes")\n')
    write_wheel(user.folder / "house", "tuned", {"tuned.py": ""}, version="1.0+site")
    profile = f"""
        conda: false
        venv: {{wheelhouse: ['{user.folder}/house/tuned'], index: false}}
        modules: {{init: {tools.LMOD_INIT}, paths: ['{user.folder}/modules']}}
        mirrors: {{conda: 'file:///nowhere'}}
    """
    user = user.having(HPCENV_SITE=user.write("site.yaml", profile))
    made = user.json("create", user.write("a.yml", "dependencies: [python=3.11, pip, tuned=1.0]\n"))
    assert (versions(made), made["modules"]) == ({"tuned": "1.0+site"}, ["python/3.11"])
    assert user.python("a", "import os, sys, tuned; print(os.environ['FROM_MODULE'], sys.base_prefix)") == "yes /usr"
    assert "six" in user.error("add", "a", "six")["message"]
    user.write("b.yml", "dependencies: [python=3.9]\n")
    assert "is 3.11" in user.error("create", "b.yml", "--module", "python/3.11")["message"]
    site = next(Path(made["path"]).glob("lib/*/site-packages"))
    user.shell("touch", site / "intruder.py", status=1)
    user.hpcenv("remove", "a")
    assert not site.exists()


@pytest.mark.slow
@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the samples of real environment files are not here")
@pytest.mark.parametrize(
    ("file", "module", "version"),
    [
        ("xor-macos-prefix.yml", "tensorflow", "1.14.0"),
        ("deepstorm3d-windows-crlf.yml", "torch", "2.2.1"),
        ("alphafold-requirements.txt", "jax", "0.4.26"),
    ],
)
def test_a_real_projects_file_builds_and_imports(newcomer, file, module, version):
    newcomer.hpcenv("create", newcomer.copy(SAMPLES / file), "--name", "real")
    assert newcomer.python("real", f"import {module}; print({module}.__version__)").startswith(version)
