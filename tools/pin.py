"""Solve shipped environments again and rewrite their pins: python tools/pin.py envs/NAME..."""

import json
import sys
import tempfile
from pathlib import Path

from hpcenv import folders
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix.populate import populate
from hpcenv.spec.packages import SolveTarget
from hpcenv.spec.recipe import load_recipe, with_packages

# CentOS 7's, the oldest that clusters still run.
GLIBC = "2.17"


def pin(folder: Path) -> None:
    aim = SolveTarget(platform="linux-64", glibc=GLIBC)
    recipe = with_packages(load_recipe(folder / "environment.yml")).planned_for(aim).replace(pins=None)
    context = InstallContext(cache=folders.cache(None), tmp=Path(tempfile.gettempdir()))
    with context.scratch() as prefix:
        solution = populate(prefix, recipe, context)
    head = solution.model_dump_json(
        include={"format": True, "platform": True, "request": {"channels", "conda", "pip"}}
    ).removesuffix("}")
    # One package to a line, so that a change of pins is a readable diff.
    rows = [json.dumps(one.model_dump(exclude={"url", "wheel"}, exclude_defaults=True)) for one in solution.packages]
    (folder / "pins.json").write_text(head + ',"packages":[\n' + ",\n".join(rows) + "\n]}\n")
    print(f"{folder}: {len(solution.of('conda'))} conda and {len(solution.of('pip'))} PyPI packages")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        pin(Path(argument))
