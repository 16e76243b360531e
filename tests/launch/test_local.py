"""Jobs on a machine with no Slurm."""

import json
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest
import yaml

import hpcenv
from hpcenv.launch.logs import Tail
from hpcenv.spec.job import JobRecord
from hpcenv.store.jobs import Jobs
from hpcenv.store.layout import Layout
from tests.cluster.user import wait_until


@pytest.fixture
def tool(mirror, cli):
    assert cli("create", "tool.yml").status == 0
    yield
    for job in hpcenv.list_jobs().jobs:
        hpcenv.cancel(job.job_id)


@pytest.fixture
def roles(tool, cli, write):
    """Run a job file to its end."""

    def run(roles, *flags, status=0, **keys):
        write("job.yaml", yaml.safe_dump({"environment": "tool", "roles": roles, **keys}, sort_keys=False))
        answer = cli("submit", "job.yaml", "--wait", "--json", *flags)
        assert answer.status == status, answer.err + answer.out
        return answer.json

    return run


def text_of(job, task, stream="stdout"):
    return Path(job["folder"], f"{task}.{stream}.log").read_text()


def test_wait_gives_the_commands_streams_and_status(tool, cli):
    answer = cli("submit", "tool", "--wait", "--", "sh", "-c", "greet; echo $MOOD >&2; exit 7")
    assert (answer.status, answer.out) == (7, "one\n")
    assert "very good" in answer.err
    (job,) = cli("jobs", "--json").json["jobs"]
    assert (job["state"], job["exit_code"]) == ("FAILED", 7)
    assert {"job.sh", "tool.conda-lock.yml", "stdout.log", "stderr.log"} <= set(os.listdir(job["folder"]))
    assert Path(job["folder"]).stat().st_mode & 0o077 == 0
    again = cli("logs", job["job_id"])
    assert (again.out, again.err) == ("one\n", "very good\n")
    assert cli("logs", job["job_id"], "--stderr").out == "very good\n"


def test_an_array_keeps_to_its_throttle(tool, cli):
    alone = "mkdir busy && sleep 0.2 && rmdir busy && echo task $SLURM_ARRAY_TASK_ID"
    job = cli("submit", "tool", "--array=1-5:2%1", "--wait", "--json", "--", "sh", "-c", alone).json
    assert job["tasks"] == {"COMPLETED": 3}
    assert cli("logs", job["job_id"]).out == "1| task 1\n3| task 3\n5| task 5\n"
    assert cli("logs", f"{job['job_id']}_3").out == "task 3\n"


def test_cancel_ends_a_job_and_those_that_follow_it(tool, cli):
    first = cli("submit", "tool", "--", "sh", "-c", "echo $$ >pid.part; mv pid.part pid; exec sleep 600").out.strip()
    second = cli("submit", "tool", "--after", first, "--", "touch", "ran").out.strip()
    wait_until(Path("pid").exists)
    assert cli("remove", "tool", "--json").json["kept"]
    assert cli("cancel", first, "--json").json["state"] == "CANCELLED"
    assert hpcenv.wait(second).state == "CANCELLED"
    assert not Path("ran").exists()
    assert not Path("/proc", Path("pid").read_text().strip()).exists()


def test_a_job_keeps_to_its_time_limit(tool, cli):
    assert cli("submit", "tool", "-t", "0:01", "--wait", "--json", "--", "sleep", "600").json["state"] == "TIMEOUT"


def test_the_profiles_variables_and_staged_data_arrive(tool, cli, write, tmp_path):
    write("data set/a", "hello\n")
    (tmp_path / "node").mkdir()
    site = write("site.yaml", f"variables: {{HF_HUB_OFFLINE: 1}}\nstorage: {{node_local: {tmp_path}/node}}\n")
    show = 'cat "$HPCENV_STAGE/data set/a"; echo $HF_HUB_OFFLINE; dirname "$HPCENV_STAGE"'
    answer = cli("submit", "tool", "--site", site, "--stage", "data set", "--wait", "--", "sh", "-c", show)
    assert answer.out == f"hello\n1\n{tmp_path}/node\n"
    assert set(os.listdir(tmp_path / "node")) <= {f"hpcenv-compiled-{os.geteuid()}"}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["submit", "tool"], "no command follows"),
        (["submit", "clasify"], "did you mean 'classify'"),
        (["submit", "tool", "--array=5-1", "--", "true"], "has no tasks"),
        (["submit", "tool", "--array=0-999999", "--", "true"], "over 100,000"),
        (["submit", "tool", "--stage=nothing", "--", "true"], "no such file"),
        (["submit", "tool", "--requeue", "--", "true"], "only Slurm"),
        (["submit", "tool", "--after=9", "--", "true"], "did not submit a job 9"),
        (["submit", "classify", "--env=tool", "--mem=1G"], "give each role its own"),
        (["submit", "classify", "--env=tool", "--set=A B=1"], "not a variable's name"),
        (["logs", "12"], "`hpcenv jobs` lists"),
        (["shell", "tool"], "needs a terminal"),
        (["serve", "jupyter", "tool"], "hpcenv add tool jupyterlab"),
    ],
)
def test_a_wrong_request_leaves_no_job(tool, cli, home, arguments, said):
    answer = cli(*arguments)
    assert answer.status == 2
    assert said in answer.err
    assert not list(home.glob("jobs/*"))


DUMP = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]


def test_each_task_is_told_of_the_others_in_each_frameworks_words(roles):
    job = roles(
        {
            "ps": {"tasks": 2, "command": DUMP, "background": False},
            "worker": {"tasks": 2, "command": DUMP, "ports": {"extra": 2}},
            "chief": {"command": DUMP, "variables": {"OWN": "it's"}},
        }
    )
    seen = {task: json.loads(text_of(job, task)) for task in ("ps-0", "ps-1", "worker-0", "worker-1", "chief-0")}
    at = {task: f"{one['HPCENV_ADDRESS']}:{one['HPCENV_PORT']}" for task, one in seen.items()}
    assert len(set(at.values())) == 5
    worker = seen["worker-1"]
    assert json.loads(worker["TF_CONFIG"]) == {
        "cluster": {
            "chief": [at["chief-0"]],
            "worker": [at["worker-0"], at["worker-1"]],
            "ps": [at["ps-0"], at["ps-1"]],
        },
        "task": {"type": "worker", "index": 1},
    }
    assert [seen[task].get("RANK") for task in seen] == [None, None, "1", "2", "0"]
    assert (worker["WORLD_SIZE"], worker["JAX_NUM_PROCESSES"], worker["JAX_PROCESS_ID"]) == ("3", "3", "2")
    assert worker["JAX_COORDINATOR_ADDRESS"] == f"127.0.0.1:{seen['chief-0']['HPCENV_PORT_master']}"
    assert worker["PADDLE_TRAINER_ENDPOINTS"].split(",") == [at["chief-0"], at["worker-0"], at["worker-1"]]
    assert (worker["TRAINING_ROLE"], seen["ps-0"]["TRAINING_ROLE"]) == ("TRAINER", "PSERVER")
    assert len(worker["HPCENV_PORT_extra"].split(",")) == 2
    assert (seen["chief-0"]["OWN"], worker.get("OWN")) == ("it's", None)


FIRST = '[ "$HPCENV_TASK_INDEX" = 0 ]'


@pytest.mark.parametrize(
    ("given", "status"),
    [
        ({"ps": {"command": "sleep 600"}, "worker": {"tasks": 2, "command": "true"}}, 0),
        ({"ps": {"command": "exit 4"}, "worker": {"command": "sleep 600"}}, 4),
        ({"a": {"tasks": 2, "command": f"{FIRST} || sleep 600", "min_succeeded": 1}}, 0),
        ({"a": {"tasks": 2, "command": f"{FIRST} && exit 3; sleep 600"}}, 3),
        ({"a": {"tasks": 2, "command": f"{FIRST} || exit 3", "min_failed": 2}}, 0),
        ({"a": {"tasks": 2, "command": "exit 3", "min_failed": 2}}, 3),
        ({"a": {"tasks": 2, "command": "exit 3", "min_failed": 0}}, 0),
        ({"a": {"command": "! mkdir once", "retries": 1}}, 0),
    ],
)
def test_completion_rules(roles, given, status):
    assert roles(given, status=status)["state"] == ("FAILED" if status else "COMPLETED")


def test_a_retry_starts_every_task_again(roles):
    job = roles(
        {"a": {"tasks": 2, "command": f"{FIRST} || sleep 600; echo $HPCENV_ATTEMPT; exit 9"}}, retries=2, status=9
    )
    assert text_of(job, "a-0") == "0\n1\n2\n"


def openpai(tmp_path, **role):
    main = {"name": "main", "command": "true"} | role
    job = {
        "jobName": "x",
        "image": "a/b",
        "taskRoles": [main],
        "codeDir": "code",
        "outputDir": f"{tmp_path}/$PAI_JOB_NAME",
    }
    return json.dumps(job)


def test_an_openpai_job_gets_its_code_and_a_place_to_write(tool, cli, write, tmp_path):
    write(
        "code/run.sh",
        "echo $PAI_TASK_ROLE_main_HOST_LIST $PAI_CONTAINER_HOST_web_PORT_LIST >$PAI_OUTPUT_DIR/$PAI_TASK_INDEX",
    )
    ports = [{"label": "web", "portNumber": 2}]
    write("job.json", openpai(tmp_path, taskNumber=2, command="touch code/new && sh code/run.sh", portList=ports))
    assert cli("submit", "job.json", "--env=tool", "--wait").status == 0
    (hosts, web), (same, other) = ((tmp_path / "x" / name).read_text().split() for name in "01")
    assert hosts == same
    assert len({*hosts.replace("127.0.0.1:", "").split(","), *web.split(","), *other.split(",")}) == 6
    assert os.listdir(tmp_path / "code") == ["run.sh"]


def test_a_fixed_port_that_is_taken_fails_with_its_cause(tool, cli, write, tmp_path):
    write("code/run.sh", "")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        write("job.json", openpai(tmp_path, portList=[{"label": "web", "beginAt": port}]))
        answer = cli("submit", "job.json", "--env=tool", "--wait")
    assert answer.status == 75
    assert f"port {port} is in use" in answer.err


def test_a_secret_of_version_2_stays_out_of_the_script(tool, cli, write):
    write(
        "job.yaml",
        """protocolVersion: 2
name: two
prerequisites: [{name: base, type: dockerimage, uri: a/b}]
parameters: {epochs: 010}
secrets: {token: "it's hidden"}
taskRoles:
  train:
    dockerImage: base
    commands: ['echo <% $parameters.epochs %>', 'echo "<% $secrets.token %>"']
""",
    )
    job = cli("submit", "job.yaml", "--env=tool", "--wait", "--json").json
    assert text_of(job, "train-0") == "010\nit's hidden\n"
    assert "hidden" not in Path(job["folder"], "job.sh").read_text()


def test_a_long_history_is_listed_the_same_from_its_summary(cli, home):
    jobs = Jobs(Layout(home))
    folders = [jobs.new_folder("batch") for _ in range(120)]
    for number, folder in enumerate(folders):
        jobs.save(folder, JobRecord(builds=(), owner="", job_id=str(number), state="FAILED"), durable=False)
    first = cli("jobs", "--json").json["jobs"]
    assert [job["job_id"] for job in first] == [str(number) for number in range(120)]
    (folders[1].path / "job.json").write_text("not read again")
    shutil.rmtree(folders[0].path)
    assert cli("jobs", "--json").json["jobs"] == first[1:]
    assert cli("jobs", "--last=2", "--json").json["jobs"] == first[-2:]
    Layout(home).job_summaries.write_text("damaged")
    assert cli("jobs", "--json").json["jobs"] == first[2:]


def test_another_jobs_last_words_are_not_this_ones(tool, cli):
    said = "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 1 ***\nslurmstepd: error: oom-kill in StepId=7.batch"
    assert (
        cli("submit", "tool", "--wait", "--json", "--", "sh", "-c", 'echo "$0" >&2; exit 2', said).json["state"]
        == "FAILED"
    )


def test_only_slurms_word_on_memory_stops_the_retries_and_set_wins(roles):
    role = {"command": "echo $RATE; echo error: out of memory >&2; exit 3", "variables": {"RATE": "own"}}
    job = roles({"a": role}, "--set=RATE=given", retries=1, status=3)
    assert (job["state"], text_of(job, "a-0")) == ("FAILED", "given\ngiven\n")


def test_a_job_from_a_task_does_not_take_its_rank(roles):
    inner = f"{sys.executable} -m hpcenv submit tool --wait -- sh -c 'echo $RANK-$MASTER_PORT'"
    assert text_of(roles({"a": {"command": inner}}), "a-0") == "-\n"


@pytest.mark.parametrize("count", [0, 1, 2, 9])
def test_the_last_lines_are_whole(tmp_path, count):
    lines = [b"a\n", b"b" * 200_000 + b"\n", b"c" * 70_000 + b"\n"]
    (tmp_path / "log").write_bytes(whole := b"".join(lines))
    (tail := Tail(None, "stdout", tmp_path / "log")).skip_to_last(count)
    assert whole[tail.offset :] == b"".join(lines[max(3 - count, 0) :])
