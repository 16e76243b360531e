"""The Python distributions in a prefix: which are conda's, and whether PyPI's have left them alone."""

import hashlib
import json
import os
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from hpcenv.errors import InputError


def site_packages(prefix: Path) -> list[Path]:
    # conda links python3.1 to python3.10 and later.
    return sorted({folder.resolve() for folder in prefix.glob("lib/python*/site-packages")})


def installed(prefix: Path) -> dict[str, metadata.Distribution]:
    found = metadata.distributions(path=[str(folder) for folder in site_packages(prefix)])
    return {canonicalize_name(one.name): one for one in found if "Name" in one.metadata}


def write_stub(name: str, distribution: metadata.Distribution, folder: Path) -> Path | None:
    """An empty wheel that tells a resolver "this version is here, and needs nothing but its extras"."""
    try:
        version = Version(distribution.version)
    except InvalidVersion:
        return None
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Provides-Extra: {extra}" for extra in distribution.metadata.get_all("Provides-Extra") or []]
    lines += [f"Requires-Dist: {line}" for line in distribution.requires or [] if "extra" in line.partition(";")[2]]
    stem = f"{name.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path


def refuse_overwrites(prefix: Path, names: set[str]) -> None:
    """Fail if one of these distributions changed a file of a conda package that goes by another name."""
    root = prefix.resolve()
    written = {
        os.path.relpath(str(file.locate()), root): name
        for name, distribution in installed(prefix).items()
        if name in names
        for file in distribution.files or []
    }
    for path in (prefix / "conda-meta").glob("*.json"):
        record = json.loads(path.read_bytes())
        for entry in record["paths_data"]["paths"]:
            file = entry["_path"]
            if file in written and hashlib.sha256((prefix / file).read_bytes()).hexdigest() != entry.get("sha256"):
                raise InputError(
                    f"PyPI's {written[file]} would overwrite {file}, a file of conda's {record['name']}",
                    fix=f"take it from one place only: drop {written[file]} from pip:, or {record['name']} from conda",
                )
