"""Builds that were never installed, for tests of what is done with one."""

from datetime import UTC, datetime
from pathlib import Path

from hpcenv.spec.build import Build, Image, Runtime
from hpcenv.spec.packages import Framework

TENSORFLOW = Framework(name="tensorflow", version="2.0.0")


def conda_build(path, **fields):
    path = Path(path)
    usual = {"id": "env-0123abcd", "name": "env", "kind": "conda", "recipe": "env", "inputs": ""}
    return Build(path=path, created=datetime.now(UTC), **usual | {"python": str(path / "bin/python")} | fields)


def container_build(path, program="/usr/bin/apptainer", **fields):
    image = Image(uri="docker://a/b", digest=None, sif_sha256="", runtime=Runtime(program=program, version="1"))
    return conda_build(path, **{"kind": "container", "image": image, "python": "python3"} | fields)
