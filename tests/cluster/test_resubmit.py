"""Running a job again, several nodes, a user's own log files, and commands with no job id or several."""

import pytest

from tests.cluster.user import User, wait_until

TASK = 'echo "$SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT"; [ -e mended ] || ((SLURM_ARRAY_TASK_ID % 3 == 0))'


def output_of(user, *arguments, status=0):
    return user.hpcenv(*arguments, status=status).stdout


def test_a_job_runs_again_in_its_folder_and_build_with_other_flags(newcomer):
    newcomer.write("work/env.yml", "name: again\ndependencies: [zlib]\n")
    newcomer.write("profile.yaml", "variables: {HF_TOKEN: hf_abcdefghijklmnopqrstuvwxyz}\n")
    newcomer.shell("true")
    worker = User(newcomer.env, newcomer.folder / "work")
    first = worker.json("create", "env.yml")
    command = 'echo "$PWD $CONDA_PREFIX $HF_TOKEN ${SLURM_MEM_PER_NODE-}:${SLURM_MEM_PER_CPU-} $SLURM_CPUS_PER_TASK"'
    flags = ("--mem=100", "-c2", "--site", newcomer.folder / "profile.yaml", "--wait")
    job = worker.json("submit", "again", *flags, "--", "bash", "-c", command)
    worker.json("add", "again", "bzip2")
    done = newcomer.hpcenv("resubmit", job["job_id"], "--mem-per-cpu=70", "--wait")
    assert done.stdout == f"{worker.folder} {first['path']} hf_abcdefghijklmnopqrstuvwxyz :70 2\n"
    assert "although again has changed" in done.stderr
    holders = newcomer.shell("grep", "-rl", "hf_abc", newcomer.folder / "store/jobs").stdout.split()
    assert {path.rpartition("/")[2] for path in holders} == {"secrets.sh", "stdout.log"}
    # Other tests install from the same cache.
    newcomer.hpcenv("clean", "--keep-cache")
    assert f"--to {first['build']}" in newcomer.error("resubmit", job["job_id"], status=1)["fix"]


@pytest.mark.parametrize("is_script", [False, True])
def test_only_the_failed_tasks_run_again(user, plain, is_script):
    user.write("job.sbatch", f"#!/bin/bash\n#SBATCH --array=0-4%3 --mem=100\n{TASK}\n")
    what = ("job.sbatch",) if is_script else ("plain", "--array=0-4%3", "--", "bash", "-c", TASK)
    job = user.json("submit", "--wait", *what, status=1)["job_id"]
    user.write("mended", "")
    again = user.json("resubmit", job, "--failed", "--mem-per-cpu=50", "--wait")
    assert sorted(output_of(user, "logs").splitlines()) == ["1| 1 of 5", "2| 2 of 5", "4| 4 of 5"]
    assert "no task" in user.error("resubmit", again["job_id"], "--failed")["message"]
    assert "no task" in user.error("resubmit", job, "--failed")["message"]
    assert "--failed" in user.error("resubmit", job, "--sbatch=--array=1")["fix"]
    assert user.json("resubmit", f"{job}_3", "--wait")["tasks"] == {"COMPLETED": 1}


def test_a_job_file_runs_again_with_its_files(user, plain):
    user.write("note.txt", "first")
    roles = "roles:\n  main:\n    command: cat $HPCENV_JOB_DIR/files/note.txt\n"
    user.write("job.yaml", f"environment: plain\nfiles: [note.txt]\n{roles}")
    job = user.json("submit", "job.yaml", "--wait")["job_id"]
    user.write("note.txt", "second")
    assert "first" in output_of(user, "resubmit", job, "-t5", "--wait")
    assert "job file" in user.error("resubmit", job, "--mem=1G")["fix"]


def test_a_job_of_plain_sbatch_is_refused_with_a_way_on(user):
    job = user.shell("sbatch", "--parsable", "--hold", "--wrap=true").stdout.strip()
    assert "hpcenv submit SCRIPT" in user.error("resubmit", job)["fix"]
    user.hpcenv("cancel", job)


def test_logs_go_where_the_user_says_and_are_still_found(user, plain):
    command = ("--", "sh", "-c", "echo out; echo 'ValueError: no' >&2; exit 3")
    job = user.json("submit", "plain", "-o", "new logs/%j.out", "-e", "%x.err", "--wait", *command, status=3)["job_id"]
    assert (user.folder / f"new logs/{job}.out").read_text() == "out\n"
    assert output_of(user, "logs") == "out\n"
    assert user.json("explain")["findings"][0]["where"].startswith(f"{user.folder}/plain.err")
    user.json("submit", "plain", "-o", "both.txt", "--wait", *command, status=3)
    assert output_of(user, "logs") == (user.folder / "both.txt").read_text() == "out\nValueError: no\n"


def test_cancel_goes_on_after_a_wrong_id(user, plain):
    first, second = (user.json("submit", "plain", "--sbatch=--hold", "--", "true")["job_id"] for _ in range(2))
    result = user.json("cancel", first, "99999", second, status=1)
    assert [job["state"] for job in result["jobs"]] == ["CANCELLED", "CANCELLED"]
    assert "99999" in result["problems"][0]


def test_each_node_gets_its_rank_and_its_gpus(user, plain):
    command = "echo $RANK $WORLD_SIZE $PET_NPROC_PER_NODE $JAX_LOCAL_DEVICE_IDS $HPCENV_ACTIVE $MASTER_PORT"
    flags = ("-N2", "--gres=gpu:2", "--distributed", "--wait")
    lines = sorted(output_of(user, "submit", "plain", *flags, "--", "bash", "-c", command).splitlines())
    port = lines[0].split()[-1]
    assert lines == [f"0 2 2 0,1 plain {port}", f"1 2 2 0,1 plain {port}"]


def test_a_task_that_fails_ends_the_others(user, plain):
    command = ("bash", "-c", "((RANK)) && exit 7; sleep 600")
    job = user.start("submit", "plain", "-N2", "-pcpu", "--distributed", "--wait", "--", *command)
    assert "FAILED" in job.communicate(timeout=120)[1]


@pytest.mark.parametrize(
    ("flags", "ending"),
    [(["--mem=200M"], "--mem=512M"), (["--mem-per-cpu=100M", "--array=0-1"], "--mem-per-cpu=256M --failed")],
)
def test_explain_ends_with_the_command_that_cures_a_memory_kill(user, plain, flags, ending):
    user.write("big.py", "import time; data = bytearray(b'x') * (300 << 20); time.sleep(4)")
    job = user.json("submit", "plain", *flags, "--", "python", "big.py")
    wait_until(lambda: user.json("usage")["ended"])
    command = output_of(user, "explain").splitlines()[-1].strip()
    assert command == f"hpcenv resubmit {job['job_id']} {ending}"
    user.shell("bash", "-c", f"{command} --wait")
    assert user.json("explain")["resubmit"] is None


def test_explain_ends_with_the_command_that_cures_a_time_limit(user, plain):
    job = user.json("submit", "plain", "--local", "-t", "0:02", "--wait", "--", "sleep", "3", status=143)
    command = user.json("explain")["resubmit"]
    assert command == job["resubmit"] == f"hpcenv resubmit {job['job_id']} --time=0:00:04"
    user.shell("bash", "-c", f"{command} --wait")


def test_resubmit_keeps_the_profile_and_names_the_variables_that_differ(user, plain):
    user.write("offline.yaml", "offline: true\n")
    first = User(user.env | {"LR": "0.5", "SSH_TTY": "/dev/pts/1"}, user.folder)
    command = ("sh", "-c", "echo $HF_HUB_OFFLINE")
    job = first.json("submit", "plain", "--site", "offline.yaml", "--wait", "--", *command)["job_id"]
    again = user.hpcenv("resubmit", job, "--wait")
    assert again.stdout == "1\n"
    assert f"differ from job {job}'s: LR\n" in again.stderr


def test_a_job_that_never_started_still_waits_for_the_job_before_it(user, plain):
    first = user.json("submit", "plain", "--sbatch=--hold", "--", "cat", "input")["job_id"]
    second = user.json("submit", "plain", "--after", first, "--", "true")["job_id"]
    user.hpcenv("cancel", first, second)
    assert f"job {first} ended as CANCELLED" in user.error("resubmit", second)["message"]
    again = user.json("resubmit", first, "--sbatch=--hold")["job_id"]
    last = user.json("resubmit", second)["job_id"]
    assert f"afterok:{again}" in user.shell("scontrol", "show", "job", last).stdout
    user.hpcenv("cancel", again, last)


@pytest.mark.parametrize("is_script", [False, True])
def test_a_log_with_a_fixed_name_never_shows_another_job(user, plain, is_script):
    user.write("job.sbatch", "#!/bin/bash\n#SBATCH -o train.log\necho run $SLURM_JOB_ID\n")
    what = ("job.sbatch",) if is_script else ("plain", "-o", "train.log", "--", "sh", "-c", "echo run $SLURM_JOB_ID")
    first = user.json("submit", "--wait", *what)["job_id"]
    second = user.json("resubmit", first, "--wait")["job_id"]
    third = user.json("submit", "--wait", *what)["job_id"]
    assert output_of(user, "logs", first) == f"run {first}\n"
    assert f"job {third} has overwritten" in output_of(user, "logs", second)
    assert output_of(user, "logs", third) == f"run {third}\n"


def test_cancel_takes_tasks_as_squeue_shows_them(user, plain):
    job = user.json("submit", "plain", "--array=1-4", "--sbatch=--hold", "--", "true")["job_id"]
    user.hpcenv("cancel", f"{job}_[1,3-4%2]")
    assert user.shell("squeue", "-rh", "-j", job, "-o", "%K").stdout == "2\n"
    user.hpcenv("cancel", job)


def test_an_option_after_a_command_with_no_separator_is_pointed_out(user, plain):
    assert "hpcenv takes -t for itself" in user.hpcenv("submit", "plain", "--dry-run", "echo", "-t", "5").stderr
    assert "takes" not in user.hpcenv("submit", "plain", "--dry-run", "--", "echo", "-t", "5").stderr
