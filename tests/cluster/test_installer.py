"""hpcenv from the real installer with no other Python, and from uv and pipx, with the commands of the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.conftest import ROOT
from tests.cluster.test_manual import blocks
from tests.cluster.test_modules import INITS
from tests.cluster.user import User, read_until, statuses, wait_until
from tests.lab import tools


@pytest.fixture(scope="module")
def installer(lab, clean_environment):
    command = [sys.executable, "-m", "tools.installer", lab / "installer/dist"]
    subprocess.run(command, cwd=ROOT, env=clean_environment | {"HPCENV_CACHE": str(tools.PACKAGE_CACHE)}, check=True)
    (path,) = (lab / "installer/dist").iterdir()
    yield path
    path.unlink()


def without_python(user, workstation_path):
    """The user with Slurm and the system's programs, but with no Python or hpcenv, and with ~/.local/bin on PATH."""
    programs = user.folder / "programs"
    programs.mkdir()
    for path in Path(workstation_path).iterdir():
        if not path.name.startswith(("python", "pip", "pypy")):
            (programs / path.name).symlink_to(path)
    home = user.folder / "my home"
    home.mkdir()
    path = f"{home}/.local/bin:{user.program('sbatch').parent}:{programs}"
    # The installed program must find the system's certificates by itself.
    variables = {name: value for name, value in user.env.items() if not value.startswith("/etc/ssl/")}
    user = User(variables, user.folder).having(HOME=home, PATH=path)
    user.shell("bash", "-c", "command -v python python3 hpcenv", status=1)
    return user


@pytest.fixture
def bare_user(newcomer, workstation_path, installer):
    (newcomer.folder / "dist").symlink_to(installer.parent)
    user = without_python(newcomer, workstation_path)
    build, install = blocks("install.md")[1].splitlines()
    assert build.startswith("make dist")
    user.shell("sh", "-c", install)
    yield user
    user.shell("rm", "-r", "my home")


def test_it_creates_and_verifies_beside_the_settings_of_another_python(bare_user):
    user_site = "my home/.local/lib/python3.14/site-packages"
    bare_user.write(f"{user_site}/usercustomize.py", "raise SystemExit('read ~/.local')")
    bare_user.write("other/json.py", "raise SystemExit('read PYTHONPATH')")
    user = bare_user.having(PYTHONHOME="/another/python", PYTHONPATH=bare_user.folder / "other")
    user.write("stamp", "")
    user.hpcenv("create", "tf2.0_cpu")
    (report,) = user.json("verify", "tf2.0_cpu")["reports"]
    assert statuses(report)["training"] == "pass"
    assert user.shell("find", "my home/.local/lib/hpcenv", "-newer", "stamp").stdout == ""


def test_it_runs_a_local_job_in_a_session_of_its_own(bare_user):
    bare_user.hpcenv("create", bare_user.write("tiny.yml", "dependencies: [python=3.7]\n"))
    code = "import os; print(os.getsid(0))"
    output = bare_user.hpcenv("submit", "tiny", "--local", "--wait", "--", "python", "-c", code).stdout
    assert int(output) != os.getsid(0)


def test_it_trusts_the_systems_certificates_and_no_temporary_folder(bare_user):
    code = (
        "import ssl, hpcenv.provision.network as n; print(n.system_ca(), ssl.get_default_verify_paths().openssl_cafile)"
    )
    output = bare_user.shell("my home/.local/lib/hpcenv/current/bin/python3", "-I", "-c", code).stdout
    trusted, built_in = output.split()
    assert trusted == "/etc/ssl/certs/ca-certificates.crt"
    assert built_in.startswith("/dev/null/")


def test_a_queued_install_job_outlasts_the_version_that_submitted_it(bare_user, installer):
    user, local = bare_user, bare_user.folder / "my home/.local"
    old = (local / "lib/hpcenv/current").resolve()
    user.write("tiny.yml", "dependencies: [python=3.7]\n")
    with user.start("create", "tiny.yml", "--as-job", "--sbatch=--begin=now+1hour") as child:
        job = re.search(r"job (\d+)", read_until(child, "submitted job"))[1]
        child.kill()
    assert str(old) in user.shell("scontrol", "write", "batch_script", job, "-").stdout
    # With one file fewer, the installed version differs from the installer's.
    (old / "LICENSES.txt").unlink()
    user.shell("sh", installer, "--delete-old", local)
    assert old.is_symlink()
    user.shell("scontrol", "update", f"job={job}", "starttime=now")
    wait_until(lambda: user.job_field(job, "State") in ("COMPLETED", "FAILED"))
    assert user.python("tiny", "print(6 * 7)") == "42"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small file system")
@pytest.mark.parametrize(
    ("option", "message"),
    [("size=20m", "disk may be full"), ("nr_inodes=200", "No space left"), ("noexec", "Permission denied")],
)
def test_a_disk_that_cannot_hold_it_is_left_empty(superuser, installer, option, message):
    script = f"mkdir disk; mount -t tmpfs -o {option} tmpfs disk; sh {installer} disk || find disk ! -type d"
    done = superuser.shell("unshare", "--mount", "sh", "-ec", script)
    assert message in done.stderr
    assert done.stdout == ""


@pytest.mark.slow
def test_a_central_install_serves_an_unprivileged_user_through_its_module(superuser, commoner, installer, lab):
    apps, nobody = lab / "apps", commoner("nobody")
    (superuser.folder / "dist").symlink_to(installer.parent)
    (steps,) = blocks("administration.md")
    superuser.having(APPS=apps).shell("bash", "-ec", f"umask 077\n{steps}")
    nobody.write("tiny.yml", "dependencies: [python=3.7]\n")
    steps = f". {INITS['lmod']}; module use {apps}/modulefiles; module load hpcenv; "
    steps += "command -v hpcenv; hpcenv site show; hpcenv create tiny.yml; hpcenv verify"
    output = nobody.shell("bash", "-ec", steps).stdout
    assert f"{apps}/hpcenv/bin/hpcenv" in output
    assert f"{apps}/hpcenv/etc/site.yaml" in output


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["uv", "pipx"])
def test_a_tool_installs_it_from_a_clone(newcomer, program, workstation_path, tool):
    subprocess.run(["git", "clone", "--quiet", "--no-hardlinks", ROOT, newcomer.folder / "clone"], check=True)
    uv = program.with_name("uv")
    home = newcomer.folder / "home"
    user = newcomer.having(HOME=home, UV_PYTHON_DOWNLOADS="never", UV_SYSTEM_CERTS=1, PATH=f"{uv.parent}:/usr/bin:/bin")
    if tool == "pipx":
        user.shell("uv", "venv", "pipx")
        user.shell("uv", "pip", "install", "--python=pipx", "pipx")
        # pipx uses uv if it finds one.
        user = user.having(PATH=f"{user.folder}/pipx/bin:/usr/bin:/bin")
    (line,) = [line for line in blocks("install.md")[0].splitlines() if line.startswith(tool)]
    user.shell("sh", "-c", f"cd clone; {line}")
    user.shell("rm", "-rf", "clone")

    user = newcomer.having(PATH=f"{home}/.local/bin:{newcomer.program('sbatch').parent}:{workstation_path}")
    user.hpcenv("create", user.write("tiny.yml", "dependencies: [python=3.7, {pip: [six]}]\n"))
    (report,) = user.json("verify", "tiny")["reports"]
    assert "pass" in statuses(report).values()
    user.shell("rm", "-rf", "home")
