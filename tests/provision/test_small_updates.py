"""An update asks the index only about what is new, and still takes the newest of that."""

import sys

import pytest

import hpcenv
from hpcenv.files import digest
from tests.channel import write_wheel
from tests.release.mirror import profile, write_mirror
from tests.serving import QuietHandler, serving


def publish(index, name, *arguments, **options):
    """As a real index does, its page gives each file's hash."""
    wheel = write_wheel(index, name, *arguments, **options)
    with (index / name / "index.html").open("a") as page:
        page.write(f'<a href="{wheel.name}#sha256={digest(wheel)}">{wheel.name}</a>')


@pytest.fixture
def index(home, tmp_path, write):
    """The index's folder, and the paths that it has been asked for."""
    asked = []

    class Noting(QuietHandler):
        def send_head(self):
            asked.append(self.path)
            # A page may change within the second of its date.
            del self.headers["If-Modified-Since"]
            return super().send_head()

        def end_headers(self):
            self.send_header("Cache-Control", "no-cache")
            super().end_headers()

    write_mirror(tmp_path / "mirror")
    for name in ("old", "older", "part", "pip", "setuptools"):
        publish(tmp_path / "mirror/simple", name, {f"{name}.py": ""})
    publish(tmp_path / "mirror/simple", "new", {"new.py": ""}, requires=["part"])
    with serving(tmp_path / "mirror", Noting) as url:
        write("config/hpcenv/site.yaml", profile(url))
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        hpcenv.create(write("env.txt", "old\nolder\n"), python=python, name="env")
        asked.clear()
        yield tmp_path / "mirror/simple", asked


def versions(environment):
    return {
        package.name: package.version
        for package in environment.packages
        if package.name in ("new", "old", "older", "part")
    }


def test_what_is_new_is_the_newest_although_an_older_one_is_cached(index):
    folder, asked = index
    hpcenv.add("env", ["part"])
    hpcenv.uninstall("env", ["part"])
    publish(folder, "part", {"part.py": ""}, "2.0")
    publish(folder, "old", {"old.py": ""}, "2.0")
    assert versions(hpcenv.add("env", ["new"])) == {"new": "1.0", "old": "1.0", "older": "1.0", "part": "2.0"}
    assert not [path for path in asked if "/old" in path]


def test_a_package_that_must_move_gets_the_newest_version(index):
    folder, _ = index
    publish(folder, "old", {"old.py": ""}, "2.0")
    publish(folder, "picky", {"picky.py": ""}, requires=["old>1"])
    assert versions(hpcenv.add("env", ["picky"]))["old"] == "2.0"
