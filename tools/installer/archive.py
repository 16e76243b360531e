"""Pack a folder behind the shell script that unpacks it."""

import gzip
import math
import shutil
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def write_installer(tree: Path, target: Path, *, version: str, architecture: str, glibc: str) -> None:
    """`tree` must hold a `bin/python3` that can import hpcenv. `target` appears only once it is complete."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        payload, draft = Path(scratch, "payload"), Path(scratch, "draft")
        members = _pack(tree, payload)
        megabytes = math.ceil(sum(math.ceil(member.size / 4096) * 4096 for member in members) / 1e6)
        header = (HERE / "header.sh").read_text()
        values = {
            "VERSION": version,
            "ARCHITECTURE": architecture,
            "GLIBC": glibc,
            "HEADER_LINES": str(header.count("\n")),
            "NEEDS": f"{megabytes} MB in {len(members)} files and folders",
        }
        for name, value in values.items():
            header = header.replace(f"@{name}@", value)
        with draft.open("wb") as output, payload.open("rb") as stream:
            output.write(header.encode())
            shutil.copyfileobj(stream, output)
        draft.chmod(0o755)
        draft.replace(target)


def _pack(tree: Path, payload: Path) -> list[tarfile.TarInfo]:
    with (
        gzip.GzipFile(payload, "wb", compresslevel=6, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT, dereference=True) as archive,
    ):
        for path in [*sorted(tree.iterdir()), HERE / "switch.py"]:
            archive.add(path, path.name, filter=_for_anyone)
        return archive.getmembers()


def _for_anyone(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Leave out the builder's name, umask and clock."""
    mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
    return member.replace(mode=mode, mtime=0, uid=0, gid=0, uname="", gname="", deep=False)
