import json
from pathlib import Path
from typing import get_args

import pytest

from hpcenv import folders
from hpcenv.spec.frameworks import FRAMEWORKS, FrameworkName
from hpcenv.spec.packages import Package, framework_among


def test_every_name_has_a_row():
    assert tuple(FRAMEWORKS) == get_args(FrameworkName)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_framework_has_all_its_parts(name):
    assert (folders.NODE_PROGRAMS / f"probe_{name}.py").is_file()
    assert (folders.NODE_PROGRAMS / "bench" / f"with_{name}.py").is_file()
    assert f'"{name}": _{name}' in (folders.NODE_PROGRAMS / "bench" / "pretrained_resnet.py").read_text()
    schema = json.loads((Path(__file__).parents[2] / "docs" / "schemas" / "recipe.json").read_text())
    assert name in schema["$defs"]["Framework"]["properties"]["name"]["enum"]


def test_tensorflow_that_depends_on_jax_is_tensorflow():
    packages = [Package(name=name, version="2.12", manager="pip") for name in ("jax", "tensorflow")]
    assert str(framework_among(packages)) == "TensorFlow 2.12"
