"""Every kind of download goes through the user's proxy, and trusts the user's certificate authority."""

import hashlib
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

import hpcenv
from hpcenv import HpcenvError, InputError
from hpcenv.progress import Task
from hpcenv.provision import downloads, git, http_client, hub
from hpcenv.provision.conda.platforms import this_platform
from hpcenv.provision.container.sif import find_source
from hpcenv.provision.network import Connection
from hpcenv.provision.pypi.install import install_pypi
from hpcenv.provision.pypi.solve import solve_pypi
from hpcenv.provision.pypi.uv import Uv
from hpcenv.spec.packages import Artifact, Request, SolveTarget
from hpcenv.verify import data
from hpcenv.workspace import Workspace
from tests.channel import write_channel, write_wheel
from tests.proxy import new_authority, proxying
from tests.serving import QuietHandler, serving

SOURCES = ["environment", "pip", "conda"]


class Handler(QuietHandler):
    """Files, with the headers that the model hub adds."""

    def end_headers(self):
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{"b" * 40}"')
        if self.path == "/owner/model/resolve/main/missing.json":
            self.send_header("X-Error-Code", "EntryNotFound")
        super().end_headers()


@dataclass
class Site:
    url: str
    folder: Path
    proxy: str
    tunnels: list[str]

    def was_proxied(self):
        return set(self.tunnels) == {self.url.removeprefix("https://")}


@pytest.fixture
def site(home, tmp_path, write, monkeypatch):
    """A TLS server that mirrors everything, and a proxy. The user has no settings for either yet."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith(("SSL_", "GIT_", "HF_", "UV_", "CONDA")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "www").mkdir()
    with serving(tmp_path / "www", Handler, new_authority(tmp_path / "site")) as url, proxying() as (proxy, tunnels):
        write("config/hpcenv/site.yaml", f"mirrors: {{conda: '{url}', pypi: '{url}', fashion_mnist: '{url}/data'}}")
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield Site(url, tmp_path / "www", proxy, tunnels)


@pytest.fixture
def configure(site, tmp_path, write, monkeypatch):
    """Put the proxy and the certificate authority in one tool's settings, and return the context that results."""

    def in_settings_of(source, *, proxy=site.proxy, ca=tmp_path / "site/ca.pem"):
        if source == "environment":
            monkeypatch.setenv("HTTPS_PROXY", proxy)
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(ca))
        elif source == "pip":
            monkeypatch.setenv("PIP_CONFIG_FILE", str(write("pip.conf", f"[global]\nproxy = {proxy}\ncert = {ca}\n")))
        else:
            write(".condarc", f"proxy_servers: {{https: '{proxy}'}}\nssl_verify: {ca}\n")
        return Workspace().context

    return in_settings_of


@pytest.fixture
def repository(site, write):
    """The URL of a git repository of the folder `source`, and its commit."""
    write("source/hello", "hello")
    script = f"""
        git init -q
        git add .
        git -c user.name=a -c user.email=a@a commit -qm first
        git clone -q --bare . {site.folder}/a.git
        git -C {site.folder}/a.git update-server-info
        git rev-parse HEAD
    """
    return f"{site.url}/a.git", subprocess.check_output(["sh", "-ec", script], cwd="source", text=True).strip()


def uv_for(request, context):
    Path("prefix/lib/python3.11/site-packages").mkdir(parents=True)
    return Uv(Path("prefix").absolute(), request, SolveTarget(platform=this_platform()), context)


def fetch_file(site, context):
    (site.folder / "a.whl").write_text("wheel")
    package = Artifact(name="a", version="1", manager="pip", file="a.whl", url=f"{site.url}/a.whl")
    return downloads.fetch(package, context).read_text()


def image_size(site, context):
    (site.folder / "v2/a/manifests").mkdir(parents=True, exist_ok=True)
    (site.folder / "v2/a/manifests/1").write_text(json.dumps({"layers": [{"size": 5}]}))
    return find_source(f"{site.url.replace('https', 'docker')}/a:1", context, no_https=False, download_mb=None).size


@pytest.mark.parametrize("source", ["environment", "conda"])
def test_conda_packages(site, configure, write, source):
    configure(source)
    write_channel(site.folder / "conda-forge", {"base 1.0": ([], {"share/base": "1"})})
    assert hpcenv.create(write("tool.yml", "dependencies: [base]\n")).present
    assert site.was_proxied()
    site.tunnels.clear()
    assert hpcenv.export_environment("tool", "tool.tar").size
    assert site.was_proxied()


@pytest.mark.parametrize("source", ["environment", "pip"])
def test_pypi_packages(site, configure, source):
    write_wheel(site.folder, "tiny", {"tiny.py": ""})
    uv = uv_for(Request(pip=("tiny",)), configure(source))
    install_pypi(solve_pypi(uv, {}), uv)
    assert (uv.site / "tiny.py").exists()
    # One for uv, and one for hpcenv, which downloads a file that the index gives no hash for.
    assert len(site.tunnels) >= 2
    assert site.was_proxied()


@pytest.mark.parametrize("source", SOURCES)
def test_a_registry(site, configure, source):
    assert image_size(site, configure(source)) == 5
    assert site.was_proxied()


@pytest.mark.parametrize("source", SOURCES)
def test_fashion_mnist(site, configure, tmp_path, monkeypatch, source):
    shutil.copytree(data.SUBSET.folder, site.folder / "data")
    for name in data.FILES:
        unpacked = subprocess.check_output(["gzip", "-dc", site.folder / "data" / name])
        monkeypatch.setitem(data.FILES, name, hashlib.sha256(unpacked).hexdigest())
    data.download(tmp_path / "own", configure(source))
    assert set(os.listdir("own")) == set(data.FILES)
    assert site.was_proxied()


@pytest.mark.parametrize("source", SOURCES)
def test_a_model(site, configure, write, source):
    write("www/owner/model/resolve/main/config.json", "{}")
    assert hub.fetch("owner/model", "config.json", configure(source)).read_text() == "{}"
    assert site.was_proxied()


def test_a_file_that_the_hub_lacks_is_named(configure):
    with pytest.raises(InputError, match=r"the hub has no missing\.json for owner/model"):
        hub.fetch("owner/model", "missing.json", configure("pip"))


@pytest.mark.parametrize("source", SOURCES)
def test_a_git_repository(site, configure, repository, tmp_path, source):
    url, commit = repository
    context = configure(source)
    assert git.resolve(url, None, context) == commit
    git.clone(url, commit, tmp_path / "clone", context, history=True)
    assert (tmp_path / "clone/hello").exists()
    assert site.was_proxied()


def test_a_git_repository_that_uv_clones(site, configure, write, request):
    write("source/pyproject.toml", '[project]\nname = "a"\nversion = "1"\n')
    url, commit = request.getfixturevalue("repository")
    (package,) = solve_pypi(uv_for(Request(pip=(f"a @ git+{url}",)), configure("pip")), {})
    assert package.commit == commit
    assert site.was_proxied()


def test_gits_own_certificate_setting_is_kept(configure, repository, tmp_path, write):
    new_authority(tmp_path / "other")
    write(".gitconfig", f"[http]\nsslCAInfo = {tmp_path}/site/ca.pem\n")
    url, commit = repository
    assert git.resolve(url, None, configure("pip", ca=tmp_path / "other/ca.pem")) == commit


def test_an_unknown_authority_is_not_trusted(site, write):
    # This setting is for conda's channels only.
    write(".condarc", "ssl_verify: false\n")
    assert image_size(site, Workspace().context) is None
    with pytest.raises(HpcenvError, match="CERTIFICATE_VERIFY_FAILED"):
        data.download(Path("own"), Workspace().context)


def test_pips_authority_does_not_replace_the_others(site, configure, tmp_path, monkeypatch):
    new_authority(tmp_path / "other")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "site/ca.pem"))
    assert image_size(site, configure("pip", ca=tmp_path / "other/ca.pem")) == 5


def test_a_folder_of_authorities_is_trusted(site, configure, tmp_path):
    name = subprocess.check_output(["openssl", "x509", "-noout", "-hash", "-in", "site/ca.pem"], text=True).strip()
    Path(f"site/{name}.0").symlink_to("ca.pem")
    assert image_size(site, configure("conda", ca=tmp_path / "site")) == 5


def test_no_proxy_applies_to_pips_proxy(site, configure, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert fetch_file(site, configure("pip")) == "wheel"
    assert site.tunnels == []


def test_pips_proxy_is_first_for_its_packages_and_the_environments_for_the_rest(site, configure):
    with proxying() as (pips_proxy, pips_tunnels):
        configure("environment")
        context = configure("pip", proxy=pips_proxy)
        assert fetch_file(site, context) == "wheel"
        assert (len(pips_tunnels), len(site.tunnels)) == (1, 0)
        assert image_size(site, context) == 5
        assert (len(pips_tunnels), len(site.tunnels)) == (1, 1)


def test_a_busy_server_is_asked_again_and_a_huge_file_is_refused(tmp_path, write):
    statuses = [503]

    class Busy(QuietHandler):
        def do_GET(self):
            return self.send_error(statuses.pop()) if statuses else super().do_GET()

    write("www/file", "12345")
    with serving(tmp_path / "www", Busy) as url:
        http_client.download(f"{url}/file", tmp_path / "copy", Connection(), Task())
        assert (tmp_path / "copy").read_text() == "12345"
        with pytest.raises(http_client.DownloadError, match="larger than expected"):
            http_client.download(f"{url}/file", tmp_path / "copy", Connection(), Task(), max_bytes=4)
