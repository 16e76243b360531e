"""Fetch a package's file whole. rattler and uv unpack as they download, and keep no copy."""

import os
import shutil
import ssl
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hpcenv.errors import HpcenvError
from hpcenv.files import digest
from hpcenv.provision.context import InstallContext
from hpcenv.redact import without_credentials
from hpcenv.spec.packages import Artifact, File


def local_path(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))


def fetch_all(packages: Sequence[Artifact], context: InstallContext) -> list[Path]:
    with context.progress.task(f"fetching {len(packages)} files") as task:
        pool, found = ThreadPoolExecutor(context.threads or 8), []
        try:
            for file in pool.map(lambda package: fetch(package, context), packages):
                found.append(file)
                task.update(done=len(found), total=len(packages))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    return found


def fetch(package: Artifact, context: InstallContext) -> Path:
    """A package's own file on a shelf, checked against every hash that is known. Its folder is its SHA-256 sum."""
    known = File(file=package.file, sha256=package.sha256) if package.sha256 else None
    if known and (path := context.find_cached(known)) and digest(path) == known.sha256:
        return path
    key = package.md5 and f"md5-{package.md5}"
    if key and not known and (file := context.file_cache.recall(key)):
        return context.file_cache.path(file)
    assert package.url is not None
    with context.scratch(context.cache / "pulls") as scratch:
        path = scratch / Path(package.file).name
        _download(package, path, context)
        sha256 = digest(path)
        if package.sha256 not in (None, sha256) or (package.md5 and package.md5 != digest(path, "md5")):
            raise HpcenvError(
                f"{without_credentials(package.url)} does not have the hash that is recorded for it",
                fix="try again; if it recurs the file has been replaced, so tell the mirror's owner",
            )
        return context.file_cache.path(context.file_cache.put(path, key=None if known else key, sha256=sha256))


def _download(package: Artifact, target: Path, context: InstallContext) -> None:
    # Imported late, since most installs fetch nothing this way.
    import requests
    import urllib3
    from requests.adapters import HTTPAdapter, Retry

    url, network = package.url or "", context.network
    route = network.conda if package.manager == "conda" else network.pip
    trusted = package.manager == "pip" and urlsplit(url).hostname in network.indexes.trusted_hosts
    verify = route.verify and not trusted and (route.authority or os.environ.get("SSL_CERT_FILE") or _system_store())
    try:
        if url.startswith("file:"):
            shutil.copyfile(local_path(url), target)
            return
        with requests.Session() as session:
            retry = Retry(total=4, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=retry))
            login, proxies = _with_login(url, context), dict(route.proxies)
            with session.get(
                login, stream=True, timeout=120, verify=verify, proxies=proxies, cert=route.client_certificate
            ) as response:
                response.raise_for_status()
                with target.open("wb") as stream:
                    # As sent: some servers label a .tar.gz as a compressed transfer.
                    stream.writelines(response.raw.stream(1 << 20, decode_content=False))
    except (requests.RequestException, urllib3.exceptions.HTTPError, FileNotFoundError) as error:
        raise HpcenvError(
            without_credentials(f"cannot fetch {package.name} from {url}: {error}"),
            fix="check the network and the mirrors; a file that is gone needs `hpcenv create --solve`",
        ) from None


def _system_store() -> str | bool:
    paths = ssl.get_default_verify_paths()
    return paths.cafile or paths.capath or True


def _with_login(url: str, context: InstallContext) -> str:
    """Locks hold no passwords, so take that of the index on the same server."""
    indexes, parts = context.network.indexes, urlsplit(url)
    for index in map(urlsplit, filter(None, [context.mirrors.pypi, indexes.default, *indexes.extra])):
        if index.scheme == parts.scheme and index.netloc.rpartition("@")[2] == parts.netloc:
            return parts._replace(netloc=index.netloc).geturl()
    return url
