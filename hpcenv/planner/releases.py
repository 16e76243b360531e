"""Recipes for TensorFlow by version: tf2.15_gpu, tf1.15_cpu, tensorflow==2.4.1."""

import re
import tomllib
from pathlib import Path
from typing import Any

from hpcenv.errors import InputError
from hpcenv.spec.packages import Request
from hpcenv.spec.recipe import Recipe, load_recipe, recipe_files
from hpcenv.spec.versions import release

_BY_VERSION = re.compile(
    r"(?:tf|tensorflow(?:-(?P<before>cpu|gpu))?)(?:==?|[-_@])?(?P<version>\d\.\d+(?:\.\d+)?)(?:[-_](?P<after>cpu|gpu))?"
)


def _rows() -> list[dict[str, Any]]:
    return list(tomllib.loads(Path(__file__).with_name("releases.toml").read_text())["release"])


def row_of(version: str) -> dict[str, Any] | None:
    return next((row for row in _rows() if release(version) in row["versions"]), None)


def find_recipe(source: str | Path) -> Recipe:
    """A recipe by its name or path or, failing those, a release of TensorFlow. It is for the GPU unless it says cpu."""
    asked = _BY_VERSION.fullmatch(str(source))
    if asked is None or str(source) in recipe_files() or Path(source).is_file():
        return load_recipe(source)
    version, device = asked["version"], asked["before"] or asked["after"] or "gpu"
    rows, row = _rows(), row_of(version)
    if row is None:
        raise InputError(
            f"hpcenv has no recipe for TensorFlow {version}",
            fix=f"ask for one from {rows[0]['versions'][0]} to {rows[-1]['versions'][-1]}, or write a recipe",
        )
    gpu = device == "gpu"
    wheel = row.get(device, "tensorflow" if gpu else "tensorflow-cpu")
    exact = f"{version}.*" if version == release(version) else version
    request = Request(
        conda=(f"python={row['python']}", "pip", *(row.get("cuda", ()) if gpu else ())),
        pip=(f"{wheel}=={exact}", *row.get("pins", ()), *(row.get("gpu_extras", ()) if gpu else ())),
    )
    return Recipe(name=f"tf{version}_{device}", request=request)
