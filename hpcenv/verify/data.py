"""Fashion-MNIST: the shipped subset, and the full set, found here or downloaded."""

import gzip
import hashlib
import os
import zlib
from dataclasses import dataclass
from pathlib import Path

from hpcenv.errors import HpcenvError
from hpcenv.provision.context import InstallContext
from hpcenv.redact import without_credentials

_ORIGIN = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
_USUAL_FOLDERS = ("/usr/share/datasets/fashion-mnist", "~/.keras/datasets/fashion-mnist")
_MAX_BYTES = 64 << 20

# SHA-256 of each file once unpacked, since Debian and others compress them again.
FILES = {
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}


@dataclass(frozen=True)
class TrainingConfig:
    """Data, how to train on it, and the lowest accuracy of a working environment (see docs/measurements.md)."""

    folder: Path
    epochs: int
    batch_size: int
    floor: float
    minutes: int
    """Enough time on one slow core."""


SUBSET = TrainingConfig(Path(__file__).with_name("fashion-mnist"), epochs=3, batch_size=64, floor=0.70, minutes=10)


def full_set(places: tuple[Path, ...], context: InstallContext) -> TrainingConfig:
    """Find the full data set in `places`, the cache or the usual folders. If it is in none, download it."""
    cached = context.cache / "datasets" / "fashion-mnist"
    candidates = [*places, *(place / "fashion-mnist" for place in places), cached]
    candidates += [Path(folder).expanduser() for folder in _USUAL_FOLDERS]
    for folder in candidates:
        if all(_has_right_checksum(folder / name, name) for name in FILES):
            context.progress.note(f"using the full Fashion-MNIST in {folder}")
            break
    else:
        folder = cached
        download(folder, context)
    return TrainingConfig(folder, epochs=10, batch_size=32, floor=0.84, minutes=30)


def _has_right_checksum(path: Path, name: str) -> bool:
    try:
        with gzip.open(path) as stream:
            return hashlib.sha256(stream.read(_MAX_BYTES)).hexdigest() == FILES[name]
    except (OSError, EOFError, zlib.error):
        return False


def download(folder: Path, context: InstallContext) -> None:
    """Download the files that `folder` lacks. Each is moved there only if its checksum is right."""
    from hpcenv.provision import http_client

    origin = context.mirrors.fashion_mnist or _ORIGIN
    fix = f"put the four .gz files of Fashion-MNIST in {folder}, or set mirrors.fashion_mnist in the site profile"
    with context.scratch(folder) as scratch:
        connection = context.network.general(scratch)
        for name in FILES:
            if _has_right_checksum(folder / name, name):
                continue
            url = f"{origin}/{name}"
            try:
                with context.progress.task(f"downloading {name}", in_bytes=True) as task:
                    http_client.download(url, scratch / name, connection, task, _MAX_BYTES)
            except http_client.DownloadError as error:
                raise HpcenvError(without_credentials(f"cannot download {url}: {error}"), fix=fix) from None
            if not _has_right_checksum(scratch / name, name):
                raise HpcenvError(f"{without_credentials(url)} has the wrong checksum", fix=fix)
            os.replace(scratch / name, folder / name)
