"""Jobs with roles, and the shipped examples."""

import contextlib
import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.cluster.user import wait_until
from tests.lab import images


def processes_of(job, task="", program=""):
    marks = [f"HPCENV_JOB_DIR={job['folder']}\0", f"HPCENV_TASK={task}" if task else ""]
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            text = path.read_text(errors="replace")
            name = path.with_name("comm").read_text()
            if name.startswith(program) and all(mark in text for mark in marks):
                found.append(int(path.parent.name))
    return found


def accuracies(user, job):
    logs = user.hpcenv("logs", "-f", job["job_id"])
    assert user.job_field(job["job_id"], "State") == "COMPLETED", logs.stderr
    return [float(value) for value in re.findall(r"accuracy (\S+)", logs.stdout)]


def places(job, attempt=0):
    files = Path(job["folder"]).glob(f"attempt-{attempt}/*.address")
    return [dict(line.split() for line in path.read_text().splitlines()) for path in files]


def test_two_jobs_with_parameter_servers_share_nodes_and_one_survives_a_killed_worker(user, tf_cpu):
    calm, struck = (user.json("submit", "parameter-servers") for _ in range(2))
    wait_until(lambda: processes_of(struck, "worker-1", "python"))
    os.kill(processes_of(struck, "worker-1", "python")[0], signal.SIGKILL)
    for job in (calm, struck):
        found = accuracies(user, job)
        assert len(found) == 2
        assert min(found) >= 0.7
        assert {place["node"] for place in places(job)} == {"cpu01", "cpu02"}
        assert processes_of(job) == []
    assert len({place["http"] for job in (calm, struck) for place in places(job)}) == 8
    assert (len(places(calm, 1)), len(places(struck, 1))) == (0, 4)


@pytest.mark.parametrize(
    ("example", "flags", "workers"),
    [
        ("all-reduce-tensorflow", [], 2),
        pytest.param("all-reduce-pytorch", [], 2, marks=pytest.mark.slow),
        pytest.param("all-reduce-tensorflow", ["--env=tensorflow_cpu"], 2, marks=pytest.mark.slow),
        pytest.param("parameter-servers", ["--env=tensorflow_cpu"], 0, marks=pytest.mark.slow),
    ],
)
def test_an_example_trains_across_two_nodes(user, tf_cpu, example, flags, workers):
    job = user.json("submit", example, *flags)
    found = accuracies(user, job)
    assert min(found) >= 0.7
    assert len({place["node"] for place in places(job)}) == 2
    # Workers that really summed their gradients hold the same model.
    assert found.count(found[0]) >= workers


RECORDS = """
import io, os, numpy as np, tensorflow as tf
def feature(value):
    if isinstance(value, int):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))
sets = {"cifar/train.tfrecords": 0, "cifar/eval.tfrecords": 0, "net/train-00000": 300, "net/validation-00000": 300}
for name, first in sets.items():
    os.makedirs(os.path.dirname(name), exist_ok=True)
    with tf.io.TFRecordWriter(name) as writer:
        for label in [0, 1, 2] * 20:
            image = np.zeros((32, 32, 3), "uint8")
            image[..., label] = 255
            fields = {"image": image.tobytes(), "label": label}
            if first:
                fields = {"image/encoded": tf.io.encode_jpeg(image).numpy(), "image/class/label": first + label}
            features = tf.train.Features(feature={key: feature(value) for key, value in fields.items()})
            writer.write(tf.train.Example(features=features).SerializeToString())
"""


def test_the_single_node_example_learns_from_tfrecords_of_each_layout(user, tf_cpu):
    user.python("tf2.0_cpu", RECORDS)
    jobs = [user.json("submit", "classify", "--data", name, "--set", "STEPS=40") for name in ("cifar", "net")]
    assert [accuracies(user, job) for job in jobs] == [[1.0], [1.0]]


UNLIKE = """environment: plain
roles:
  ps: {command: 'echo $SLURM_CPUS_PER_TASK-$CUDA_VISIBLE_DEVICES; touch up; sleep 600', cpus: 3, environment: small}
  worker:
    tasks: 2
    gpus: 1
    command: until [ -e up ]; do sleep 0.1; done; echo $SLURMD_NODENAME-$CUDA_VISIBLE_DEVICES
"""


def test_unlike_roles_are_one_heterogeneous_job_and_each_task_has_its_own_gpu(user, plain, small_image):
    job = user.json("submit", user.write("job.yaml", UNLIKE), "--wait")
    said = {log["task"]: log["text"] for log in user.json("logs", job["job_id"], "--stdout")["logs"]}
    # Three CPUs are two whole cores.
    assert said["ps-0"] == "4-\n"
    assert said["worker-0"] != said["worker-1"]
    assert re.fullmatch(r"(gpu0\d-\d\n){2}", said["worker-0"] + said["worker-1"])
    assert "HetJobOffset=1" in user.shell("scontrol", "show", "job", job["job_id"]).stdout
    wait_until(lambda: not user.shell("squeue", "--noheader", "--name=job").stdout, 30)
    assert processes_of(job) == []


def test_unlike_roles_that_need_more_nodes_than_there_are_are_refused(user, plain):
    user.write("job.yaml", "environment: plain\nroles: {a: {command: x}, b: {command: x, tasks: 2, nodes: 2}}")
    assert "needs 3 in cpu, which has 2" in user.error("submit", "job.yaml")["message"]


def test_running_out_of_memory_is_not_retried(user, plain):
    hog = "echo ran; python -c \\\"import time; x = b'x' * 300_000_000; time.sleep(600)\\\""
    user.write("job.yaml", f'environment: plain\nretries: 3\nroles: {{a: {{memory: 50M, command: "{hog}"}}}}')
    job = user.json("submit", "job.yaml")["job_id"]
    assert user.json("logs", "-f", job)["state"] == "OUT_OF_MEMORY"
    assert user.hpcenv("logs", job, "--task=a").stdout == "ran\n"


STUBBORN = """environment: plain
retries: 1
roles:
  ps:
    command: (trap '' TERM; touch up-$HPCENV_ATTEMPT; sleep 600); echo ended
  worker:
    command: until [ -e up-$HPCENV_ATTEMPT ]; do sleep 0.1; done; [ $HPCENV_ATTEMPT = 1 ]
"""


def test_a_process_that_outlives_its_stopped_task_does_not_block_the_retry(user, plain):
    job = user.json("submit", user.write("job.yaml", STUBBORN))
    assert user.json("logs", "-f", job["job_id"])["state"] == "COMPLETED"
    assert len(places(job, 1)) == 2
    assert processes_of(job) == []


def test_an_openpai_job_pulls_its_image_and_runs_in_the_seeds_shape(newcomer, registry, tmp_path):
    images.publish(registry, "lab/python:1")
    site = f"mirrors: {{registries: {{default: 'http://{registry.address}'}}}}\n"
    site += f"openpai: {{default_fs: {tmp_path}/fs, gpu_types: {{Volta: v100}}}}\n"
    newcomer.write(
        "fs/code/main.py",
        """import os, socket, sys, time
if sys.argv[1] == "ps":
    server = socket.socket()
    server.bind(("", int(os.environ["PAI_CURRENT_CONTAINER_PORT"])))
    server.listen()
    while True:
        server.accept()[0].sendall(os.environ["PAI_TASK_ROLE_INDEX"].encode())
heard = ""
for host, port in (one.split(":") for one in os.environ["PAI_TASK_ROLE_ps_server_HOST_LIST"].split(",")):
    client = socket.socket()
    while client.connect_ex((host, int(port))):
        time.sleep(0.1)
    heard += client.recv(1).decode()
with open(os.path.join(os.environ["PAI_OUTPUT_DIR"], os.environ["PAI_TASK_ROLE_INDEX"]), "w") as file:
    file.write(heard + " " + os.environ["CUDA_VISIBLE_DEVICES"])
""",
    )
    each = {"taskNumber": 2, "memoryMB": 2000}
    roles = [
        each | {"name": "ps_server", "command": "python code/main.py ps"},
        each
        | {"name": "worker", "gpuNumber": 1, "minSucceededTaskCount": 2, "command": "touch x && python code/main.py w"},
    ]
    job = {"jobName": "pai", "image": "lab/python:1", "gpuType": "Volta", "taskRoles": roles}
    job |= {"codeDir": "$PAI_DEFAULT_FS_URI/code", "outputDir": "$PAI_DEFAULT_FS_URI/$PAI_JOB_NAME"}
    newcomer.hpcenv(
        "submit", newcomer.write("job.json", json.dumps(job)), "--site", newcomer.write("s.yaml", site), "--wait"
    )
    assert {path.read_text() for path in (tmp_path / "fs/pai").iterdir()} == {"01 0", "01 1"}


@pytest.mark.slow
def test_jax_finds_its_coordinator_unaided(user):
    code = "import jax; jax.distributed.initialize(); print('process', jax.process_index(), 'of', jax.process_count())"
    role = {"tasks": 2, "nodes": 2, "environment": "jax_cpu", "command": ["python", "-c", code]}
    said = user.hpcenv("submit", user.write("job.yaml", json.dumps({"roles": {"worker": role}})), "--wait").stdout
    assert sorted(re.findall(r"process (\d) of 2", said)) == ["0", "1"]
