"""The packages that are installed in a prefix, and the files that each one lists."""

import base64
import csv
import functools
import hashlib
import json
import os
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from hpcenv.errors import InputError
from hpcenv.files import digest
from hpcenv.spec.packages import Manager


@dataclass
class InstalledPackage:
    """One installed package. Its list of files is read only when it is needed."""

    prefix: Path
    manager: Manager
    name: str
    version: str
    record: Path

    @functools.cached_property
    def key(self) -> str:
        """A name for this package's entry in the cache. It is the same in any prefix."""
        if self.manager == "conda":
            return self.record.stem
        # Scripts name their prefix, and the installer adds files of its own.
        lines = re.sub(rb"(?m)^(\.\./|[^/]*\.dist-info/).*\n", b"", self.record.read_bytes())
        return f"{self.name}-{self.version}-pypi_{hashlib.sha256(lines).hexdigest()[:12]}"

    @functools.cached_property
    def files(self) -> dict[str, tuple[int | None, str | None]]:
        """The size and SHA-256 sum of each plain file but bytecode, by its path in the prefix."""
        if self.manager == "conda":
            files = {}
            for entry in json.loads(self.record.read_bytes())["paths_data"]["paths"]:
                sha256 = entry.get("sha256_in_prefix") or entry.get("sha256")
                if entry["path_type"] not in ("softlink", "directory") and not entry["_path"].endswith(".pyc"):
                    files[entry["_path"]] = (entry.get("size_in_bytes"), sha256)
            return files
        site = os.path.relpath(self.record.parents[1], self.prefix.resolve())
        with self.record.open(newline="", encoding="utf-8", errors="surrogateescape") as stream:
            rows = [row for row in csv.reader(stream) if len(row) == 3 and not row[0].endswith((".pyc", "/"))]
        return {
            os.path.normpath(f"{site}/{path}"): (int(size) if size.isdigit() else None, _hex(hashed))
            for path, hashed, size in rows
        }


def _hex(hashed: str) -> str | None:
    match = re.fullmatch(r"sha256=([\w-]{43})=?", hashed)
    return base64.urlsafe_b64decode(f"{match[1]}=").hex() if match else None


def site_packages(prefix: Path) -> list[Path]:
    # conda links python3.1 to python3.10 and later.
    return sorted({folder.resolve() for folder in prefix.glob("lib/python*/site-packages")})


def python_distributions(prefix: Path) -> dict[str, metadata.Distribution]:
    distributions = metadata.distributions(path=[str(folder) for folder in site_packages(prefix)])
    return {canonicalize_name(dist.name): dist for dist in distributions if "Name" in dist.metadata}


def installed_packages(prefix: Path) -> list[InstalledPackage]:
    packages = []
    for path in sorted(prefix.glob("conda-meta/*-*-*.json")):
        name, version, _ = path.stem.rsplit("-", 2)
        packages.append(InstalledPackage(prefix, "conda", name, version, path))
    for site in site_packages(prefix):
        for record in sorted(site.glob("*-*.dist-info/RECORD")):
            installer = record.with_name("INSTALLER")
            if installer.is_file() and installer.read_text().strip() == "uv":
                name, version = record.parent.stem.split("-", 1)
                packages.append(InstalledPackage(prefix, "pip", canonicalize_name(name), version, record))
    return packages


def has_listed_hash(prefix: Path, path: str, packages: list[InstalledPackage]) -> bool:
    """Whether a file has the contents that some package gives it. Packages that share a path often differ."""
    sums = {package.files[path][1] for package in packages if path in package.files}
    return bool(sums - {None}) and (prefix / path).is_file() and digest(prefix / path) in sums


def check_no_overwrites(prefix: Path, packages: list[InstalledPackage]) -> None:
    """Fail if a wheel changed a file of a conda package that goes by another name."""
    wheel_of: dict[str, str] = {}
    for package in packages:
        if package.manager == "pip":
            wheel_of |= dict.fromkeys(package.files, package.name)
    for package in [package for package in packages if package.manager == "conda"]:
        for path in sorted(package.files.keys() & wheel_of.keys()):
            wheel = wheel_of[path]
            if wheel != canonicalize_name(package.name) and not has_listed_hash(prefix, path, [package]):
                fix = f"take it from one place only: remove {wheel} from pip:, or {package.name} from conda"
                raise InputError(f"PyPI's {wheel} would overwrite {path}, a file of conda's {package.name}", fix=fix)
