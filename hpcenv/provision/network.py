"""The mirrors, proxies and certificate authorities that the user or site has set for conda, pip and uv."""

import configparser
import os
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from hpcenv import folders
from hpcenv.errors import InputError
from hpcenv.spec.packages import Indexes
from hpcenv.spec.text import read_text

_MAX_BYTES = 1 << 20
_TRUE, _FALSE = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


@dataclass(frozen=True)
class Route:
    """How one tool's servers are reached."""

    proxies: dict[str, str] = field(default_factory=dict)
    authority: str | None = None
    verify: bool = True
    client_certificate: str | None = None

    def variables(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for scheme, url in self.proxies.items():
            found |= dict.fromkeys((f"{scheme}_proxy", f"{scheme.upper()}_PROXY"), url)
        if self.authority:
            found["SSL_CERT_DIR" if os.path.isdir(self.authority) else "SSL_CERT_FILE"] = self.authority
        return found | ({"SSL_CLIENT_CERT": self.client_certificate} if self.client_certificate else {})


@dataclass(frozen=True)
class Network:
    conda: Route = field(default_factory=Route)
    channel_alias: str | None = None
    channels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The URLs that a channel's name stands for."""
    pip: Route = field(default_factory=Route)
    indexes: Indexes = field(default_factory=Indexes)


def read_network_settings() -> Network:
    conda, pip = _conda_settings(), _pip_settings()
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    bundle = None if os.environ.get("SSL_CERT_FILE") else bundle
    verify = str(conda.get("ssl_verify", True))
    authority = None if verify.lower() in (*_TRUE, *_FALSE, "truststore") else _authority(verify, "conda's ssl_verify")
    proxies = {key: str(url) for key, url in conda.get("proxy_servers", {}).items() if key in ("http", "https")}
    channels: dict[str, tuple[str, ...]] = {
        str(name): (f"{str(url).rstrip('/')}/{name}",) for name, url in conda.get("custom_channels", {}).items()
    }
    # A channel that is listed by its URL is where that name is to be found.
    listed = [str(url).rstrip("/") for url in conda.get("channels") or () if "://" in str(url)]
    channels = {url.rpartition("/")[2]: (url,) for url in reversed(listed)} | channels
    groups = conda.get("custom_multichannels", {}) | {"defaults": conda.get("default_channels")}
    channels |= {
        name: tuple(urls[:1])
        for name, urls in conda.get("mirrored_channels", {}).items()
        if urls and isinstance(urls, list)
    }
    channels |= {name: tuple(map(str, urls)) for name, urls in groups.items() if urls and isinstance(urls, list)}
    return Network(
        conda=Route(proxies, authority or bundle, verify=verify.lower() not in _FALSE),
        channel_alias=str(conda.get("channel_alias") or "") or None,
        channels=channels,
        pip=Route(
            dict.fromkeys(("http", "https"), _with_scheme(pip["proxy"])) if pip.get("proxy") else {},
            _authority(pip["cert"], "pip's cert") if pip.get("cert") else bundle,
            client_certificate=pip.get("client-cert"),
        ),
        indexes=Indexes(
            default=None if _uv_has_own_index() else pip.get("index-url") or None,
            extra=_present(pip.get("extra-index-url", "")),
            find_links=_present(pip.get("find-links", "")),
            no_index=pip.get("no-index", "").lower() in _TRUE,
            trusted_hosts=tuple(pip.get("trusted-host", "").split()),
        ),
    )


def _present(places: str) -> tuple[str, ...]:
    """pip passes over a folder that is missing, as on a node that lacks it. uv would stop."""
    return tuple(one for one in places.split() if one.startswith("http") or os.path.exists(one.removeprefix("file://")))


def _with_scheme(proxy: str) -> str:
    return proxy if "://" in proxy else f"http://{proxy}"


def _authority(path: str, setting: str) -> str:
    if not folders.expand(path).exists():
        raise InputError(f"{setting} names {path}, which does not exist", fix="correct that setting, or delete it")
    return str(folders.expand(path))


def _texts(paths: list[str | None]) -> Iterator[tuple[Path, str]]:
    for path in (folders.expand(one) for one in paths if one):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            yield path, read_text(path, max_bytes=_MAX_BYTES)


def _config_folders() -> list[str]:
    """The least important first."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*system, os.environ.get("XDG_CONFIG_HOME") or "~/.config"]


def _conda_settings() -> dict[str, Any]:
    root = os.environ.get("CONDA_ROOT") or os.path.dirname(os.path.dirname(os.environ.get("CONDA_EXE", "")))
    places = filter(None, ["/etc/conda", "/var/lib/conda", root, f"{_config_folders()[-1]}/conda", "~/.conda"])
    paths: list[str | None] = []
    for place in places:
        paths += [f"{place}/.condarc", f"{place}/condarc"]
        paths += sorted(map(str, folders.expand(place).glob("condarc.d/*.y*ml")))
    paths += ["~/.condarc", "~/.mambarc", os.environ.get("CONDARC"), os.environ.get("MAMBARC")]
    found: dict[str, Any] = {}
    maps = ("proxy_servers", "custom_channels", "custom_multichannels", "mirrored_channels")
    for path, text in _texts(paths):
        try:
            # conda fills in variables, which is how tokens are kept out of the file.
            settings = {
                key: value
                for key, value in (yaml.safe_load(os.path.expandvars(text)) or {}).items()
                if value is not None
            }
            found |= settings | {key: found.get(key, {}) | settings[key] for key in maps if key in settings}
        except (yaml.YAMLError, AttributeError, TypeError):
            raise InputError(
                f"{path} is not a valid settings file for conda", fix="correct it, or move it away"
            ) from None
    keys = ("channel_alias", "ssl_verify")
    return found | {key: value for key in keys if (value := os.environ.get(f"CONDA_{key.upper()}"))}


def _pip_settings() -> dict[str, str]:
    *system, own = _config_folders()
    chosen = os.environ.get("PIP_CONFIG_FILE")
    paths: list[str | None] = [*(f"{folder}/pip/pip.conf" for folder in system), "/etc/pip.conf"]
    paths += [chosen] if chosen and os.path.exists(chosen) else ["~/.pip/pip.conf", f"{own}/pip/pip.conf"]
    parser = configparser.RawConfigParser(strict=False)
    for path, text in _texts([] if chosen == os.devnull else paths):
        try:
            parser.read_string(text)
        except configparser.Error:
            raise InputError(
                f"{path} is not a valid settings file for pip", fix="correct it, or move it away"
            ) from None
    pairs = [pair for name in ("global", "install") if parser.has_section(name) for pair in parser.items(name)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value.strip() for key, value in pairs}


def _uv_has_own_index() -> bool:
    """uv reads its own settings. They win over pip's."""
    if os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
        return True
    usual: list[str | None] = ["/etc/uv/uv.toml", *(f"{folder}/uv/uv.toml" for folder in _config_folders())]
    for path, text in _texts([os.environ["UV_CONFIG_FILE"]] if os.environ.get("UV_CONFIG_FILE") else usual):
        try:
            data = tomllib.loads(text)
            if "index-url" in data | data.get("pip", {}) or any(one.get("default") for one in data.get("index", [])):
                return True
        except (tomllib.TOMLDecodeError, AttributeError, TypeError):
            raise InputError(f"{path} is not a valid settings file for uv", fix="correct it, or move it away") from None
    return False
