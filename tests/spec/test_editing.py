"""Changing one package in a project's file, and nothing else in it."""

import tomllib
from pathlib import Path

import pytest

from hpcenv.errors import InputError
from hpcenv.spec.projects import lock_paths
from hpcenv.spec.projects.editing import Edit, edited

ADD, CONDA = Edit("new", "new>=1"), Edit("new", "new", "conda")
REPLACE, REMOVE = Edit("old-one", "old-one==2"), Edit("old-one", None)
PYPROJECT = '[project]\ndependencies = [\n    "Old_One<2",  # why\n    "b",\n]\n'
POETRY = '[tool.poetry.dependencies]\nb = "^1" # c\n'
YAML = "dependencies:\n- a  # first\n- pip\n- pip:\n  - old_one==1  # why\n# end\n"


@pytest.mark.parametrize(
    ("name", "text", "edit", "expected"),
    [
        ("r.txt", "# top\nb", ADD, "# top\nb\nnew>=1\n"),
        ("r.txt", "Old_One==1  # why\nold-one-more\n", REPLACE, "old-one==2  # why\nold-one-more\n"),
        ("r.txt", "old-one==1 \\\n  --hash=sha256:a\n# old-one\nb\n", REMOVE, "# old-one\nb\n"),
        ("pyproject.toml", PYPROJECT, ADD, PYPROJECT.replace('"b",\n', '"b",\n    "new>=1",\n')),
        ("pyproject.toml", PYPROJECT, REPLACE, PYPROJECT.replace("Old_One<2", "old-one==2")),
        ("pyproject.toml", PYPROJECT, REMOVE, '[project]\ndependencies = [\n    "b",\n]\n'),
        ("pyproject.toml", POETRY, ADD, POETRY + 'new = ">=1"\n'),
        ("pixi.toml", '[dependencies]\nb = "*"\n', CONDA, '[dependencies]\nb = "*"\nnew = "*"\n'),
        ("e.yml", YAML, ADD, YAML.replace("# end", "  - new>=1\n# end")),
        ("e.yml", YAML, CONDA, YAML.replace("- pip:", "- new\n- pip:")),
        ("e.yml", YAML, REPLACE, YAML.replace("old_one==1", "old-one==2")),
        ("e.yml", YAML, REMOVE, "dependencies:\n- a  # first\n- pip\n# end\n"),
        ("e.yml", "dependencies:\n  - a", ADD, "dependencies:\n  - a\n  - pip\n  - pip:\n      - new>=1\n"),
        ("e.yml", "dependencies: [a, old-one]\n", REMOVE, "dependencies: [a]\n"),
        ("e.yml", "dependencies: [a]\n", Edit("b", "b>1,<2"), "dependencies: [a, pip, {pip: ['b>1,<2']}]\n"),
        ("r.txt", "old-one[x]==1; os_name == 'posix'\nold-one==0; os_name == 'nt'\n", REPLACE,
         "old-one[x]==2 ; os_name == 'posix'\nold-one==0; os_name == 'nt'\n"),
        ("r.txt", "old-one==0; python_version < '3.9'\nold-one==1\n", Edit("old-one", "old-one==2", python="3.12"),
         "old-one==0; python_version < '3.9'\nold-one==2\n"),
        ("pyproject.toml", '[project]\ndependencies = []\n[dependency-groups]\ndev = ["a"]\n',
         Edit("a", "a", is_new=True),
         '[project]\ndependencies = ["a"]\n[dependency-groups]\ndev = ["a"]\n'),
        ("recipe.yaml", "conda: [a]\n", ADD, "conda: [a]\npip:\n  - new>=1\n"),
    ],
)  # fmt: skip
def test_one_package_changes(name, text, edit, expected):
    assert edited(Path(name), text, edit) == expected


@pytest.mark.parametrize(("name", "edit"), [("setup.py", ADD), ("r.txt", CONDA), ("pyproject.toml", Edit("", "./a"))])
def test_what_cannot_be_written_is_refused(name, edit):
    with pytest.raises(InputError):
        edited(Path(name), "[project]\n", edit)


def test_a_locks_paths_follow_it_to_another_checkout():
    urls = ["file:///a%20b/p[x]", "file:///a%20b/p/sub", "file:///a%20b/lib"]
    text = lock_paths.relative(" ".join([*urls, "file:///a%20b/p2"]), Path("/a b/p"), urls)
    assert text == "file:.[x] file:./sub file:../lib file:///a%20b/p2"
    assert lock_paths.absolute(text, Path("/c/q")) == "file:///c/q[x] file:///c/q/sub file:///c/lib file:///a%20b/p2"


@pytest.mark.parametrize(
    ("line", "place"),
    [
        ("-e ./lib[fast]  # ours", "lib"),
        ("../lib/", "../lib"),
        ("--editable=file:///data/lib", "/data/lib"),
        ("git+https://me@code.example.edu/lib.git@main#egg=lib", "https://code.example.edu/lib.git"),
    ],
)
def test_a_line_with_no_name_is_removed_by_its_place(line, place):
    assert edited(Path("r.txt"), f"-e ./other\n{line}\nb\n", Edit("lib", None, place=place)) == "-e ./other\nb\n"


def test_pixis_table_for_linux_is_edited():
    text = '[target.linux-64.pypi-dependencies]\nold-one = "==1"\n[target.osx-64.pypi-dependencies]\nold-one = "==1"\n'
    assert edited(Path("pixi.toml"), text, REPLACE) == text.replace("==1", "==2", 1)


def test_poetrys_optional_package_keeps_its_version_and_leaves_its_extra_when_removed():
    text = '[tool.poetry.dependencies]\nb = {version = "^3", optional = true}\n[tool.poetry.extras]\nall = ["b", "c"]\n'
    added = tomllib.loads(edited(Path("pyproject.toml"), text, Edit("b", "b", is_new=True)))
    assert added["tool"]["poetry"]["dependencies"] == {"b": {"version": "^3"}}
    removed = tomllib.loads(edited(Path("pyproject.toml"), text, Edit("b", None)))
    assert removed["tool"]["poetry"] == {"dependencies": {}, "extras": {"all": ["c"]}}
