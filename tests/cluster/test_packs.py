"""Packed and imported environments: mounted, unpacked on nodes with scratch of their own, and with no network."""

import os
from pathlib import Path

import pytest

from tests.cluster.user import User, wait_until

SMALL = "dependencies: [python=3.7, {pip: [tabulate]}]\n"
MOUNTS = "print(open('/proc/mounts').read().count('fuse.squashfuse'))"


def local_profile(user, folder, more=""):
    return user.having(HPCENV_SITE=user.write("site.yaml", f"storage: {{node_local: '{folder}'}}\n{more}"))


@pytest.fixture(scope="module")
def packer(commoner, island):
    """A user with no privileges on the cluster with no network, who packed `small` while they still had one."""
    user = local_profile(commoner("nobody", on=island), island.scratch, "pack: true\n")
    online = User(user.env, user.folder, user.through[len(island.login) :])
    assert online.json("create", user.write("small.yml", SMALL))["packed"]
    return user


def test_it_is_a_handful_of_inodes(packer):
    store = packer.folder / ".local/share/hpcenv"
    folders = [store / name for name in ("builds", "records", "environments")]
    paths = [store, *folders, *(path for folder in folders for path in folder.rglob("*"))]
    assert len({path.lstat().st_ino for path in paths}) <= 20


def test_each_node_unpacks_once_and_every_task_gets_in(packer, island):
    show = 'echo "$SLURMD_NODENAME $(echo a b | tabulate -f plain) $(stat -c %i "$CONDA_PREFIX/bin/tabulate")"'
    script = packer.hpcenv(
        "render", "small", "-N", "2", "-p", "cpu", "--ntasks-per-node", "2", "--", "srun", "sh", "-c", show
    )
    first = sorted(line for line in packer.batch(script.stdout).splitlines() if "a  b" in line)
    assert [line.split()[0] for line in first] == ["cpu01", "cpu01", "cpu02", "cpu02"]
    assert sorted(line for line in packer.batch(script.stdout).splitlines() if "a  b" in line) == first
    assert [len(list(island.scratch_of(node).glob("*/*.ready"))) for node in ("cpu01", "cpu02", "gpu01")] == [1, 1, 0]

    assert (
        "usage"
        in packer.hpcenv("run", "small", "--", "srun", "-p", "gpu", "-w", "gpu01", "tabulate", "-h").stdout.lower()
    )
    inner = ["sbatch", "-p", "gpu", "-w", "gpu02", "-o", "inner.out", "--wrap", "python -c 'import tabulate; print(1)'"]
    packer.hpcenv("run", "small", "--", *inner)
    wait_until(lambda: (packer.folder / "inner.out").exists() and (packer.folder / "inner.out").read_text())
    assert (packer.folder / "inner.out").read_text() == "1\n"


def test_a_copy_that_a_cleaner_thinned_is_unpacked_again(packer, island):
    prefix = Path(packer.python("small", "import sys; print(sys.prefix)"))
    for name in (".hpcenv-paths", "bin/tabulate"):
        (prefix / name).unlink()
    assert (
        packer.shell("sh", "-c", 'eval "$(hpcenv activate small)"; command -v tabulate').stdout
        == f"{prefix}/bin/tabulate\n"
    )


def test_another_user_gets_their_own_copy_and_never_a_strangers(packer, commoner, island):
    member = commoner("daemon", on=island)
    shared = member.write("site.yaml", f"storage: {{shared: ['{packer.folder}/.local/share/hpcenv']}}\n")
    member, own = member.having(HPCENV_SITE=shared), island.scratch / "hpcenv-0000000001"
    packer.shell("mkdir", "-m", "777", own)
    assert "not a private folder of yours" in member.hpcenv("run", "small", "--", "true", status=1).stderr
    own.rmdir()
    assert str(own) in member.hpcenv("run", "small", "--", "sh", "-c", 'head -n 2 "$(command -v tabulate)"').stdout

    packer.hpcenv("export", "small", "-o", "small.tar")
    member.hpcenv("import", packer.folder / "small.tar", "--name", "mine")
    assert "usage" in member.hpcenv("run", "mine", "--", "tabulate", "-h").stdout.lower()


@pytest.mark.skipif(not os.access("/dev/fuse", os.W_OK), reason="this user may not mount")
def test_it_is_mounted_for_one_command_and_every_verb_works(superuser, lab):
    scratch = lab / "mounts"
    scratch.mkdir()
    user = local_profile(superuser, scratch)
    made = user.json("create", user.write("small.yml", SMALL), "--pack")
    assert user.python("small", f"import tabulate; {MOUNTS}") == "1"
    assert "1\n" in user.batch(user.hpcenv("render", "small", "--", "python", "-c", MOUNTS).stdout)
    assert list(scratch.glob("*/*/conda-meta")) == []
    survive = "import os, signal; signal.signal(15, lambda *_: 0); os.killpg(0, 15); import tabulate; print('alive')"
    assert user.shell("setsid", "-w", "hpcenv", "run", "small", "--", "python", "-c", survive).stdout == "alive\n"
    user.hpcenv("run", "small", "--", "sh", "-c", "(sleep 1.5; tabulate -h >later.txt) >/dev/null 2>&1 &")
    wait_until(lambda: (user.folder / "later.txt").exists() and (user.folder / "later.txt").read_text(), 20)
    waits = user.shell("hpcenv", "run", "small", "--", "python", "-c", "import os; os.wait()", status=1)
    assert "ChildProcessError" in waits.stderr
    wait_until(lambda: not any(made["path"].encode() in line for line in command_lines()), 10)
    assert user.hpcenv("run", "small", "--", "srun", "python", "-c", MOUNTS).stdout == "0\n"

    assert user.json("add", "small", "termcolor")["packed"]
    assert user.json("rollback", "small")["build"] == made["build"]
    Path(made["path"]).chmod(0o644)
    with open(made["path"], "r+b") as image:
        image.write(b"spoilt")
    assert "repair" in user.error("verify", "small", status=1)["fix"]
    assert user.json("repair", "small")["packed"]
    user.hpcenv("remove", "small")
    compile_caches = scratch / f"hpcenv-compiled-{os.geteuid()}"
    assert [path.name for path in scratch.glob("*/*") if path.parent != compile_caches] == ["lock"]


def command_lines():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            yield path.read_bytes()
        except OSError:
            continue


def test_a_packed_and_an_imported_tensorflow_train_with_no_network(newcomer, island, tmp_path):
    user = local_profile(newcomer, island.scratch)
    user.write("lean.txt", "tensorflow==2.0\nprotobuf<3.21\nh5py<3\nnumpy<1.20\n")
    user.hpcenv("create", "lean.txt")
    user.hpcenv("export", "lean", "-o", "lean.tar")
    user.hpcenv("create", "lean.txt", "--pack", "--name", "packed")
    offline = (
        User(user.env, tmp_path, (*island.login, *user.through)).on(island).having(HPCENV_CACHE=tmp_path / "empty")
    )
    assert "cannot read the conda channel" in offline.error("add", "lean", "--conda", "six", status=1)["message"]
    offline.hpcenv("import", "lean.tar", "--name", "imported")
    reports = offline.having(HPCENV_PACK="unpack").json("verify", "packed", "imported", "-N", "2")["reports"]
    assert [report["metrics"]["accuracy"] > 0.7 for report in reports] == [True, True]
    assert [report["metrics"]["all_reduce"]["processes"] for report in reports] == [2, 2]
    for node in ("cpu01", "cpu02"):
        assert list(island.scratch_of(node).glob("*/packed-*.ready"))
