"""The OCI image format, and pushing it through a registry's HTTP API."""

import hashlib
import json
import tarfile
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import requests

from .errors import LabError

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
# Not compressed: on loopback that would only cost time, at both ends.
LAYER = "application/vnd.oci.image.layer.v1.tar"


class Layer(NamedTuple):
    archive: Path
    digest: str


def pack(tree: Path, archive: Path) -> Layer:
    def owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        # Python 3.6 trusts bytecode only if its source has kept its mtime, in whole seconds.
        return member.replace(uid=0, gid=0, uname="root", gname="root", mtime=int(member.mtime), deep=False)

    with tarfile.open(archive, "w", copybufsize=1 << 20) as tar:
        for entry in sorted(tree.iterdir()):
            tar.add(entry, entry.name, filter=owned_by_root)
    with archive.open("rb") as file:
        return Layer(archive, f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}")


def push(address: str, name: str, layers: Sequence[Layer], env: Mapping[str, str]) -> str:
    """Push REPOSITORY:TAG, sending only the blobs that the registry lacks. Return the manifest's digest."""
    repository, _, tag = name.partition(":")
    config = _encode(
        {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Env": [f"{key}={value}" for key, value in env.items()], "Cmd": ["/bin/bash"]},
            "rootfs": {"type": "layers", "diff_ids": [layer.digest for layer in layers]},
        }
    )
    manifest = _encode(
        {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": {"mediaType": CONFIG, "digest": _digest(config), "size": len(config)},
            "layers": [
                {"mediaType": LAYER, "digest": layer.digest, "size": layer.archive.stat().st_size} for layer in layers
            ],
        }
    )
    url = f"http://{address}/v2/{repository}"
    with requests.Session() as session:
        session.trust_env = False  # A proxy cannot reach this machine's loopback.
        try:
            for layer in layers:
                with layer.archive.open("rb") as file:
                    _push_blob(session, url, layer.digest, file)
            _push_blob(session, url, _digest(config), config)
            _send(session, "PUT", f"{url}/manifests/{tag}", data=manifest, headers={"Content-Type": MANIFEST})
        except requests.RequestException as error:
            raise LabError(f"could not push {name} to {address}: {error}") from error
    return _digest(manifest)


def _push_blob(session: requests.Session, url: str, digest: str, content: bytes | BinaryIO) -> None:
    if session.head(f"{url}/blobs/{digest}", timeout=60).status_code != HTTPStatus.OK:
        upload = _send(session, "POST", f"{url}/blobs/uploads/").headers["Location"]
        _send(session, "PUT", upload, params={"digest": digest}, data=content)


def _send(session: requests.Session, method: str, url: str, **options: Any) -> requests.Response:
    response = session.request(method, url, timeout=300, **options)
    if not response.ok:
        raise LabError(f"{method} {url} gave {response.status_code}: {response.text}")
    return response


def _encode(document: object) -> bytes:
    return json.dumps(document).encode()


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
