"""The mirrors, proxies and certificate authorities that the user or site has set for conda, pip and uv."""

import configparser
import os
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from hpcenv import folders
from hpcenv.errors import InputError
from hpcenv.spec.packages import Indexes
from hpcenv.spec.text import read_text

_TRUE, _FALSE = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# RHEL's, Debian's and SUSE's. A Python that brings its own OpenSSL, as the installer's does, does not know them.
_SYSTEM_CA_FILES = ("/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/ca-bundle.pem")


@dataclass(frozen=True)
class Connection:
    """The proxies and certificates with which to reach a server."""

    proxies: dict[str, str] = field(default_factory=dict)
    ca_path: str | None = None
    verify: bool = True
    client_certificate: str | None = None

    def variables(self) -> dict[str, str | None]:
        """The environment variables that give these settings to another program."""
        variables: dict[str, str | None] = {}
        for scheme, url in self.proxies.items():
            variables[f"{scheme}_proxy"] = variables[f"{scheme.upper()}_PROXY"] = url
        if self.ca_path:
            variables["SSL_CERT_DIR" if os.path.isdir(self.ca_path) else "SSL_CERT_FILE"] = self.ca_path
        if self.client_certificate:
            variables["SSL_CLIENT_CERT"] = self.client_certificate
        return variables


@dataclass(frozen=True)
class Network:
    conda: Connection = field(default_factory=Connection)
    channel_alias: str | None = None
    channels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The URLs that a channel's name stands for."""
    pip: Connection = field(default_factory=Connection)
    indexes: Indexes = field(default_factory=Indexes)

    def general(self, scratch: Path) -> Connection:
        """The settings for all that is not a package: images, data sets, models and git. May write in `scratch`.

        The proxy is the environment's, or else pip's, or else conda's. Their certificate authorities are added to
        the system's, since each may be for one private server only.
        """
        proxies = self.conda.proxies | self.pip.proxies
        for name, value in os.environ.items():
            if value and name.lower() in ("http_proxy", "https_proxy"):
                proxies.pop(name.lower().removesuffix("_proxy"), None)
        paths = [*map(os.environ.get, _CA_VARIABLES), self.pip.ca_path, self.conda.ca_path]
        if not any(paths):
            return Connection(proxies)
        bundle = scratch / "ca-bundle.pem"
        with bundle.open("wb") as stream:
            for path in map(Path, {system_ca(), *filter(None, paths)}):
                # In a folder, OpenSSL reads the files that are named HASH.NUMBER.
                for file in filter(Path.is_file, [path, *path.glob("*.[0-9]")]):
                    stream.write(file.read_bytes() + b"\n")
        return Connection(proxies, str(bundle))


def system_ca() -> str:
    """The file or folder of the certificate authorities that this machine trusts. SSL_CERT_FILE replaces it."""
    import ssl

    import certifi

    paths = ssl.get_default_verify_paths()
    usual = next(filter(os.path.isfile, _SYSTEM_CA_FILES), None)
    return paths.cafile or paths.capath or usual or certifi.where()


def read_network_settings() -> Network:
    conda, pip = _conda_settings(), _pip_settings()
    ssl_verify = str(conda.get("ssl_verify", True))
    conda_ca = None if ssl_verify.lower() in (*_TRUE, *_FALSE, "truststore") else ssl_verify
    conda_proxies = {key: str(url) for key, url in conda.get("proxy_servers", {}).items() if key in ("http", "https")}
    pip_proxies = {}
    if proxy := pip.get("proxy"):
        pip_proxies = dict.fromkeys(("http", "https"), proxy if "://" in proxy else f"http://{proxy}")
    return Network(
        conda=Connection(conda_proxies, _ca_path(conda_ca, "conda's ssl_verify"), ssl_verify.lower() not in _FALSE),
        channel_alias=str(conda.get("channel_alias") or "") or None,
        channels=_channel_urls(conda),
        pip=Connection(pip_proxies, _ca_path(pip.get("cert"), "pip's cert"), client_certificate=pip.get("client-cert")),
        indexes=Indexes(
            default=None if uv_default_index() else pip.get("index-url") or None,
            extra=_existing(pip.get("extra-index-url", "").split()),
            find_links=_existing(pip.get("find-links", "").split()),
            no_index=pip.get("no-index", "").lower() in _TRUE,
            trusted_hosts=tuple(pip.get("trusted-host", "").split()),
        ),
    )


def _channel_urls(conda: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """The URLs of each channel that conda's settings name. Each kind of setting overrides those before it."""
    channels: dict[str, tuple[str, ...]] = {}
    for url in map(str, reversed(conda.get("channels") or ())):
        if "://" in url:
            channels[url.rstrip("/").rpartition("/")[2]] = (url.rstrip("/"),)
    for name, url in conda.get("custom_channels", {}).items():
        channels[str(name)] = (f"{str(url).rstrip('/')}/{name}",)
    for name, urls in conda.get("mirrored_channels", {}).items():
        if urls and isinstance(urls, list):
            channels[name] = (urls[0],)
    for name, urls in (conda.get("custom_multichannels", {}) | {"defaults": conda.get("default_channels")}).items():
        if urls and isinstance(urls, list):
            channels[name] = tuple(map(str, urls))
    return channels


def _existing(places: list[str]) -> tuple[str, ...]:
    """Drop the folders that this machine lacks. pip ignores them, but uv would stop."""
    return tuple(url for url in places if url.startswith("http") or os.path.exists(url.removeprefix("file://")))


def _ca_path(path: str | None, setting: str) -> str | None:
    """The certificate authorities that a setting names, or else the environment. Every tool reads SSL_CERT_FILE."""
    if path and not folders.expand(path).exists():
        raise InputError(f"{setting} is set to {path}, which does not exist", fix="correct that setting, or delete it")
    if path:
        return str(folders.expand(path))
    if os.environ.get("SSL_CERT_FILE"):
        return None
    return os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")


def _read_each(tool: str, paths: Iterable[str | None], read: Callable[[str], object]) -> list[object]:
    """Call `read` with the text of each settings file that exists."""
    results = []
    for path in map(folders.expand, filter(None, paths)):
        try:
            if os.path.isfile(path) and os.access(path, os.R_OK):
                results.append(read(read_text(path, max_bytes=1 << 20)))
        except (yaml.YAMLError, configparser.Error, tomllib.TOMLDecodeError, AttributeError, TypeError):
            raise InputError(f"{path} is not a valid settings file for {tool}", fix="correct or rename it") from None
    return results


def _config_folders() -> list[str]:
    """The XDG configuration folders, with the user's own last."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*system, os.environ.get("XDG_CONFIG_HOME") or "~/.config"]


def _conda_settings() -> dict[str, Any]:
    root = os.environ.get("CONDA_ROOT") or os.path.dirname(os.path.dirname(os.environ.get("CONDA_EXE", "")))
    paths = []
    for folder in filter(None, ["/etc/conda", "/var/lib/conda", root, f"{_config_folders()[-1]}/conda", "~/.conda"]):
        paths += [f"{folder}/.condarc", f"{folder}/condarc"]
        paths += sorted(map(str, folders.expand(folder).glob("condarc.d/*.y*ml")))
    settings: dict[str, Any] = {}

    def merge(text: str) -> None:
        # conda fills in variables, which is how tokens are kept out of the file.
        for key, value in (yaml.safe_load(os.path.expandvars(text)) or {}).items():
            is_mapping = key in ("proxy_servers", "custom_channels", "custom_multichannels", "mirrored_channels")
            if value is not None:
                settings[key] = settings.get(key, {}) | value if is_mapping else value

    _read_each("conda", [*paths, "~/.condarc", "~/.mambarc", os.getenv("CONDARC"), os.getenv("MAMBARC")], merge)
    for key in ("channel_alias", "ssl_verify"):
        if value := os.environ.get(f"CONDA_{key.upper()}"):
            settings[key] = value
    return settings


def _pip_settings() -> dict[str, str]:
    *system, user = _config_folders()
    chosen = os.environ.get("PIP_CONFIG_FILE")
    paths = [*(f"{folder}/pip/pip.conf" for folder in system), "/etc/pip.conf"]
    paths += [chosen] if chosen and os.path.exists(chosen) else ["~/.pip/pip.conf", f"{user}/pip/pip.conf"]
    parser = configparser.RawConfigParser(strict=False)
    parser.read_dict({"global": {}, "install": {}})
    if chosen != os.devnull:
        _read_each("pip", paths, parser.read_string)
    pairs = parser.items("global") + parser.items("install")
    pairs += [(name.removeprefix("PIP_"), value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-"): value.strip() for key, value in pairs}


def uv_default_index() -> str | None:
    """The default index that uv's own settings name, if any. They override pip's."""
    if url := os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
        return url
    chosen = os.environ.get("UV_CONFIG_FILE")
    usual = ["/etc/uv/uv.toml", *(f"{folder}/uv/uv.toml" for folder in _config_folders())]
    urls = _read_each("uv", [chosen] if chosen else usual, _default_index_in)
    return next((str(url) for url in reversed(urls) if url), None)


def _default_index_in(text: str) -> object:
    data = tomllib.loads(text)
    marked = next((index.get("url") for index in data.get("index", []) if index.get("default")), None)
    return marked or (data | data.get("pip", {})).get("index-url")
