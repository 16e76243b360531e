"""conda's own settings for mirrors, proxies and certificate authorities, against servers on loopback."""

import ssl
import subprocess
from urllib.parse import urlsplit

import pytest

import hpcenv
from hpcenv.provision.network import read_network_settings
from tests.channel import write_channel
from tests.serving import QuietHandler, serving


@pytest.fixture(autouse=True)
def channel(home, tmp_path, write, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_channel(tmp_path / "mirror/conda-forge", {"base 1.0": ([], {"share/base": "1"})})
    write("tool.yml", "dependencies: [base]\n")


@pytest.mark.parametrize(
    "text",
    [
        "channel_alias: $URL",
        "custom_channels: {conda-forge: $URL}",
        "mirrored_channels: {conda-forge: [$URL/conda-forge]}",
    ],
)
def test_a_mirror_in_condarc_is_used(write, tmp_path, monkeypatch, text):
    write(".condarc", text)
    with serving(tmp_path / "mirror") as url:
        monkeypatch.setenv("URL", url)
        assert url in hpcenv.create("tool.yml").lock.read_text()


def test_default_channels_in_condarc_are_used(write, tmp_path):
    with serving(tmp_path / "mirror") as url:
        write(".condarc", f"default_channels: [{url}/conda-forge]\n")
        assert url in hpcenv.create(write("a.yml", "dependencies: [base]\nchannels: [defaults]\n")).lock.read_text()


def test_a_proxy_in_condarc_is_used(write, tmp_path, monkeypatch):
    class Proxy(QuietHandler):
        def translate_path(self, path):
            return super().translate_path(urlsplit(path).path)

    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serving(tmp_path / "empty") as direct, serving(tmp_path / "mirror", Proxy) as proxy:
        write(".condarc", f"channel_alias: {direct}\nproxy_servers: {{http: '{proxy}'}}\n")
        assert hpcenv.create("tool.yml").present
        assert hpcenv.export_environment("tool", "tool.tar").size


def test_an_authority_in_condarc_is_trusted(cli, write, tmp_path):
    script = """
        new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        $new -subj /CN=site -keyout ca.key -out ca.pem
        $new -subj /CN=mirror -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \\
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
    """
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    with serving(tmp_path / "mirror", tls=context) as url:
        write(".condarc", f"channel_alias: {url}\n")
        assert "cannot read the conda channel" in cli("create", "tool.yml").err
        write(".condarc", f"channel_alias: {url}\nssl_verify: ~/ca.pem\n")
        assert hpcenv.create("tool.yml").present
        assert hpcenv.export_environment("tool", "tool.tar").size


def test_pips_settings_yield_to_variables_and_to_uvs(write, monkeypatch, tmp_path):
    text = f"[global]\nindex-url = https://a/simple\nproxy = p:8080\n[install]\nfind_links =\n  {tmp_path}\n  /gone\n"
    monkeypatch.setenv("PIP_CONFIG_FILE", str(write("pip.conf", text)))
    found = read_network_settings()
    assert (found.indexes.default, found.indexes.find_links) == ("https://a/simple", (str(tmp_path),))
    assert found.pip.variables()["HTTPS_PROXY"] == "http://p:8080"
    monkeypatch.setenv("PIP_INDEX_URL", "https://b/simple")
    assert read_network_settings().indexes.default == "https://b/simple"
    write("config/uv/uv.toml", '[[index]]\nurl = "https://c/simple"\ndefault = true\n')
    assert read_network_settings().indexes.default is None


def test_broken_settings_are_named(cli, write):
    write(".condarc", "- what\n")
    assert ".condarc is not a valid settings file" in cli("create", "tool.yml").err
