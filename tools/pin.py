"""Solve shipped environments afresh and rewrite their pins: python tools/pin.py envs/NAME..."""

import json
import sys
import tempfile
from pathlib import Path

from hpcenv import folders
from hpcenv.provision.prefix import populate
from hpcenv.provision.workshop import Workshop
from hpcenv.spec.document import Document
from hpcenv.spec.environment_file import read_environment
from hpcenv.spec.packages import Aim

# CentOS 7's, the oldest that clusters still run.
GLIBC = "2.17"


def pin(folder: Path) -> None:
    _, request = read_environment(Document.read(folder / "environment.yml"))
    workshop = Workshop(cache=folders.cache(None), tmp=Path(tempfile.gettempdir()))
    with workshop.scratch() as prefix:
        solution = populate(prefix, request, None, Aim(platform="linux-64", glibc=GLIBC), workshop)
    head = solution.model_dump_json(exclude={"packages"}).removesuffix("}")
    # One package to a line, so that a change of pins is a readable diff.
    rows = [json.dumps(one.model_dump(exclude={"url"}, exclude_defaults=True)) for one in solution.packages]
    (folder / "pins.json").write_text(head + ',"packages":[\n' + ",\n".join(rows) + "\n]}\n")
    print(f"{folder}: {len(solution.of('conda'))} conda and {len(solution.of('pip'))} PyPI packages")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        pin(Path(argument))
