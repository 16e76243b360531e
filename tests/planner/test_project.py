import pytest

import hpcenv
from hpcenv import InputError
from hpcenv.spec.site import Site

pytestmark = pytest.mark.usefixtures("home")


def test_a_venv_takes_the_first_python_that_the_file_names(tmp_path):
    file = tmp_path / "environment.yml"
    file.write_text("dependencies: [python=3.10, six, python]")
    assert hpcenv.plan(file, site=Site(conda=False)).modules == ("python/3.10",)


def test_a_recipe_may_have_a_name_like_that_of_an_image(tmp_path, monkeypatch):
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes/tool:2.yaml").write_text("name: tool\npip: [six]")
    monkeypatch.setenv("HPCENV_PATH", str(tmp_path))
    with pytest.raises(InputError, match="lists packages, not an image"):
        hpcenv.pull_container("tool:2")
