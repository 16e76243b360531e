"""py-rattler, in a worker process. Packages come and go as the fields of `Artifact`."""

import asyncio
import platform
import re
import time
from pathlib import Path
from typing import Any

import rattler
from rattler.install import InstallerReporter

from hpcenv.provision import worker

Fields = dict[str, Any]


class _Reporter(InstallerReporter):
    def __init__(self) -> None:
        self.received: list[int] = []
        self.linked = 0
        self.scripts: list[str] = []
        self.failed_scripts: list[str] = []
        self.sent = 0.0

    def _send(self) -> None:
        if time.monotonic() - self.sent > 0.2:
            self.sent = time.monotonic()
            worker.send("progress", {"linked": self.linked, "received": sum(self.received)})

    def on_download_start(self, cache_entry: int) -> int:
        self.received.append(0)
        return len(self.received) - 1

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self.received[download_idx] = progress
        self._send()

    def on_link_complete(self, index: int) -> None:
        self.linked += 1
        self._send()

    def on_post_link_start(self, package_name: str, script_path: str) -> int:
        self.scripts.append(package_name)
        return len(self.scripts) - 1

    def on_post_link_complete(self, index: int, success: bool) -> None:
        if not success:
            self.failed_scripts.append(self.scripts[index])


async def _solve(request: Fields) -> list[Fields]:
    # Stated, not detected: the machine that solves is seldom the one that runs.
    kernel = re.split(r"[^\d.]", platform.release())[0].strip(".")
    versions = {"__unix": "0", "__linux": kernel, "__glibc": request["glibc"], "__cuda": request["cuda"]}
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in versions.items()
        if version
    ]
    terms: Fields = {"virtual_packages": virtual, "constraints": request["constraints"]}
    channels, cache = [rattler.Channel(url) for url in request["channels"]], Path(request["cache"])
    subdirs = [rattler.Subdir(request["platform"]), rattler.Subdir("noarch")]
    if request["threads"]:
        # The gateway is quicker, but starts a thread for each package that it looks at.
        indexes = await rattler.fetch_repo_data(channels=channels, platforms=subdirs, cache_path=cache, callback=None)
        records = await rattler.solve_with_sparse_repodata(request["specs"], indexes, **terms)
    else:
        records = await rattler.solve(channels, request["specs"], rattler.Gateway(cache), subdirs, **terms)
    return [_fields(record) for record in records]


def _fields(record: rattler.RepoDataRecord) -> Fields:
    return {
        "name": record.name.normalized,
        "version": str(record.version),
        "manager": "conda",
        "file": record.file_name,
        "url": record.url,
        "channel": record.channel,
        "subdir": record.subdir,
        "build": str(record.build),
        "build_number": record.build_number,
        "noarch": "python" if record.noarch.python else "generic" if record.noarch.generic else None,
        "sha256": record.sha256.hex() if record.sha256 else None,
        "md5": record.md5.hex() if record.md5 else None,
        "size": record.size,
        "depends": record.depends,
    }


def _record(fields: Fields) -> rattler.RepoDataRecord:
    package = rattler.PackageRecord(
        fields["name"],
        fields["version"],
        rattler.BuildString(fields["build"]),
        fields["build_number"],
        fields["subdir"],
        noarch=fields["noarch"],
        depends=fields["depends"],
        sha256=bytes.fromhex(fields["sha256"]) if fields["sha256"] else None,
        md5=bytes.fromhex(fields["md5"]) if fields["md5"] else None,
        size=fields["size"],
    )
    return rattler.RepoDataRecord(package, fields["file"], fields["url"], fields["url"].rsplit("/", 2)[0] + "/")


async def _install(request: Fields) -> list[str]:
    reporter = _Reporter()  # type: ignore[abstract]  # The methods left out do nothing.
    prefix, threads = Path(request["prefix"]), request["threads"]
    by_name = {fields["name"]: _record(fields) for fields in request["packages"]}
    records = [by_name[one.name.normalized] for one in rattler.PackageRecord.sort_topologically([*by_name.values()])]
    # rattler starts a thread for each package of a transaction, and has no setting against it.
    size = threads * 5 if threads else len(records)
    installed: dict[Path, rattler.PrefixRecord] = {}
    for end in range(size, len(records) + size, size):
        for path in set(prefix.glob("conda-meta/*.json")) - installed.keys():
            installed[path] = rattler.PrefixRecord.from_path(path)
        await rattler.install(
            records[:end],
            prefix,
            cache_dir=Path(request["cache"]),
            installed_packages=list(installed.values()),
            platform=rattler.Subdir(request["platform"]),
            execute_link_scripts=request["run_scripts"],
            reporter=reporter,
            config=rattler.Config.from_toml(f"[concurrency]\ndownloads = {threads or 16}"),
        )
    return reporter.failed_scripts


if __name__ == "__main__":
    worker.serve(lambda request: asyncio.run(_install(request) if "prefix" in request else _solve(request)))
