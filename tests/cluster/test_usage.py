"""`usage` on real Slurm, against what each job's program knows of itself."""

import json
from pathlib import Path

import pytest

from tests.cluster.user import User, wait_until

# It holds MEGABYTES in WORKERS forked processes, each of which computes for two seconds, and prints its own figures.
WORK = """
import json, os, resource, sys, time
megabytes, workers = map(int, sys.argv[1:])
data = bytearray(b"x") * (megabytes << 20)
for _ in range(workers):
    if not os.fork():
        while time.process_time() < 2: pass
        time.sleep(3)
        os._exit(0)
for _ in range(workers): os.wait()
while not workers and time.process_time() < 3: pass
time.sleep(3)
print(json.dumps({"cpu": sum(os.times()[:4]), "memory": resource.getrusage(0).ru_maxrss / 1024}), flush=True)
"""


@pytest.fixture
def worker(user, plain):
    user.write("work.py", WORK)
    return user


def own_figures(user: User, job_id):
    lines = user.hpcenv("logs", job_id, "--stdout").stdout.splitlines()
    return [json.loads(line[line.index("{") :]) for line in lines if "{" in line]


def ended(user: User, job_id):
    wait_until(lambda: not user.shell("squeue", "--noheader", f"--jobs={job_id}").stdout)
    return user.json("usage", job_id)


def assert_agrees(usage, figures):
    assert usage["cpu_seconds"] == pytest.approx(sum(task["cpu"] for task in figures), rel=0.1)
    assert usage["memory_peak_mb"] == pytest.approx(max(task["memory"] for task in figures), rel=0.1)


@pytest.mark.parametrize("name", ["cluster", "cluster_without_accounting"])
def test_the_figures_are_right_and_the_suggested_flags_run_the_job(worker, request, name):
    user = worker.on(request.getfixturevalue(name))
    done = user.hpcenv("submit", "plain", "--mem", "8G", "-t", "60", "--wait", "--", "python", "work.py", 300, 2)
    assert done.stderr.splitlines()[-1].startswith("used: time 0:00:")
    usage = user.json("usage")
    assert_agrees(usage, [json.loads(done.stdout)])
    assert (usage["memory_requested_mb"], usage["time_limit_seconds"]) == (8192, 3600)
    # This cluster would kill the job at 512M, since it counts the shared pages three times.
    assert usage["suggested"] == ["--mem=1536M", "--time=0:10:00"]
    again = user.json("resubmit", usage["job_id"], *usage["suggested"], "--wait")
    assert again["state"] == "COMPLETED"
    assert again["usage"]["memory_requested_mb"] == 1536
    assert again["usage"]["suggested"] == []


def test_after_a_memory_kill_it_suggests_more(worker):
    job = worker.json("submit", "plain", "--mem", "200M", "--", "python", "work.py", 300, 0)
    usage = ended(worker, job["job_id"])
    assert usage["state"] == "OUT_OF_MEMORY"
    assert usage["memory_peak_mb"] is None or usage["memory_is_lower_bound"]
    assert usage["suggested"] == ["--mem=512M"]
    assert worker.json("resubmit", job["job_id"], *usage["suggested"], "--wait")["state"] == "COMPLETED"


def test_an_array_that_fails_in_two_ways_and_the_job_that_waits_for_it(worker, plain):
    command = f"[ $SLURM_ARRAY_TASK_ID = 1 ] && exit 3; {plain['path']}/bin/python work.py 600 0"
    own = worker.json("submit", "plain", "--mem=50M", "--array=1-2", "--", "bash", "-c", command)["job_id"]
    follower = worker.json("submit", "plain", "--after", own, "--", "true")["job_id"]
    other = worker.shell("sbatch", "--parsable", "--mem=50M", "--array=1-2", "--wrap", command).stdout.strip()
    for job_id in (own, other):
        usage = ended(worker, job_id)
        assert [task["state"] for task in usage["tasks"]] == ["FAILED", "OUT_OF_MEMORY"]
        assert usage["memory_peak_mb"] > 50
        causes = [finding["cause"].partition(": ")[0] for finding in worker.json("explain", job_id)["findings"]]
        assert causes == ["task 2 (OUT_OF_MEMORY)", "task 1 (FAILED, exit status 3)"]
    assert "may not help task 1" in worker.json("explain", own)["notes"][-1]
    ended(worker, follower)
    (finding,) = worker.json("explain", follower)["findings"]
    assert f"hpcenv explain {own}" in finding["fix"]


def test_every_kind_of_job_is_measured(worker, cluster_without_accounting):
    worker.write("own.sh", "#!/bin/bash\n#SBATCH --mem-per-cpu=2G\nsrun python work.py 200 0\n")
    worker.write("two.sh", "#!/bin/bash\n#SBATCH -N 2 --mem=4G\nsrun python work.py 200 0\n")
    roles = "{big: {command: python work.py 300 0, memory: 4G}, small: {command: python work.py 100 0, memory: 4G}}"
    worker.write("roles.yaml", f"environment: plain\nroles: {roles}\n")
    bare, work = worker.on(cluster_without_accounting), ("--", "python", "work.py", 200, 0)
    script = bare.json("submit", "own.sh", "--env", "plain")["job_id"]
    blind = bare.json("submit", "two.sh", "--env", "plain")["job_id"]
    ranks = bare.json("submit", "plain", "-N", 2, "--distributed", *work)["job_id"]

    usage = ended(bare, script)
    assert_agrees(usage, own_figures(bare, script))
    assert "--mem-per-cpu=256M" in usage["suggested"]

    usage = ended(bare, blind)
    assert usage["cpu_is_lower_bound"]
    assert usage["memory_is_lower_bound"]
    assert not any("mem" in flag for flag in usage["suggested"])

    usage = ended(bare, ranks)
    assert [task["node"] for task in usage["tasks"]] == ["cpu01", "cpu02"]
    assert usage["tasks"][1]["memory_peak_mb"] == pytest.approx(own_figures(bare, ranks)[0]["memory"], rel=0.1)
    assert usage["cpu_seconds"] == pytest.approx(sum(task["cpu"] for task in own_figures(bare, ranks)), rel=0.2)

    # Only now, since the two clusters have one name and use the same ids.
    steps = worker.json("submit", "two.sh", "--env", "plain")["job_id"]
    array = worker.json("submit", "plain", "--array", "0-1", *work)["job_id"]
    with_roles = worker.json("submit", "roles.yaml")["job_id"]
    ended(worker, steps)
    wait_until(lambda: "sacct" in worker.json("usage", steps)["sources"])
    assert_agrees(worker.json("usage", steps), own_figures(worker, steps))

    usage = ended(worker, array)
    assert_agrees(usage, own_figures(worker, array))
    assert_agrees(worker.json("usage", f"{array}_1"), own_figures(worker, f"{array}_1"))

    usage = ended(worker, with_roles)
    assert [task["task"] for task in usage["tasks"]] == ["big-0", "small-0"]
    assert usage["tasks"][1]["memory_peak_mb"] == pytest.approx(115, rel=0.1)
    assert usage["suggested"] == ["--time=0:10:00"]
    assert "For the role small, `memory: 512M` in the job file is enough." in usage["advice"]


def test_a_plain_job_gets_what_slurm_has(worker, plain):
    command = f"{plain['path']}/bin/python work.py 300 0; until [ -e stop ]; do sleep 1; done"
    job_id = worker.shell("sbatch", "--parsable", "--mem=4G", "--wrap", command).stdout.strip()
    wait_until(lambda: own_figures(worker, job_id))
    running = worker.json("usage", job_id)
    worker.write("stop", "")
    assert "sstat" in running["sources"]
    assert running["memory_peak_mb"] == pytest.approx(own_figures(worker, job_id)[0]["memory"], rel=0.1)
    assert running["suggested"] == []
    wait_until(lambda: worker.json("usage", job_id)["sources"] == ["sacct"])
    usage = worker.json("usage", job_id)
    assert_agrees(usage, own_figures(worker, job_id))
    assert usage["memory_requested_mb"] == 4096


def test_only_a_running_jobs_own_gpu_counts(worker, standin_driver):
    user = worker.having(PATH=f"{standin_driver}:{worker.env['PATH']}", STANDIN_USE="95:20000 0:3")
    jobs = [user.json("submit", "plain", "--gres", "gpu:v100:1", "--", "sleep", "99") for _ in range(2)]
    try:
        wait_until(lambda: any(gpu["readings"] > 2 for gpu in user.json("usage", jobs[1]["job_id"])["gpus"]))
        busy, idle = (user.json("usage", job["job_id"]) for job in jobs)
    finally:
        user.hpcenv("cancel", *(job["job_id"] for job in jobs))
    assert [(gpu["utilization_mean"], gpu["memory_peak_mb"]) for gpu in busy["gpus"]] == [(95, 20000)]
    assert busy["advice"] == []
    assert [(gpu["utilization_mean"], gpu["memory_peak_mb"]) for gpu in idle["gpus"]] == [(0, 3)]
    assert idle["advice"][0].startswith("Its GPU was idle so far.")
    wait_until(lambda: "finished=1" in Path(jobs[0]["folder"], "usage/task.").read_text(), seconds=20)
