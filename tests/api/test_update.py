"""lock, add, rollback, repair and clean, on a tiny channel."""

import os
import shutil
from pathlib import Path

import pytest

import hpcenv
from tests.channel import write_channel
from tests.conftest import PACKAGES

pytestmark = pytest.mark.usefixtures("mirror")


def versions(environment):
    return {package.name: package.version for package in environment.packages}


def edit(path, text):
    """As an editor does when told to write a read-only file."""
    mode = path.stat().st_mode
    path.chmod(0o644)
    path.write_text(text)
    path.chmod(mode)


def test_an_update_changes_only_what_is_asked_and_rollback_goes_back(cli, write, tmp_path):
    first = hpcenv.create("tool.yml")
    write_channel(tmp_path / "mirror/conda-forge", PACKAGES | {"base 2.0": ([], {"share/base": "2"})})
    shutil.rmtree(*tmp_path.glob("cache/repodata*"))
    write("tool.yml", "dependencies: [greeter=2, filler1]\n")
    assert "  + filler1 1.0 (conda)\n  ~ greeter 1.0 -> 2.0 (conda)\ntool is ready" in cli("create", "tool.yml").out
    second = hpcenv.info("tool")
    added = cli("add", "tool", "filler2", "--json").json
    assert added["changes"] == [{"name": "filler2", "manager": "conda", "before": None, "after": "1.0"}]
    assert "- filler2 1.0" in cli("rollback", "tool").out
    assert hpcenv.info("tool").build == second.build
    assert hpcenv.rollback("tool").build == first.build
    assert "no earlier build" in cli("rollback", "tool").err
    assert hpcenv.rollback("tool", to=added["build"]).build == added["build"]
    assert hpcenv.create("tool.yml").build == second.build
    assert versions(hpcenv.create("tool.yml", solve=True))["base"] == "2.0"


def test_a_conflict_names_both_lines(cli, write):
    answer = cli("create", write("bad.yml", "dependencies:\n  - base\n  - picky\n  - greeter=2\n"))
    assert "bad.yml:3: asks for picky" in answer.err
    assert "bad.yml:4: asks for greeter=2" in answer.err
    assert "bad.yml:2" not in answer.err
    assert (
        "x.yml:1: 'greeter=3' is not on conda-forge" in cli("create", write("x.yml", "dependencies: [greeter=3]")).err
    )


def test_an_exports_versions_give_way_and_each_is_said(cli, write):
    specs = ["greeter=1.0.7=gone_0", "base=0.9.0=gone_0", *(f"filler{number}=1.0=0" for number in range(9))]
    answer = cli("create", write("old.yml", f"dependencies: [{', '.join(specs)}]\n"))
    assert "took greeter 1.0, since greeter=1.0.7=gone_0" in answer.err
    assert "warning: " + f"{Path.cwd()}/old.yml:1: took base 1.0" in answer.err
    assert "filler" not in answer.err


def test_a_lock_gives_the_same_packages_through_another_mirror(cli, write, tmp_path, monkeypatch):
    first = hpcenv.create("tool.yml")
    assert cli("lock", "tool").out == hpcenv.lock("tool", "conda-lock.yml").file.read_text()
    write_channel(tmp_path / "elsewhere/conda-forge", {"greeter 3.0": ([], {})})
    for path in (tmp_path / "mirror/conda-forge/noarch").glob("*.bz2"):
        path.rename(tmp_path / "elsewhere/conda-forge/noarch" / path.name)
    write("config/hpcenv/site.yaml", f"mirrors: {{conda: '{(tmp_path / 'elsewhere').as_uri()}'}}\n")
    monkeypatch.setenv("HPCENV_HOME", str(tmp_path / "home2"))
    monkeypatch.setenv("HPCENV_CACHE", str(tmp_path / "cache2"))
    again = hpcenv.create("conda-lock.yml")
    assert (again.name, again.packages) == ("tool", first.packages)
    assert hpcenv.run("tool", ["sh", "-c", '[ "$MOOD" = "very good" ]']) == 0


@pytest.mark.parametrize("cached", [False, True])
def test_a_lock_with_another_hash_is_refused(cli, tmp_path, cached):
    lock = hpcenv.create("tool.yml").lock.read_text()
    sha256 = lock.rpartition("sha256: ")[2].split()[0]
    Path("conda-lock.yml").write_text(lock.replace(sha256, "f" * 64))
    if not cached:
        shutil.rmtree(tmp_path / "cache")
    answer = cli("create", "conda-lock.yml", "--name", "other")
    assert (answer.status, "greeter" in answer.err) == (1, True)


def test_an_explicit_list_is_checked_and_locked(cli, write, mirror):
    urls = [f"{mirror}/conda-forge/noarch/{name}-1.0-0.tar.bz2" for name in ("base", "greeter")]
    made = hpcenv.create(write("list.txt", "\n".join(["@EXPLICIT", *urls])))
    assert hpcenv.run("list", ["greet"]) == 0
    assert hpcenv.create(made.lock, name="again").packages == made.packages
    assert "does not have the hash" in cli("create", write("bad.txt", f"@EXPLICIT\n{urls[0]}#{'0' * 32}\n")).err


@pytest.mark.parametrize("harm", ["purge", "edit", "quiet edit", "gone"])
def test_damage_is_found_and_repaired_from_the_lock(cli, write, tmp_path, harm):
    old = hpcenv.create("tool.yml")
    assert hpcenv.repair("tool").build == old.build
    file, was = old.path / "share/base", (old.path / "share/base").stat()
    if harm == "purge":
        file.unlink()
        (tmp_path / "cache/conda/base-1.0-0/share/base").unlink()
    elif harm == "gone":
        shutil.rmtree(old.path)
    else:
        edit(file, "X")
    if harm == "quiet edit":
        os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))
    else:
        assert "hpcenv repair tool" in cli("verify", "tool").err
    write("tool.yml", "dependencies: [greeter=2]\n")
    new = hpcenv.repair("tool")
    assert (new.packages, (new.path / "share/base").read_text()) == (old.packages, "1")
    assert not old.path.exists()
    assert hpcenv.repair("tool").build == new.build


def test_a_changed_time_alone_is_no_damage(cli):
    made = hpcenv.create("tool.yml")
    (made.path / "share/base").touch()
    (report,) = cli("check", "tool", "--json").json["reports"]
    assert report["checks"][0] | {"detail": ""} == {"id": "files", "status": "pass", "detail": "", "fix": None}


def test_a_forced_edit_reaches_no_later_build(cli):
    edit(hpcenv.create("tool.yml").path / "share/base", "X")
    answer = cli("create", "tool.yml", "--name", "later", "--json")
    assert "the cache's copies of base had been changed" in answer.err
    assert Path(answer.json["path"], "share/base").read_text() == "1"
    assert "share/base is changed" in cli("check", "tool").out


def test_clean_frees_what_no_name_uses_and_rollback_still_works(cli, write, tmp_path):
    old = hpcenv.create("tool.yml")
    new = hpcenv.create(write("tool.yml", "dependencies: [greeter=2]\n"))
    foreseen = hpcenv.clean(dry_run=True)
    assert old.path.exists()
    done = hpcenv.clean()
    assert (done.deleted, done.cached_packages, done.freed_inodes) == ((old.path,), 1, foreseen.freed_inodes)
    assert sorted(path.name for path in (tmp_path / "cache/conda").glob("*0")) == ["base-1.0-0", "greeter-2.0-0"]
    assert (old.path.exists(), hpcenv.repair("tool").build) == (False, new.build)
    assert "nothing to free" in cli("clean").out
    back = hpcenv.rollback("tool")
    assert (back.packages, back.present) == (old.packages, True)


def test_clean_keeps_every_build_of_a_name_that_it_cannot_read(home):
    made = hpcenv.create("tool.yml")
    (home / "environments/tool.json").write_text("{")
    assert (hpcenv.clean().deleted, made.path.exists()) == ((), True)


def test_too_few_inodes_stop_an_install_before_its_download(cli, tmp_path, monkeypatch):
    real = os.statvfs
    monkeypatch.setattr(os, "statvfs", lambda path: os.statvfs_result((*real(path)[:5], 100, 3, 3, *real(path)[8:])))
    error = cli("create", "tool.yml", "--json").json["error"]
    assert ("inodes are needed" in error["message"], "--pack" in error["fix"]) == (True, True)
    assert not (tmp_path / "cache/conda").exists()
