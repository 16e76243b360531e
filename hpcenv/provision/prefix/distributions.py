"""The Python distributions in a prefix, and how to tell a resolver that they are there."""

import zipfile
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version


def site_packages(prefix: Path) -> list[Path]:
    # conda links python3.1 to python3.10 and later.
    return sorted({folder.resolve() for folder in prefix.glob("lib/python*/site-packages")})


def installed(prefix: Path) -> dict[str, metadata.Distribution]:
    found = metadata.distributions(path=[str(folder) for folder in site_packages(prefix)])
    return {canonicalize_name(one.name): one for one in found if "Name" in one.metadata}


def write_stub(name: str, present: metadata.Distribution | str, folder: Path) -> Path | None:
    """An empty wheel that says "this distribution, or version, is here, and needs nothing but its extras"."""
    try:
        version = Version(present if isinstance(present, str) else present.version)
    except InvalidVersion:
        return None
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    if not isinstance(present, str):
        lines += [f"Provides-Extra: {extra}" for extra in present.metadata.get_all("Provides-Extra") or []]
        lines += [f"Requires-Dist: {line}" for line in present.requires or [] if "extra" in line.partition(";")[2]]
    stem = f"{name.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path
