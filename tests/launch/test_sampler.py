"""The sampler in real job scripts, on this machine."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import hpcenv
from hpcenv.launch import samples
from hpcenv.render.scripts import job_script
from hpcenv.spec.job import Array, Job, JobFolder, Step
from hpcenv.spec.site import Site
from tests.cluster.user import wait_until

pytestmark = pytest.mark.usefixtures("home")
WITH_GPUS = {"PATH": f"{Path(__file__).parents[1] / 'standins'}:{os.environ['PATH']}"}
BURN = "import time\nwhile time.process_time() < {}: pass\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "it's a job").mkdir()
    return JobFolder(path=tmp_path / "it's a job")


@pytest.fixture
def start(folder):
    def start_script(*command, array=None, **variables):
        job = Job(steps=(Step(command=command),), folder=folder, array=array and Array(spec=array))
        if not folder.script.exists():
            samples.install_sampler(job, folder, Site())
            folder.script.write_text(job_script(job))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(["bash", folder.script], env=os.environ | variables, process_group=0, **pipes)

    return start_script


@pytest.fixture
def measure(start, folder):
    def last_run(*command, **variables):
        assert start(*command, **variables).communicate() == (b"", b"")
        return samples.read_runs(folder)[-1]

    return last_run


def processes_of(folder):
    mark = os.fsencode(f"HPCENV_JOB_DIR={folder.path}\0")
    return subprocess.run(
        ["grep", "-lsF", mark[:-1], *Path("/proc").glob("*/environ")], capture_output=True, check=False
    ).stdout


def test_children_too_short_to_be_seen_count_once(measure, tmp_path):
    loop = 'for i in $(seq 25); do "$0" -S -c "$1"; done; times >"$2"'
    run = measure("bash", "-c", loop, sys.executable, BURN.format(0.05), str(tmp_path / "times"))
    known = sum(float(word.removeprefix("0m").removesuffix("s")) for word in (tmp_path / "times").read_text().split())
    assert run.cpu_seconds == pytest.approx(known, rel=0.1)


def test_an_orphan_counts_and_a_stranger_does_not(measure):
    orphan = "data = bytearray(b'x') * (200 << 20)\n" + BURN.format(1) + "time.sleep(2); open('done', 'w')"
    script = '(setsid "$0" -c "$1" &); until [ -e done ]; do sleep 0.5; done; sleep 1'
    with subprocess.Popen(["sh", "-c", 'sleep 0.5; "$0" -c "$1"', sys.executable, BURN.format(0.7)]):
        run = measure("sh", "-c", script, sys.executable, orphan)
    assert run.cpu_seconds == pytest.approx(1, abs=0.15)
    assert run.memory_mb == pytest.approx(215, rel=0.1)


def test_a_peak_between_two_samples_counts(measure):
    run = measure(sys.executable, "-c", "import time; bytearray(b'x') * (300 << 20); time.sleep(2.5)")
    assert run.memory_mb == pytest.approx(310, rel=0.1)


@pytest.mark.parametrize(
    ("devices", "use", "expected"),
    [
        ("1", "90:9000 20:700", [(20, 700)]),
        ("GPU-00000000-0000-0000-0000-000000000002,0", "90:9000 20:700", [(20, 700), (90, 9000)]),
        ("1,0", "90:9000 20:700", [(20, 700), (90, 9000)]),
        ("1,2", "90:9000 20:700", [(90, 9000), (20, 700)]),
        ("3", "90:9000", [(90, 9000)]),
        ("5", "90:9000 20:700", [(None, None)]),
        ("MIG-0000", "90:9000", [(None, None)]),
        ("0", "[N/A]:9000", [(None, None)]),
        ("", "90:9000", []),
        ("-1", "90:9000", []),
    ],
)
def test_only_the_jobs_own_gpus_count(measure, devices, use, expected):
    run = measure("sleep", "1.5", CUDA_VISIBLE_DEVICES=devices, STANDIN_USE=use, **WITH_GPUS)
    assert [(gpu.utilization_mean, gpu.memory_peak_mb) for gpu in run.gpus] == expected


def test_an_nvidia_smi_that_hangs_is_ended_with_the_job(measure, folder):
    run = measure("sleep", "3", CUDA_VISIBLE_DEVICES="0", STANDIN_USE="hang", **WITH_GPUS)
    assert (run.gpu_problem, run.is_finished, run.gpus[0].utilization_mean) == ("hung", True, None)
    wait_until(lambda: not processes_of(folder), seconds=3)


def test_a_full_disk_does_not_change_the_job(start, folder):
    job = start("sh", "-c", 'ln -sf /dev/full "$HPCENV_JOB_DIR/usage/task..part"; echo out; exit 7')
    assert job.communicate() == (b"out\n", b"")
    assert job.returncode == 7


@pytest.mark.parametrize("name", ["KILL", "STOP"])
def test_a_sampler_that_is_killed_or_stuck_does_not_change_the_job(start, folder, name):
    find = 'grep -l "usage/sample[r].sh" $(printf "/proc/%s/cmdline " $(ps -o pid= --ppid $PPID)) | cut -d/ -f3'
    began = time.monotonic()
    job = start("sh", "-c", f"sleep 0.5; kill -s {name} $({find}) && sleep 0.2 && exit 7")
    assert job.communicate() == (b"", b"")
    assert job.returncode == 7
    assert time.monotonic() - began < 10
    wait_until(lambda: not processes_of(folder), seconds=3)


def test_it_ends_when_the_jobs_shell_is_killed(start, folder):
    with start("sleep", "2") as job:
        wait_until(lambda: samples.read_runs(folder))
        job.kill()
    wait_until(lambda: not processes_of(folder), seconds=10)


def test_it_outlasts_a_signal_to_the_whole_job(start, folder):
    job = start("sleep", "60")
    wait_until(lambda: samples.read_runs(folder))
    os.killpg(job.pid, signal.SIGTERM)
    job.communicate(timeout=30)
    assert job.returncode == 143
    assert samples.read_runs(folder)[0].is_finished


def test_a_job_ends_when_its_shell_and_its_command_get_a_signal_together():
    """About one time in a hundred, bash loses the command's status, and would wait for the sampler instead."""
    script = (Path(__file__).parents[2] / "templates/wait.sh.j2").read_text()
    script += """
        trap 'signalled=1' TERM
        coproc sampler { trap '' TERM; read; }
        sh -c 'sleep 0.01; kill -s TERM 0; exit 143' & child=$!
        wait_for_child
        exit "$result"
    """
    for _ in range(300):
        assert subprocess.run(["bash", "-c", script], process_group=0, timeout=30, check=False).returncode == 143


def test_a_second_run_keeps_the_first(measure, folder):
    for _ in range(2):
        measure(sys.executable, "-S", "-c", BURN.format(0.3))
    assert [round(run.cpu_seconds, 1) >= 0.3 for run in samples.read_runs(folder)] == [True, True]


def test_a_large_array_leaves_one_file_for_each_node(start, folder):
    for task in "012":
        start("true", array="0-999", SLURM_ARRAY_TASK_ID=task).communicate()
    (path,) = (folder.path / "usage").glob("[nt]*")
    path.write_text(path.read_text() + "\nformat=1 task=3 node=cut-short")
    assert [run.task for run in samples.read_runs(folder)] == ["0", "1", "2"]


def test_weeks_of_rows_fit_in_a_small_file_and_keep_the_peak(measure, folder):
    measure("true")
    functions, _, _ = (folder.path / "usage/sampler.sh").read_text().partition("for ((samples = 0")
    month = """
        for ((now = 100; now < 259200000; now += 1 + now / 500)); do
            cpu=$((now * 2)) memory=$((now > 9000 && now < 9100 ? 921600 : 1024))
            ((memory <= row_memory)) || row_memory=$memory
            ((now - row_start < row_length)) || add_row
        done
        cpu=$((now * 2))
        save
    """
    (folder.path / "usage/month.sh").write_text(functions + month)
    subprocess.run(["bash", folder.path / "usage/month.sh", str(os.getpid()), "month"], check=True)
    (run,) = (run for run in samples.read_runs(folder) if run.task == "month")
    assert (folder.path / "usage/task.month").stat().st_size < 5000
    assert 60 <= len(run.timeline) <= 120
    assert max(point.memory_mb for point in run.timeline) == 900
    assert {point.cpus for point in run.timeline} == {2}


def test_the_command_shows_a_local_job(mirror, cli, monkeypatch):
    for name, value in (WITH_GPUS | {"STANDIN_USE": "90:9000 0:3"}).items():
        monkeypatch.setenv(name, value)
    cli("create", "tool.yml")
    assert "no job" in cli("usage").err
    job = hpcenv.submit("tool", ["sleep", "6"], resources=hpcenv.Resources(gpus="2"), local=True, wait=True)
    text = cli("usage").out
    assert "90% of Tesla V100-PCIE-32GB" in text
    assert "███" in text
    assert "It used only 1 of its 2 GPUs." in text
    assert "has no task 4" in cli("usage", f"{job.job_id}_4").err
    short = hpcenv.submit("tool", ["true"], local=True, wait=True)
    assert hpcenv.usage(short.job_id).memory_peak_mb is None
