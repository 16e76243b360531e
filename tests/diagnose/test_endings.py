"""`explain` and `usage` on the files of jobs that were killed, never started, or ended in several ways."""

import pytest

import hpcenv
from hpcenv.cli.views.usage import report
from hpcenv.spec.job import Array, JobRecord
from hpcenv.store.jobs import Jobs
from hpcenv.store.layout import Layout

KILL = "slurmstepd: error: StepId={}.batch exceeded memory limit ({} > {}), being killed\n"
MB = 2**20


def samples(task="", *, elapsed=180, cpu=100, peak_mb=100, memory=500, finished=0):
    """The summary of a sampler. Times are in hundredths of a second."""
    peaks = " ".join(f"{name}={peak_mb * 1024}" for name in ("peak", "summed_peak", "summed_peak_read"))
    return (
        f"format=1 task={task} node=n1 started=1 id=1.{task} nodes=1 tasks= cpus=2 partition= memory={memory} "
        f"memory_per_cpu= step= limit=3600 shares_gpus= elapsed={elapsed} cpu={cpu} busiest=0 {peaks} mapped_peak=0 "
        f"saw_srun=0 saw_step=0 most_running=1 gpu_problem= cost=0 finished={finished} gpus= .\n"
    )


@pytest.fixture
def store(home):
    jobs = Jobs(Layout(home))

    def store_job(job_id, state, contents=None, **fields):
        folder = jobs.new_folder("batch")
        for name, text in (contents or {}).items():
            (folder.path / name).parent.mkdir(exist_ok=True)
            (folder.path / name).write_text(text)
        jobs.save(folder, JobRecord(builds=(), owner="", job_id=job_id, kind="batch", state=state, **fields))
        return folder.path

    return store_job


@pytest.mark.parametrize("state", ["FAILED", "OUT_OF_MEMORY", "TIMEOUT", "NODE_FAIL", "PREEMPTED"])
def test_a_job_that_waited_for_a_failed_one_names_the_first_of_the_chain(store, state):
    good = store("5", "COMPLETED", node="n1").name
    bad = store("6", state, node="n1").name
    second = store("7", "CANCELLED", after=(good, bad)).name
    store("8", "CANCELLED", after=(bad, second))
    store("9", "CANCELLED", after=(second,))
    for job_id in "789":
        (finding,) = hpcenv.explain(job_id).findings
        assert finding.cause == f"it never started, because job 6 had to succeed first and ended as {state}"
        assert "`hpcenv explain 6`" in finding.fix


@pytest.mark.parametrize(("earlier", "contents"), [("FAILED", {"cancelled": ""}), ("COMPLETED", {})])
def test_a_job_that_a_person_cancelled_does_not_blame_its_dependency(store, earlier, contents):
    store("7", "CANCELLED", contents, after=(store("6", earlier, node="n1").name,))
    assert [finding.id for finding in hpcenv.explain("7").findings] == ["cancelled"]


@pytest.mark.parametrize(("elapsed", "percent"), [(1, None), (150, None), (200, 2)])
def test_a_very_short_job_has_no_cpu_percentage(store, elapsed, percent):
    store("7", "COMPLETED", {"usage/task.": samples(elapsed=elapsed, cpu=8, finished=1)})
    assert hpcenv.usage("7").cpu_efficiency == percent


@pytest.mark.parametrize(
    ("log", "peak", "flag"),
    [
        (KILL.format(7, 2000 * MB, 500 * MB), 2000, "--mem=3G"),
        (KILL.format(7, 2000 * 1024, 500 * 1024), 2000, "--mem=3G"),
        (KILL.format(7, 600 * MB, 500 * MB), 600, "--mem=1G"),
        (KILL.format(70, 2000 * MB, 500 * MB), 100, "--mem=1G"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.\n", 100, "--mem=1G"),
    ],
)
def test_the_memory_at_a_kill_is_a_lower_bound(store, log, peak, flag):
    store("7", "OUT_OF_MEMORY", {"usage/task.": samples(), "node": "n1 7\n", "stderr.log": log})
    usage = hpcenv.usage("7")
    assert usage.memory_peak_mb == peak
    assert usage.memory_is_lower_bound
    assert usage.suggested == (flag,)
    assert not any("too short" in note or "disk" in note for note in usage.notes)


@pytest.fixture
def mixed_array(store):
    """Task 1 fails, 2 succeeds, 3 and 4 run out of memory, and 5 raises an exception."""
    contents = {"1.exit_status": "3", "2.exit_status": "0", "5.exit_status": "1"}
    for task in range(1, 6):
        contents[f"{task}.node"] = f"n1 1{task}"
        contents[f"{task}.stderr.log"] = KILL.format(f"1{task}", 700 * MB, 500 * MB) if task in (3, 4) else ""
        contents[f"usage/task.{task}"] = samples(task, elapsed=500, finished=int(task not in (3, 4)))
    contents["5.stderr.log"] = 'Traceback (most recent call last):\n  File "fit.py", line 1, in <module>\nKeyError: 1\n'
    states = {"FAILED": 2, "COMPLETED": 1, "OUT_OF_MEMORY": 2}
    return store("7", "OUT_OF_MEMORY", contents, array=Array(spec="1-5"), task_states=states)


def test_each_ending_of_an_array_is_explained_with_its_tasks(mixed_array):
    findings = hpcenv.explain("7").findings
    assert [(finding.cause.partition(": ")[0], finding.id) for finding in findings] == [
        ("tasks 3-4 (OUT_OF_MEMORY)", "out-of-memory"),
        ("task 1 (FAILED, exit status 3)", "exit-status"),
        ("task 5 (FAILED, exit status 1)", "python-error"),
    ]


def test_tasks_that_share_a_log_get_a_list_of_their_endings(mixed_array):
    (mixed_array / "2.stderr.log").unlink()
    (mixed_array / "2.stderr.log").symlink_to(mixed_array / "1.stderr.log")
    assert hpcenv.explain("7").notes[0].startswith("tasks 3-4: OUT_OF_MEMORY; task 1: FAILED, exit status 3; ")


def test_each_task_of_an_array_has_its_state_in_usage(mixed_array):
    usage = hpcenv.usage("7")
    assert [task.state for task in usage.tasks] == ["FAILED", "COMPLETED", "OUT_OF_MEMORY", "OUT_OF_MEMORY", "FAILED"]
    assert [task.memory_peak_mb for task in usage.tasks] == [100, 100, 700, 700, 100]
    assert ["3", "OUT_OF_MEMORY", "n1"] in [str(line).split()[:3] for line in report(usage)]
