"""NVIDIA's own tools, from Debian's non-free, for the failures that they give with no driver."""

import shutil
import tempfile
from pathlib import Path

from .errors import LabError
from .process import run

PACKAGES = ("nvidia-smi", "libnvidia-ml1", "libcuda1")
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def unpack(prefix: Path) -> None:
    """Fill `prefix`/bin and `prefix`/lib. The system's apt sources and packages stay as they are."""
    with tempfile.TemporaryDirectory(dir=prefix) as scratch:
        tree = Path(scratch, "tree")
        for archive in _download(Path(scratch)):
            run("dpkg", "-x", archive, tree)
        # Debian puts these in private folders of /usr/lib, and links to them through alternatives.
        wanted = {"nvidia-smi": "bin", "libnvidia-ml.so.1": "lib", "libcuda.so.1": "lib"}
        for name, folder in wanted.items():
            found = [path for path in (tree / "usr" / "lib").rglob(name) if path.is_file()]
            if not found:
                raise LabError(f"Debian's packages hold no {name}")
            (prefix / folder).mkdir(exist_ok=True)
            shutil.copy(found[0], prefix / folder / name)


def _download(folder: Path) -> list[Path]:
    (folder / "lists" / "partial").mkdir(parents=True)
    (folder / "sources.list").write_text(f"deb [signed-by={KEYRING}] {_debian_source()} non-free\n")
    private = [
        f"-oDir::Etc::SourceList={folder}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={folder}/lists",
        f"-oDir::Cache={folder}",
    ]
    run("apt-get", *private, "update")
    run("apt-get", *private, "download", *PACKAGES, cwd=folder)
    return list(folder.glob("*.deb"))


def _debian_source() -> str:
    """The mirror and release that this machine takes Debian's main archive from."""
    targets = run("apt-get", "indextargets", "--format", "$(REPO_URI) $(RELEASE)", "Label: Debian")
    for source in targets.splitlines():
        if "-" not in source.split()[-1]:  # Not -updates or -backports.
            return source
    raise LabError("apt knows no Debian mirror; run 'apt-get update'")
