"""Logs as events: what ended a run, what followed from that, and what the run survived."""

import pytest

from hpcenv.diagnose.cases import Case
from hpcenv.diagnose.diagnosis import diagnose, explain_case
from hpcenv.diagnose.scanner import scan_text

TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"
WATCHDOG = "[rank0]:[E101 ProcessGroupNCCL.cpp:6] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)\n"


def traceback(error, label=""):
    lines = [
        "Traceback (most recent call last):",
        '  File "/home/u/train.py", line 9, in <module>',
        '  File "/home/u/data.py", line 4, in collate',
        '  File "/env/lib/python3.12/site-packages/torch/a.py", line 1, in b',
        error,
    ]
    return "".join(f"{label}{line}\n" for line in lines)


def explain(text):
    return explain_case(Case(logs=[scan_text(text)]))


@pytest.mark.parametrize("ending", [TIME_LIMIT, WATCHDOG, traceback("RuntimeError: Connection closed by peer")])
def test_an_ending_does_not_hide_the_error_before_it(ending):
    cause = explain(traceback("KeyError: 'label'", "[rank5]: ") + ending).findings[0].cause
    assert cause == "on rank 5, Python stopped with KeyError: 'label' (at /home/u/data.py, line 4, in collate)"


def test_a_closed_connection_is_not_blamed_even_if_it_is_written_first():
    closed = traceback("RuntimeError: Connection closed by peer [10.0.0.1]:4", "[rank0]: ")
    (finding,) = explain(closed + traceback("ValueError: bad shape", "[rank1]: ")).findings
    assert "bad shape" in finding.cause


def test_the_lines_of_two_ranks_may_alternate():
    one, other = traceback("KeyError: 'a'", "0: "), traceback("IndexError: b", "1: ")
    text = "".join(a + b for a, b in zip(one.splitlines(True), other.splitlines(True), strict=True))
    assert ["collate" in finding.cause for finding in explain(text).findings] == [True, True]


def test_a_chain_is_told_from_its_start():
    chained = "\nDuring handling of the above exception, another exception occurred:\n\n"
    (finding,) = explain(traceback("KeyError: 'a'") + chained + traceback("my.LoadException: no data")).findings
    assert finding.cause.startswith("Python stopped with KeyError")
    assert finding.cause.endswith("this led to my.LoadException: no data")


@pytest.mark.parametrize(
    ("line", "id"),
    [
        ("sbatch: error: Tuesdays are for maintenance", "refused"),
        ("kernel.cu(12): error: identifier is undefined", "compiler-error"),
        ("job.sh: line 3: [: too many arguments", "shell-error"),
        ("python: a.cpp:8: void f(): Assertion `size > 0' failed.", "program-error"),
        ("F0101 10:00:00.123456   77 a.cc:9] the plan is empty", "program-error"),
        ('KeyError("no such column")', "python-error"),
    ],
)
def test_a_message_with_no_row_is_quoted(line, id):
    (finding,) = explain(f"starting\n{line}\n").findings
    assert (finding.id, finding.evidence) == (id, line)


@pytest.mark.parametrize(
    "noise",
    [
        "Exception ignored in: <function X.__del__>\n" + traceback("AttributeError: gone"),
        "ValueError: skipping a bad sample\n",
        "retrying: Connection reset by peer\n",
        "/env/compiler_compat/ld: cannot find -laio: No such file or directory\ncollect2: error: ld returned 1\n",
    ],
)
def test_a_finished_run_has_no_cause(noise):
    result = explain(f"{noise}epoch 9 loss 0.1\nTraining complete\n")
    assert result.findings == ()
    assert result.finished


def test_an_exception_with_no_row_may_get_a_hint():
    (finding,) = explain(traceback("TypeError: f() got an unexpected keyword argument 'a'")).findings
    assert "another version" in finding.fix
    assert "data.py, line 4" in finding.fix


@pytest.mark.parametrize(
    "after",
    [
        "epoch 1 loss 0.5\nTraining finished at Fri Jan  1 10:00:00 UTC 2027\n",
        "Training finished with exit code 1\n",
        "wandb:  epoch 1\nTraining complete\n",
    ],
)
def test_a_scripts_last_line_does_not_make_a_crash_a_finished_run(after):
    result = explain(traceback("KeyError: 'label'") + after)
    assert "KeyError" in result.findings[0].cause
    assert not result.finished


def test_an_error_that_was_caught_is_not_blamed_for_a_later_one():
    caught = f"step 0 loss 1\n{traceback('OSError: bad sample')}step 1 loss 1\n"
    (finding,) = explain(caught + traceback("ValueError: bad shape", "[rank1]: ")).findings
    assert "bad shape" in finding.cause


@pytest.mark.parametrize("before", ["", "F0101 10:00:00.123456   77 a.cc:9] the plan is empty\n"])
def test_a_script_is_not_blamed_for_a_program_that_aborts(before):
    log = f"{before}job.sh: line 193:  7151 Aborted                 (core dumped) python train.py\n"
    findings = explain(log).findings
    assert {finding.id for finding in findings} == {"program-error"}
    assert findings[0].evidence == log.splitlines()[0]


def jax_without_its_plugin(error):
    return (
        "ERROR:jax._src.xla_bridge:Jax plugin configuration error: Exception when calling xla_cuda13.initialize()\n"
        + traceback(f"RuntimeError: operation cuInit(0) failed: {error}")
    )


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("CUDA_ERROR_NO_DEVICE", "cuda-sees-no-gpu"),
        ("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "driver-mismatch"),
        ("Unknown CUDA error 34; cuGetErrorName failed.", "driver-stub"),
        ("Unknown CUDA error 303; cuGetErrorName failed.", "driver-library-missing"),
        ("something new", "python-error"),
    ],
)
@pytest.mark.parametrize("ending", ["", "An NVIDIA GPU may be present, but a CUDA-enabled jaxlib is not installed.\n"])
def test_the_reason_why_jax_took_the_cpu_is_named(error, cause, ending):
    assert [finding.id for finding in explain(jax_without_its_plugin(error) + ending).findings] == [cause]


def test_a_job_with_no_gpu_does_not_fail_because_of_jaxs_plugin():
    text = jax_without_its_plugin("Unknown CUDA error 303; cuGetErrorName failed.") + traceback("KeyError: 'label'")
    (finding,) = diagnose([scan_text(text)], [], gpu=False)
    assert "KeyError" in finding.cause


NO_GPU_BACKEND = traceback("RuntimeError: Unknown backend: 'gpu' requested")


@pytest.mark.parametrize("error", ["CUDA_ERROR_UNKNOWN", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "something new"])
def test_jaxs_plugin_is_blamed_first_only_for_a_missing_gpu(error):
    assert "KeyError" in explain(jax_without_its_plugin(error) + traceback("KeyError: 'label'")).findings[0].cause
    assert error in explain(jax_without_its_plugin(error) + NO_GPU_BACKEND).findings[0].evidence


def test_an_unknown_failure_of_jaxs_plugin_is_quoted():
    (finding,) = explain(jax_without_its_plugin("old cuDNN") + "No GPU/TPU found, falling back to CPU.\n").findings
    assert finding.cause.startswith("one of JAX's plugins did not start: RuntimeError: operation cuInit(0) failed: old")


@pytest.mark.parametrize(
    "warning",
    [
        "Jax plugin configuration error: Plugin module jax_plugins.xla_cuda12 does not exist",
        "a.py:3: UserWarning: Flash Attention kernel failed due to: No available kernel. Aborting execution.",
    ],
)
def test_a_warning_does_not_hide_a_later_exception(warning):
    (finding,) = explain(f"{warning}\n" + traceback("KeyError: 'label'")).findings
    assert finding.cause.startswith("Python stopped with KeyError")
