"""A job is its cluster, its id and its folder."""

import json
import os
import re
from pathlib import Path

import pytest

from tests.cluster.user import wait_until
from tests.lab.cluster import Cluster

HOLD = "--sbatch=--hold"
NEW_KEYS = ("submitted_from", "accepted", "after")


def submit(user, *words):
    return user.json("submit", "own", *words)


def with_own_python(newcomer, program):
    newcomer.hpcenv("adopt", "own", "--prefix", program.parents[1])
    return newcomer


def states(user):
    return {job["name"]: job["state"] for job in user.json("jobs")["jobs"]}


def plain_job(user, *options):
    return user.shell("sbatch", "--parsable", *options).stdout.strip()


def as_the_release_wrote_it(job, **fields):
    path = Path(job["folder"], "job.json")
    record = {key: value for key, value in json.loads(path.read_text()).items() if key not in NEW_KEYS}
    path.write_text(json.dumps(record | fields))


def without(user, program):
    """The same user, for whom one of Slurm's commands fails."""
    user.write(f"broken/{program}", "#!/bin/sh\necho 'error: Socket timed out' >&2; exit 1\n").chmod(0o755)
    return user.having(PATH=f"{user.folder}/broken:{user.env['PATH']}")


@pytest.fixture(scope="module")
def pair(lab):
    same_ids = {"FirstJobId": 1}
    with (
        Cluster(lab / "j1", name="near", settings=same_ids) as near,
        Cluster(lab / "j2", name="far", beside=near, settings=same_ids | {"MaxArraySize": 11}) as far,
    ):
        yield near, far


@pytest.fixture
def users(newcomer, program, pair):
    """One user on the login nodes of two clusters, which are about to give the same id."""
    near, far = (with_own_python(newcomer, program).on(pair[0]), newcomer.on(pair[1]))
    ids = [int(plain_job(user, "--hold", "--wrap=true")) for user in (near, far)]
    for user, last_id in zip((near, far), ids, strict=True):
        for _ in range(max(ids) - last_id):
            plain_job(user, "--hold", "--wrap=true")
    yield near, far
    for user in (near, far):
        user.shell("scancel", f"--user={user.name}")


def test_each_login_node_takes_its_own_clusters_job(users):
    near, far = users
    first = submit(near, "-J", "first", "--", "sh", "-c", "echo near; exec sleep 600")
    second = submit(far, "-J", "second", "--wait", "--", "echo", "far")
    job = first["job_id"]
    assert second["job_id"] == job
    assert [one["cluster"] for one in near.json("jobs")["jobs"]] == ["near", "far"]
    wait_until(lambda: near.hpcenv("logs", job).stdout == "near\n")
    assert far.hpcenv("logs", job).stdout == "far\n"
    assert near.hpcenv("logs", job, "--clusters", "far").stdout == "far\n"
    assert near.json("explain", job)["state"] == "RUNNING"
    assert near.json("explain", job, "-M", "far")["state"] == "COMPLETED"
    follower = submit(near, "--after", job, "--", "true")["job_id"]
    assert near.job_field(follower, "Dependency").startswith(f"afterok:{job}")
    assert far.json("cancel", job)["state"] == "COMPLETED"
    assert near.job_field(job, "State") == "RUNNING"
    assert near.json("cancel", job)["state"] == "CANCELLED"


@pytest.mark.parametrize(
    ("variables", "flags"),
    [
        ({"SLURM_CLUSTERS": "far"}, []),
        ({"SBATCH_CLUSTERS": "far"}, []),
        ({"SLURM_CLUSTERS": "near"}, ["--clusters", "far"]),
        ({}, ["--sbatch=-M far"]),
    ],
)
def test_a_job_is_followed_to_the_cluster_that_it_went_to(users, variables, flags):
    near, far = users
    bystander = plain_job(near, "--hold", "--wrap=true")
    job = submit(near.having(**variables), HOLD, *flags, "--", "true")
    assert (job["job_id"], job["cluster"]) == (bystander, "far")
    assert states(near) == {"own": "PENDING"}
    assert near.json("cancel", bystander)["state"] == "CANCELLED"
    assert far.job_field(bystander, "State") == "CANCELLED"
    assert near.job_field(bystander, "State") == "PENDING"


def test_the_variable_does_not_send_cancel_to_another_job(users):
    near, far = users
    job = submit(near, HOLD, "--", "true")["job_id"]
    assert plain_job(far, "--hold", "--wrap=true") == job
    assert near.having(SLURM_CLUSTERS="far").json("cancel", job)["state"] == "CANCELLED"
    assert far.job_field(job, "State") == "PENDING"


def test_two_live_jobs_with_one_id_are_not_guessed_between(users):
    near, _ = users
    job = submit(near, "-J", "here", HOLD, "--", "true")["job_id"]
    submit(near, "-J", "there", HOLD, "-M", "far", "--", "true")
    assert near.error("cancel", job)["fix"] == "add --clusters far or --clusters near"
    near.hpcenv("cancel", job, "--clusters", "far")
    assert states(near) == {"here": "PENDING", "there": "CANCELLED"}


def test_a_list_of_clusters_follows_the_job_of_after(users):
    near, far = users
    first = submit(near, HOLD, "-M", "far", "--", "true")["job_id"]
    assert "on the cluster far" in near.error("submit", "own", "--after", first, "--", "true")["message"]
    assert submit(near, "-M", "near,far", "--after", first, "--", "true")["cluster"] == "far"
    far.shell("scontrol", "release", first)
    job = submit(near, "-M", "near,far", "--wait", "--", "srun", "printenv", "SLURM_CLUSTER_NAME")
    assert Path(job["folder"], "stdout.log").read_text() == f"{job['cluster']}\n"


def test_a_record_of_the_release_is_found_where_the_variable_sent_it(users):
    near, far = users
    bystander = plain_job(near, "--hold", "--wrap=true")
    redirected = near.having(SLURM_CLUSTERS="far")
    as_the_release_wrote_it(submit(redirected, HOLD, "--", "true"), cluster="near")
    assert states(near) == {"own": "UNKNOWN"}
    assert states(redirected) == {"own": "PENDING"}
    redirected.hpcenv("cancel", bystander)
    assert far.job_field(bystander, "State") == "CANCELLED"
    assert near.job_field(bystander, "State") == "PENDING"


def test_the_clusters_name_need_not_be_in_the_main_file(users):
    near, _ = users
    settings = Path(near.env["SLURM_CONF"]).read_text()
    included = near.write("name.conf", "ClusterName=near\n")
    indirect = near.write("slurm.conf", re.sub(r"(?m)^ClusterName=.*", f"Include {included}", settings))
    assert submit(near.having(SLURM_CONF=indirect), HOLD, "--", "true")["cluster"] == "near"


def test_a_refusal_over_the_size_of_an_array_names_the_limit(users):
    near, _ = users
    assert "MaxArraySize is 11" in near.error("submit", "own", "-M", "far", "--array=0-11", "--", "true")["fix"]


@pytest.mark.parametrize("accounting", [False, True])
def test_a_reused_id_changes_nothing_of_the_old_job(newcomer, program, lab, accounting):
    with Cluster(lab / f"j{3 + accounting}", accounting=accounting) as cluster:
        user = with_own_python(newcomer, program).on(cluster)
        failed = submit(user, "-J", "failed", "--", "sh", "-c", "exit 3")
        done = submit(user, "-J", "done", "--", "true")
        lost = submit(user, "-J", "lost", HOLD, "--", "true")
        wait_until(lambda: all(Path(job["folder"], "exit_status").exists() for job in (failed, done)))
        as_the_release_wrote_it(failed, cluster=None)
        cluster.stop()
        cluster.start()
        assert plain_job(user, "-J", "failed", "--wrap=true") == failed["job_id"]
        assert plain_job(user, "--hold", "--wrap=true") == done["job_id"]
        assert plain_job(user, "-J", "lost", "--hold", "--wrap=true") == lost["job_id"]
        wait_until(lambda: user.job_field(failed["job_id"], "State") == "COMPLETED")
        assert user.json("cancel", lost["job_id"])["state"] == "UNKNOWN"
        assert user.job_field(lost["job_id"], "State") == "PENDING"
        user.shell("scancel", lost["job_id"])
        assert states(user) == {"failed": "FAILED", "done": "COMPLETED", "lost": "UNKNOWN"}
        assert user.json("explain", failed["folder"])["exit_code"] == 3
        assert "ended as FAILED" in user.error("submit", "own", "--after", failed["job_id"], "--", "true")["message"]
        follower = submit(user, "--after", done["job_id"], "--", "true")["job_id"]
        assert user.job_field(follower, "Dependency").startswith(f"afterok:{done['job_id']}")


@pytest.mark.parametrize("accounting", [False, True])
def test_a_reused_id_means_the_newer_plain_job(newcomer, program, lab, accounting):
    with Cluster(lab / f"j{6 + accounting}", accounting=accounting) as cluster:
        user = with_own_python(newcomer, program).on(cluster)
        job = submit(user, "-J", "old", "--wait", "--", "echo", "old")["job_id"]
        assert user.hpcenv("logs", job).stdout == "old\n"
        cluster.lose_state()
        assert plain_job(user, "-J", "new", "--hold", "--wrap=echo new; exit 3") == job
        assert f"`scancel {job}`" in user.hpcenv("cancel", job).stderr
        assert "newer job of yours" in user.hpcenv("resubmit", job, "--wait").stderr
        user.shell("scontrol", "release", job)
        logs = user.hpcenv("logs", job, "--follow")
        assert logs.stdout == "new\n"
        assert "earlier job" in logs.stderr
        assert user.json("usage", job)["state"] == "FAILED"
        assert user.json("explain", job)["exit_code"] == 3


def test_the_last_job_is_hpcenvs_own_even_if_its_id_is_reused(newcomer, program, lab):
    with Cluster(lab / "j8", accounting=False) as cluster:
        user = with_own_python(newcomer, program).on(cluster)
        job = submit(user, "--wait", "--", "echo", "old")["job_id"]
        cluster.lose_state()
        assert plain_job(user, "--hold", "--wrap=true") == job
        assert user.hpcenv("logs").stdout == "old\n"
        assert user.json("usage")["state"] == user.json("explain")["state"] == "COMPLETED"
        with cluster.without_controller():
            assert user.hpcenv("logs", job).stdout == "old\n"


@pytest.fixture(scope="module")
def forgetful(lab):
    with Cluster(lab / "j5", accounting=False) as cluster:
        yield cluster


def forget(cluster):
    cluster.stop()
    cluster.start()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk")
def test_a_job_that_succeeds_on_a_full_disk_is_unknown(newcomer, program, forgetful, tmp_path):
    disk = tmp_path / "small"
    disk.mkdir()
    newcomer.as_root().shell("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk)
    try:
        user = with_own_python(newcomer.having(HPCENV_HOME=disk / "store"), program).on(forgetful)
        running = submit(user, "-J", "running", "--", "sh", "-c", "touch up; until [ -e go ]; do sleep 0.1; done")
        queued = submit(user, "-J", "queued", HOLD, "--", "touch", "result")["job_id"]
        wait_until((user.folder / "up").exists)
        user.shell("sh", "-c", 'cat /dev/zero >"$0"; touch go', disk / "filler")
        user.shell("scontrol", "release", queued)
        wait_until(lambda: not user.shell("squeue", "--noheader").stdout)
        forget(forgetful)
        (disk / "filler").unlink()
        assert (user.folder / "result").exists()
        assert states(user) == {"running": "UNKNOWN", "queued": "UNKNOWN"}
        assert str(disk) in user.hpcenv("jobs").stdout
        assert user.json("logs", "--follow", queued)["state"] == "UNKNOWN"
        assert str(disk) in user.json("explain", running["job_id"])["findings"][0]["cause"]
        assert "not known whether" in user.error("submit", "own", "--after", queued, "--", "true")["message"]
    finally:
        newcomer.as_root().shell("umount", "--lazy", disk)


def test_a_forgotten_job_is_cancelled_only_with_evidence(newcomer, program, forgetful):
    user = with_own_python(newcomer, program).on(forgetful)
    array = submit(user, "-J", "array", HOLD, "--array=0-1", "--", "true")["job_id"]
    first = submit(user, "-J", "first", HOLD, "--", "true")
    second = submit(user, "-J", "second", "--after", first["job_id"], "--", "true")["job_id"]
    submit(user, "-J", "third", "--after", second, "--", "true")
    record = Path(first["folder"], "job.json").read_text()
    user.hpcenv("cancel", f"{array}_1")
    user.hpcenv("cancel", first["job_id"])
    # As if Slurm had been too slow for `cancel` to see the job end.
    Path(first["folder"], "job.json").write_text(record)
    forget(forgetful)
    jobs = user.json("jobs")["jobs"]
    assert jobs[0]["tasks"] == {"UNKNOWN": 1, "CANCELLED": 1}
    assert [job["state"] for job in jobs[1:]] == ["CANCELLED"] * 3


def test_accounting_knows_the_tasks_that_never_started(users):
    near, _ = users
    job = submit(near, HOLD, "--array=0-2", "--", "true")["job_id"]
    near.shell("scancel", job)
    wait_until(lambda: "CANCELLED" in near.shell("sacct", "-nPX", "-j", job, "-o", "State").stdout)
    near.write("bin/squeue", "#!/bin/sh\n").chmod(0o755)
    later = near.having(PATH=f"{near.folder}/bin:{near.env['PATH']}")
    assert later.json("jobs")["jobs"][0]["tasks"] == {"CANCELLED": 3}


def test_nothing_is_cancelled_while_squeue_does_not_answer(users):
    near, _ = users
    job = submit(near, HOLD, "--", "true")["job_id"]
    assert "does not answer" in without(near, "squeue").error("cancel", job, status=1)["message"]
    assert near.job_field(job, "State") == "PENDING"
