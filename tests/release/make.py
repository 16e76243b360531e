"""Record what this version promises: python -m tests.release.make

Run it only on the code of a release. It writes interface.json, errand.json and site/templates/ in this folder.
"""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

import hpcenv
from tests.release.interface import describe
from tests.release.mirror import profile

HERE = Path(__file__).parent


def write_interface() -> None:
    lines = [f"{json.dumps(key)}: {json.dumps(facts)}" for key, facts in describe().items()]
    (HERE / "interface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_errand(root: Path) -> None:
    """Ask for an install job, with an sbatch that keeps the job's errand.json and submits nothing."""
    (root / "sbatch").write_text(f"#!/bin/sh\ncp {root}/home/jobs/*/errand.json {root}\nexit 1\n")
    (root / "sbatch").chmod(0o755)
    (root / "site.yaml").write_text(profile("file:///@MIRROR@"))
    (root / "tool.yaml").write_text("conda: [greeter]\nvariables: {MOOD: good}\n")
    os.environ.update(HPCENV_HOME=f"{root}/home", HPCENV_CACHE=f"{root}/cache", PATH=f"{root}:/usr/bin:/bin")
    target = hpcenv.imagined_target(architecture="x86_64")
    with contextlib.chdir(root), contextlib.suppress(hpcenv.HpcenvError):
        hpcenv.create("tool.yaml", as_job=True, target=target, site="site.yaml")
    (HERE / "errand.json").write_text((root / "errand.json").read_text().replace("file:///@MIRROR@", "@MIRROR@"))


def main() -> None:
    write_interface()
    shutil.copytree(HERE.parents[1] / "templates", HERE / "site/templates", dirs_exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_errand(Path(scratch))


if __name__ == "__main__":
    main()
