"""The files that each installed package says it has."""

import base64
import csv
import functools
import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from hpcenv.errors import InputError
from hpcenv.files import digest
from hpcenv.provision.prefix.distributions import site_packages
from hpcenv.spec.packages import Manager


@dataclass
class InstalledPackage:
    """One installed package. Reading its list of files is put off, since most installs need it only late."""

    prefix: Path
    manager: Manager
    name: str
    version: str
    record: Path

    @functools.cached_property
    def key(self) -> str:
        """The same for this package in any prefix."""
        if self.manager == "conda":
            return self.record.stem
        # Scripts name their prefix, and the installer adds files of its own.
        lines = re.sub(rb"(?m)^(\.\./|[^/]*\.dist-info/).*\n", b"", self.record.read_bytes())
        return f"{self.name}-{self.version}-pypi_{hashlib.sha256(lines).hexdigest()[:12]}"

    @functools.cached_property
    def files(self) -> dict[str, tuple[int | None, str | None]]:
        """The size and SHA-256 sum of each plain file but bytecode, by its path in the prefix."""
        if self.manager == "conda":
            return {
                one["_path"]: (one.get("size_in_bytes"), one.get("sha256_in_prefix") or one.get("sha256"))
                for one in json.loads(self.record.read_bytes())["paths_data"]["paths"]
                if one["path_type"] not in ("softlink", "directory") and not one["_path"].endswith(".pyc")
            }
        site = os.path.relpath(self.record.parents[1], self.prefix.resolve())
        with self.record.open(newline="", encoding="utf-8", errors="surrogateescape") as stream:
            rows = [row for row in csv.reader(stream) if len(row) == 3 and not row[0].endswith((".pyc", "/"))]
        return {
            os.path.normpath(f"{site}/{path}"): (int(size) if size.isdigit() else None, _hex(hashed))
            for path, hashed, size in rows
        }


def _hex(hashed: str) -> str | None:
    found = re.fullmatch(r"sha256=([\w-]{43})=?", hashed)
    return base64.urlsafe_b64decode(f"{found[1]}=").hex() if found else None


def installed_packages(prefix: Path) -> list[InstalledPackage]:
    found = []
    for path in sorted(prefix.glob("conda-meta/*-*-*.json")):
        name, version, _ = path.stem.rsplit("-", 2)
        found.append(InstalledPackage(prefix, "conda", name, version, path))
    for folder in (one for site in site_packages(prefix) for one in sorted(site.glob("*-*.dist-info"))):
        installer = folder / "INSTALLER"
        if installer.is_file() and installer.read_text().strip() == "uv" and (folder / "RECORD").is_file():
            name, version = folder.stem.split("-", 1)
            found.append(InstalledPackage(prefix, "pip", canonicalize_name(name), version, folder / "RECORD"))
    return found


def is_as_claimed(prefix: Path, path: str, packages: list[InstalledPackage]) -> bool:
    """Whether a file has the contents that some package gives it. Packages that share a path seldom agree on it."""
    sums = {one.files[path][1] for one in packages if path in one.files}
    return bool(sums - {None}) and (prefix / path).is_file() and digest(prefix / path) in sums


def check_no_overwrites(prefix: Path, packages: list[InstalledPackage]) -> None:
    """Fail if a wheel changed a file of a conda package that goes by another name."""
    written = {path: one.name for one in packages if one.manager == "pip" for path in one.files}
    for package in (one for one in packages if one.manager == "conda"):
        for path in sorted(package.files.keys() & written.keys()):
            if written[path] != canonicalize_name(package.name) and not is_as_claimed(prefix, path, [package]):
                raise InputError(
                    f"PyPI's {written[path]} would overwrite {path}, a file of conda's {package.name}",
                    fix=f"take it from one place only: drop {written[path]} from pip:, or {package.name} from conda",
                )
