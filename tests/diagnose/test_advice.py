import pytest

from hpcenv import Resources
from hpcenv.diagnose.advice import Circumstances, advise
from hpcenv.launch.measurements import Measurements
from hpcenv.spec.site import Site
from hpcenv.spec.usage import GpuUsage, TaskUsage, Usage

# It used its 4 CPUs, 2 GB of 32, and an hour of ten.
TASK = TaskUsage(
    elapsed_seconds=3600, cpu_seconds=14000, cpus=4, cpus_peak=4, memory_peak_mb=2048, memory_requested_mb=32768
)
TIME = "--time=1:35:00"


def advice_for(state="COMPLETED", task=TASK, gpus=(), is_partial=False, **circumstances):
    cards = [
        GpuUsage(index=n, utilization_mean=use, memory_peak_mb=size, readings=9) for n, (use, size) in enumerate(gpus)
    ]
    found = Measurements([task], cards, time_limit=36000, sources={"samples"}, misses_memory=is_partial)
    usage = found.summed_up(Usage(job_id="1", name="job", state=state, ended=state != "RUNNING"))
    return advise(usage, Circumstances(states=[state], **circumstances))


@pytest.mark.parametrize(
    ("given", "flags"),
    [
        ({}, ["--mem=3G", TIME]),
        ({"state": "RUNNING"}, []),
        ({"state": "FAILED"}, []),
        ({"state": "CANCELLED"}, []),
        ({"is_partial": True}, [TIME]),
        ({"task": TASK.replace(memory_peak_mb=None)}, [TIME]),
        ({"task": TASK.replace(runs=2)}, ["--mem=3G"]),
        ({"task": TASK.replace(memory_peak_mb=32000)}, ["--mem=40G", TIME]),
        ({"task": TASK.replace(memory_peak_mb=32000, memory_mapped_mb=20000)}, [TIME]),
        ({"state": "OUT_OF_MEMORY"}, ["--mem=64G"]),
        ({"state": "OUT_OF_MEMORY", "most_memory_mb": 48000}, ["--mem=48000M"]),
        ({"state": "OUT_OF_MEMORY", "most_memory_mb": 32768}, []),
        ({"state": "OUT_OF_MEMORY", "task": TASK.replace(memory_peak_mb=50000), "most_memory_mb": 48000}, []),
        ({"state": "TIMEOUT"}, ["--time=20:00:00"]),
        ({"state": "TIMEOUT", "most_seconds": 43200}, ["--time=12:00:00"]),
        ({"state": "TIMEOUT", "most_seconds": 36000}, []),
        ({"signal_seconds": 1800}, ["--mem=3G", "--time=2:10:00"]),
        ({"site": Site(omit=("mem",))}, [TIME]),
        ({"site": Site(omit=("time",))}, ["--mem=3G"]),
        ({"request": Resources(mem_per_cpu="8G")}, ["--mem-per-cpu=768M", TIME]),
        ({"has_roles": True}, [TIME]),
    ],
)
def test_the_flags(given, flags):
    assert list(advice_for(**given).suggested) == flags


def test_fewer_cpus_keep_the_memory():
    task = TASK.replace(cpu_seconds=3600, cpus_peak=1, memory_peak_mb=24000)
    request = Resources(cpus_per_task=4, mem_per_cpu="8G")
    assert advice_for(task=task, request=request).suggested == ("--cpus-per-task=1", "--mem-per-cpu=32G", TIME)
    assert advice_for(task=task, request=request, site=Site(omit=("mem",))).suggested == (TIME,)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"gpus": [(0, 3)], "cpu_build": "pytorch 2.9"}, "pytorch 2.9 is a CPU build"),
        ({"gpus": [(0, 3)]}, "moves its model and data"),
        ({"gpus": [(0, 9000)], "cpu_build": "pytorch 2.9"}, "Memory was taken there"),
        ({"gpus": [(90, 9000), (0, 3)]}, "only 1 of its 2 GPUs"),
        ({"gpus": [(15, 9000)]}, "too few to load data"),
        ({"gpus": [(15, 9000)], "task": TASK.replace(cpu_seconds=3600)}, "one process probably loads"),
        ({"gpus": [(15, 9000)], "task": TASK.replace(cpu_seconds=100)}, "waiting for files"),
    ],
)
def test_why_a_gpu_was_idle(given, words):
    assert words in advice_for(**given).advice[0]


@pytest.mark.parametrize("given", [{"gpus": [(90, 9000)]}, {"gpus": [(0, 3)], "state": "FAILED"}])
def test_a_busy_gpu_or_a_crash_gets_no_word_on_gpus(given):
    assert "GPU" not in " ".join(advice_for(**given).advice)


@pytest.mark.parametrize(
    ("request_", "gpus", "flag"),
    [
        (Resources(gres="gpu:a100:2,scratch:2"), [(90, 9000), (0, 3)], "--gres=gpu:a100:1,scratch:2"),
        (Resources(gpus="2"), [(90, 9000), (0, 3)], "--gpus=1"),
        (Resources(gpus="1"), [(15, 9000)], "--cpus-per-task=8"),
        (Resources(gpus="2"), [(0, 3), (90, 9000)], "--mem=3G"),
        (Resources(gpus="2"), [(90, 9000), (0, 9000)], "--mem=3G"),
    ],
)
def test_fewer_gpus_are_suggested_only_if_the_program_still_finds_its_own(request_, gpus, flag):
    assert advice_for(gpus=gpus, request=request_).suggested[0] == flag
