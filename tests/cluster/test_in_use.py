"""`clean`, `remove` and `repair` keep the build of every job, however it got in."""

import json
import os
import re
import subprocess
import time

import pytest

from tests.channel import write_channel
from tests.cluster.user import read_until, wait_until
from tests.conftest import PACKAGES
from tests.lab import tools
from tests.lab.cluster import Cluster

WORK = "touch $SLURM_JOB_ID.up; until [ -e go ]; do sleep .1; done; greet"
INITS = {"lmod": tools.LMOD_INIT, "modules": tools.ENVIRONMENT_MODULES_INIT}


def with_tiny_channel(user):
    write_channel(user.folder / "mirror/conda-forge", PACKAGES)
    profile = user.write("site.yaml", f"mirrors: {{conda: '{(user.folder / 'mirror').as_uri()}'}}\n")
    user.write("tool.yml", "dependencies: [greeter=1]\n")
    return user.having(HPCENV_SITE=profile, HPCENV_CACHE=user.folder / "cache")


@pytest.fixture
def owner(newcomer):
    yield with_tiny_channel(newcomer)
    (newcomer.folder / "go").touch()


def sbatch(user, script, *options):
    command = ("sbatch", "--parsable", "--output=%j.out", *options)
    return user.shell(*command, stdin=f"#!/bin/bash\n{script}\n").stdout.strip()


def output_at_the_end(user, job):
    wait_until(lambda: user.job_field(job, "State") in ("COMPLETED", "FAILED"))
    return (user.folder / f"{job}.out").read_text()


def hiding_this_hosts_processes(user):
    """The lab's nodes are this machine, where a job's processes would give its build away."""
    hidden = ("unshare", "--user", "--map-current-user", "--pid", "--fork", "--mount-proc")
    return type(user)(user.env, user.folder, (*user.through, *hidden))


def test_running_jobs_keep_their_builds(owner):
    owner.write("inner.sh", f'eval "$(hpcenv activate tool)"; {WORK}')
    use = f"module use {owner.folder}/store/modulefiles; module load tool; {WORK}"
    ways = {
        "run": f"hpcenv run tool -- sh -c '{WORK}'",
        "script in a script": "bash inner.sh",
        "lua": f". {INITS['lmod']}; {use}",
        "tcl in lmod": f". {INITS['lmod']}; {use.replace('store/modulefiles', 'tcl')}",
        "tcl": f". {INITS['modules']}; {use.replace('store/modulefiles', 'tcl')}",
    }
    paths = {}
    for script in ways.values():
        path = owner.json("create", "tool.yml", "--force")["path"]
        if not paths:
            owner.hpcenv("module", "tool", "--format", "lua")
            owner.hpcenv("module", "tool", "--format", "tcl", "-o", "tcl")
        job = sbatch(owner, script)
        wait_until((owner.folder / f"{job}.up").exists)
        paths[job] = path
    idle = owner.json("create", "tool.yml", "--force")["path"]
    removal = hiding_this_hosts_processes(owner).json("remove", "tool")
    assert removal["reasons"] == {path: f"job {job} uses it" for job, path in paths.items()}
    assert removal["deleted"] == [idle]
    (owner.folder / "go").touch()
    assert [output_at_the_end(owner, job).splitlines()[-1] for job in paths] == ["one"] * len(ways)
    assert sorted(owner.json("clean")["deleted"]) == sorted(paths.values())


@pytest.mark.parametrize("shell", ["bash", "tcsh"])
@pytest.mark.parametrize(("system", "language"), [("lmod", "lua"), ("lmod", "tcl"), ("modules", "tcl")])
def test_a_shell_that_loads_the_module_keeps_the_build(owner, system, language, shell):
    path = owner.json("create", "tool.yml")["path"]
    owner.hpcenv("module", "tool", "--format", language, "-o", "modules")
    lines = [f"source {INITS[system].with_name(shell)}", f"module use '{owner.folder}/modules'", "module load tool"]
    owner.write("session", "\n".join([*lines, "echo in", "read -r _" if shell == "bash" else "set x = $<", "greet\n"]))
    pipe, command = subprocess.PIPE, owner.command(shell, "session")
    with subprocess.Popen(command, env=owner.env, cwd=owner.folder, stdin=pipe, stdout=pipe, text=True) as session:
        assert session.stdout.readline() == "in\n"
        assert owner.json("remove", "tool")["reasons"] == {
            path: f"process {session.pid} ({shell}) on this host uses it"
        }
        assert session.communicate("\n")[0] == "one\n"


def test_queued_jobs_keep_the_builds_that_they_will_get(owner):
    unrelated = sbatch(owner, "true", "--hold")
    rendered = owner.json("create", "tool.yml")["path"]
    owner.write("steps/inner.sh", owner.hpcenv("render", "tool", "--", "greet").stdout)
    owner.write("steps/middle.sh", 'bash "$(dirname "$0")/inner.sh"')
    nested = sbatch(owner, "cd steps && bash ./middle.sh", "--hold")
    inherited = owner.json("create", "tool.yml", "--force")["path"]
    # Slurm's times are whole seconds. The heir needs a second of its own, or another job could be named in its place.
    time.sleep(1)
    inheriting = 'eval "$(hpcenv activate tool)"; sbatch --parsable --hold --output=%j.out --wrap greet'
    heir = owner.shell("bash", "-c", inheriting).stdout.strip()
    time.sleep(1)
    idle = owner.json("create", "tool.yml", "--force")["path"]
    by_name = sbatch(owner, "hpcenv run tool -- greet", "--hold")
    done = owner.hpcenv("remove", "tool", "--json")
    owner.shell("scancel", unrelated, by_name)
    owner.shell("scontrol", "release", f"{nested},{heir}")
    assert json.loads(done.stdout)["deleted"] == [idle]
    assert json.loads(done.stdout)["reasons"] == {
        rendered: f"the script of job {nested} names it",
        inherited: f"job {heir} was submitted while it was active, and may run in it",
    }
    assert f"job {by_name} will fail if tool does not exist" in done.stderr
    assert output_at_the_end(owner, nested).startswith("one\n")
    assert output_at_the_end(owner, heir) == "one\n"


def test_a_job_that_a_job_submitted_keeps_the_build_that_it_inherited(owner):
    path = owner.json("create", "tool.yml")["path"]
    first = sbatch(owner, 'eval "$(hpcenv activate tool)"; sbatch --parsable --hold --output=%j.out --wrap greet')
    second = output_at_the_end(owner, first).split()[-1]
    reasons = owner.json("remove", "tool")["reasons"]
    owner.shell("scontrol", "release", second)
    assert reasons == {path: f"job {second} was submitted by another job, and may run in it"}
    assert output_at_the_end(owner, second) == "one\n"


def test_a_requeued_job_keeps_the_build_that_it_inherited(owner):
    made = owner.json("create", "tool.yml")
    script = f"eval \"$(hpcenv activate tool)\"; sbatch --parsable --requeue --wrap '{WORK}'"
    job = owner.shell("bash", "-c", script).stdout.strip()
    wait_until((owner.folder / f"{job}.up").exists)
    # The shell's hold ended long before the requeue.
    (log,) = (owner.folder / "store/records" / made["build"] / "holds").iterdir()
    log.write_text("process far 1.1.1 100\nprocess far 1.1.1 100 200\n")
    owner.shell("scontrol", "requeuehold", job)
    wait_until(lambda: owner.job_field(job, "State") == "PENDING")
    kept = hiding_this_hosts_processes(owner).json("remove", "tool")["kept"]
    owner.shell("scancel", job)
    assert kept == [made["path"]]


def test_a_job_that_calls_a_script_through_a_variable_keeps_a_rendered_build(owner):
    path = owner.json("create", "tool.yml")["path"]
    owner.write("steps/inner.sh", owner.hpcenv("render", "tool", "--", "greet").stdout)
    unrelated, job = sbatch(owner, "python train.py $SEED", "--hold"), sbatch(owner, 'bash "$STEP"', "--hold")
    reasons = owner.json("remove", "tool")["reasons"]
    owner.shell("scancel", job)
    deleted = owner.json("clean")["deleted"]
    owner.shell("scancel", unrelated)
    assert reasons == {path: f"job {job} may run a script that was rendered for it"}
    assert deleted == [path]


def test_a_job_of_hpcenvs_keeps_the_build_of_a_script_that_it_calls(owner):
    old = owner.json("create", "tool.yml")["path"]
    owner.write("inner.sh", owner.hpcenv("render", "tool", "--", "greet").stdout)
    owner.hpcenv("create", "tool.yml", "--force")
    job = owner.json("submit", "tool", "--sbatch=--hold", "--", "bash", "inner.sh")["job_id"]
    reasons = owner.json("clean")["reasons"]
    owner.shell("scancel", job)
    assert reasons == {old: f"the script of job {job} names it"}


def test_a_job_that_could_not_write_its_hold_keeps_the_build(owner):
    made = owner.json("create", "tool.yml")
    (owner.folder / "store/records" / made["build"] / "holds").chmod(0o500)
    job = sbatch(owner, f"hpcenv run tool -- sh -c '{WORK}'")
    wait_until((owner.folder / f"{job}.up").exists)
    assert hiding_this_hosts_processes(owner).json("remove", "tool")["kept"] == [made["path"]]


def counting_calls(user):
    for program in ("squeue", "scontrol", "sacct", "sinfo"):
        shim = f'#!/bin/sh\necho {program} >>{user.folder}/calls\nexec {user.program(program)} "$@"\n'
        user.write(f"shims/{program}", shim).chmod(0o755)
    return user.having(PATH=f"{user.folder}/shims:{user.env['PATH']}")


def test_clean_asks_slurm_twice_however_many_jobs_there_are(owner):
    path = owner.json("create", "tool.yml")["path"]
    jobs = [owner.json("submit", "tool", "--sbatch=--hold", "--", "true")["job_id"] for _ in range(3)]
    jobs += [sbatch(owner, "true", "--hold") for _ in range(3)]
    owner.hpcenv("create", "tool.yml", "--force")
    kept = counting_calls(owner).json("clean")["kept"]
    owner.shell("scancel", *jobs)
    assert kept == [path]
    assert (owner.folder / "calls").read_text().split() == ["squeue", "scontrol"]
    assert owner.json("clean")["deleted"] == [path]


def test_an_update_and_clean_while_submit_asks_slurm_leave_its_job_a_build(owner):
    old = owner.json("create", "tool.yml")["path"]
    meanwhile = f"PATH='{owner.env['PATH']}'; mkdir once && hpcenv create tool.yml --force && hpcenv clean"
    shim = f'#!/bin/sh\n{{ {meanwhile}; }} >/dev/null 2>&1\nexec {owner.program("sinfo")} "$@"\n'
    owner.write("shims/sinfo", shim).chmod(0o755)
    slow = owner.having(PATH=f"{owner.folder}/shims:{owner.env['PATH']}")
    assert slow.hpcenv("submit", "tool", "-p", "cpu", "--wait", "--", "greet").stdout == "one\n"
    assert not os.path.exists(old)


def test_a_job_on_another_cluster_keeps_its_build_until_clean_runs_there(owner, lab):
    path = owner.json("create", "tool.yml")["path"]
    with Cluster(lab / "far", accounting=False, name="far") as far:
        there = owner.on(far)
        job = sbatch(there, f"hpcenv run tool -- sh -c '{WORK}'")
        wait_until((owner.folder / f"{job}.up").exists)
        assert f"job {job} on the cluster far may use it" in owner.json("remove", "tool")["reasons"][path]
        (owner.folder / "go").touch()
        assert output_at_the_end(there, job) == "one\n"
        assert there.json("clean")["deleted"] == [path]


def test_the_owner_of_a_shared_store_keeps_builds_for_other_users_jobs(owner, commoner):
    member = commoner("daemon")
    member = member.having(HPCENV_SITE=member.write("site.yaml", f"storage: {{shared: [{owner.folder}/store]}}\n"))
    owner.hpcenv("create", "tool.yml", "--name", "closed")
    assert "the owner of closed cannot see that job" in member.hpcenv("submit", "closed", "--", "true").stderr
    owner.shell("chmod", "+t", "store/records")
    first = owner.json("create", "tool.yml")["path"]
    running = sbatch(member, f"hpcenv run tool -- sh -c '{WORK}'")
    wait_until((member.folder / f"{running}.up").exists)
    second = owner.json("create", "tool.yml", "--force")["path"]
    waiting = member.json("submit", "tool", "--sbatch=--hold", "--", "greet")["job_id"]
    reasons = owner.json("remove", "tool")["reasons"]
    member.shell("scancel", running, waiting)
    assert reasons == {
        first: f"job {running} of daemon uses it",
        second: f"job {waiting} of daemon uses it",
    }
    wait_until(lambda: member.job_field(running, "State") == "CANCELLED")
    assert sorted(owner.json("clean")["deleted"]) == sorted([first, second])


def test_an_add_in_a_job_does_not_undo_a_remove(owner):
    owner.hpcenv("create", "tool.yml")
    with owner.start("add", "tool", "filler1", "--as-job", "--sbatch=--hold") as adding:
        job = re.search(r"submitted job (\d+)", read_until(adding, "submitted job"))[1]
        owner.hpcenv("remove", "tool")
        owner.shell("scontrol", "release", job)
        assert "tool was removed while this command ran" in adding.communicate()[1]
    assert owner.json("list")["environments"] == []
