"""Ask a registry about an image before pulling it: its digest, and how much there is to download."""

import hashlib
import platform
import re
from dataclasses import dataclass, replace

import requests

from hpcenv.provision import http_client
from hpcenv.provision.container.references import Reference
from hpcenv.provision.network import Connection

_TIMEOUT = 20
_ACCEPT = (
    "application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"
)


@dataclass(frozen=True)
class Manifest:
    digest: str
    size: int


def look_up(reference: Reference, connection: Connection) -> Manifest | None:
    """The image's manifest, or None if it is not public. The runtime may have credentials, and can still pull it."""
    if reference.host is None:
        return None
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    try:
        # No retries, since the pull can go on without an answer.
        with http_client.new_session(connection, retries=0) as session:
            response = _get_manifest(session, reference)
            manifest = response.json()
            for entry in manifest.get("manifests", []):
                if entry.get("platform", {}).get("architecture") == architecture:
                    manifest = _get_manifest(session, replace(reference, digest=entry["digest"])).json()
                    break
            size = sum(int(layer["size"]) for layer in manifest["layers"])
    except (requests.RequestException, AttributeError, KeyError, TypeError, ValueError):
        return None
    return Manifest(f"sha256:{hashlib.sha256(response.content).hexdigest()}", size)


def _get_manifest(session: requests.Session, reference: Reference) -> requests.Response:
    base = f"{'http' if reference.plain_http else 'https'}://{reference.host}"
    url = f"{base}/v2/{reference.repository}/manifests/{reference.digest or reference.tag or 'latest'}"
    response = session.get(url, headers={"Accept": _ACCEPT}, timeout=_TIMEOUT)
    challenge = response.headers.get("WWW-Authenticate", "")
    if response.status_code == 401 and challenge.lower().startswith("bearer"):
        # Public images need a token too, which anyone can get.
        parameters = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        tokens = session.get(parameters.pop("realm"), params=parameters, timeout=_TIMEOUT).json()
        session.headers["Authorization"] = f"Bearer {tokens.get('token') or tokens['access_token']}"
        response = session.get(url, headers={"Accept": _ACCEPT}, timeout=_TIMEOUT)
    response.raise_for_status()
    return response
