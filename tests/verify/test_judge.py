"""From a healthy GPU node's facts, one thing at a time is changed."""

import copy
import json

import pytest

from hpcenv.cuda import smi
from hpcenv.spec.gpu import Gpu, GpuInventory
from hpcenv.spec.job import Outcome
from hpcenv.spec.packages import Package
from hpcenv.verify import node_checks
from hpcenv.verify.facts import NodeFacts
from hpcenv.verify.judge import judge
from hpcenv.verify.stage import libraries_of
from tests.builds import TENSORFLOW, conda_build

BUILD = conda_build(
    "/env",
    framework=TENSORFLOW,
    gpu=True,
    cuda="conda",
    packages=[Package(name="tensorflow-gpu", version="2.0.0", manager="pip")],
)
JOB = {"NODE": "n1", "SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "0"}
SMI = GpuInventory(driver_version="418.87", gpus=[Gpu(name="V100", uuid="GPU-1")])
SLICED = SMI.replace(gpus=[SMI.gpus[0].replace(mig_enabled=True)])
ONE_OF_THREE_IS_SLICED = SMI.replace(gpus=[*SLICED.gpus, *SMI.gpus, *SMI.gpus])
RESULT = {"/GPU:0": {"ran_on": "/job:localhost/device:GPU:0", "difference": 1e-6}}
OPERATIONS = ("matmul", "convolution", "backward", "float16")
# TensorFlow 2.0 has neither.
NOT_TESTED = ("bfloat16", "compiled")
HEALTHY = {
    "nvml": {"driver_version": "418.87", "gpus": [{"name": "V100", "uuid": "GPU-1"}]},
    "cuda_init": {"uvm": True, "path": "/usr/lib/libcuda.so", "code": 0, "devices": 1, "cuda_version": "10.1"},
    "framework": {"version": "2.0.0", "python_version": "3.7", "origin": "/env/lib/tf", "built_with_cuda": True},
    "libraries": {"libraries": {name: {"path": f"/env/lib/{name}", "version": 7605} for name in libraries_of(BUILD)}},
    "devices": {"cards": [{"name": "V100", "capability": [7, 0], "is_mig": False}]},
    "compute": {"devices": ["/GPU:0"], **dict.fromkeys(OPERATIONS, RESULT)},
    "training": {"accuracy": 0.8, "epochs": 3, "images": 4000, "seconds": 1, "ran_on": "/device:GPU:0"}
    | {"reload_difference": 0.0},
}
SKIPPED = {"outcome": "skipped"}


def error(text, **facts):
    return {"outcome": "error", "error": text, "facts": facts}


def changed(probe, **facts):
    return {probe: {"outcome": "ok", "facts": HEALTHY[probe] | facts}}


def off_by(difference):
    return {"/GPU:0": RESULT["/GPU:0"] | {"difference": difference}}


def library(name, **found):
    return changed("libraries", libraries=HEALTHY["libraries"]["libraries"] | {name: found})


def two_gpus(**sums):
    results = RESULT | {"/GPU:1": {"ran_on": "/device:GPU:1", "difference": 0}}
    compute = changed("compute", devices=list(results), **dict.fromkeys(OPERATIONS, results))
    return compute | {"all_reduce": {"outcome": "ok", "facts": sums}}


@pytest.fixture
def report_on(tmp_path):
    def report(probes=None, *, variables=JOB, gpus=SMI, state="FAILED", requested=1, build=BUILD):
        results = {name: {"outcome": "ok", "facts": copy.deepcopy(facts)} for name, facts in HEALTHY.items()}
        for name, result in (results | (probes or {})).items():
            if result:
                (tmp_path / f"{name}.json").write_text(json.dumps(result))
        (tmp_path / "entered").touch()
        outcome = Outcome(job_id="7", state=state, exit_code=1)
        return judge(build, tmp_path, NodeFacts(variables, gpus), outcome, stderr="", gpus=requested, floor=0.7)

    return report


def test_healthy_facts_pass(report_on):
    report = report_on()
    assert report.ok
    assert [check.id for check in report.checks if check.status != "pass"] == list(NOT_TESTED)


def test_apptainers_colours_are_left_out_of_a_report():
    check = node_checks.environment(BUILD, entered=False, log="\x1b[91mERROR  : no capability\n\x1b[0m")
    assert check.detail.endswith(": ERROR  : no capability")


def test_a_cudnn_with_parts_of_another_is_a_warning(report_on):
    mixed = library("libcudnn.so.7", path="/env/lib/libcudnn.so.7", version=7605, foreign_parts=["/x/libcudnn_ops.so"])
    (warning,) = [check for check in report_on(mixed).checks if check.status == "warn"]
    assert warning.detail.endswith("which loads another cuDNN's /x/libcudnn_ops.so")


def test_a_full_gpu_is_named_as_the_reason_why_it_is_not_used(report_on, tmp_path):
    (tmp_path / "compute.log").write_text("Failed to create stream executor: CUDA_ERROR_OUT_OF_MEMORY: out of memory")
    (failure,) = [check for check in report_on(NO_DEVICES).checks if check.status == "fail"]
    assert failure.detail.endswith("uses 0\nthe GPU's memory is full")


NO_CUDA = {"cuda_init": error("cuInit returned 100", code=100), "compute": SKIPPED, "training": SKIPPED}
NO_DEVICES = {**changed("compute", devices=[], matmul={}, convolution={}), "training": error("lists no GPU")}
NOTHING_AFTER_IMPORT = dict.fromkeys(["libraries", "compute", "training"], SKIPPED)
CRASH = {"outcome": "crashed", "status": -11, "facts": {"devices": ["/GPU:0"]}}


@pytest.mark.parametrize(
    ("probes", "others", "id", "text"),
    [
        (NO_CUDA, {"variables": {"NODE": "n1", "SLURM_JOB_ID": "7"}, "gpus": smi.from_run(6, "No devices were found")},
         "allocation", "given no GPU"),
        ({"nvml": error("DriverNotLoaded"), **NO_CUDA}, {"gpus": smi.from_run(9, "")}, "driver", "--exclude=n1"),
        ({"nvml": error("LibraryNotFound"), **NO_CUDA}, {}, "driver", "NVML fails here"),
        (changed("nvml", driver_version="440.1"), {}, "driver", "NVML finds driver 440.1"),
        (NO_CUDA | {"cuda_init": error("34", code=34, path="/cuda/stubs/libcuda.so")}, {}, "cuda-init", "a stub"),
        (NO_CUDA | {"cuda_init": error("999", code=999, uvm=False)}, {}, "cuda-init", "nvidia-uvm"),
        ({}, {"variables": JOB | {"CUDA_VISIBLE_DEVICES": "0,1"}}, "cuda-init", "but there should be 2"),
        (NO_CUDA, {"variables": {"NODE": "here", "CUDA_VISIBLE_DEVICES": "-1"}}, "cuda-init", "is '-1', which hides"),
        (NO_CUDA, {"variables": {"NODE": "here", "CUDA_VISIBLE_DEVICES": ""}}, "cuda-init", "is '', which hides"),
        (NO_CUDA, {"variables": JOB | {"CUDA_VISIBLE_DEVICES": "0"}}, "cuda-init", "--exclude=n1"),
        ({}, {"variables": {"NODE": "here"}, "requested": 8}, "cuda-init", "no more GPUs than there are"),
        ({"compute": CRASH | {"outcome": "timeout"}}, {}, "matmul", "a GPU newer than this CUDA"),
        (NO_CUDA | {"nvml": error("no")}, {"variables": JOB | {"OTHER_VENDOR": "AMD"}, "gpus": smi.from_run(127, "")},
         "driver", "AMD GPUs, which hpcenv does not support"),
        (library("libcudnn.so.7", path="/opt/x/libcudnn.so.7", version=7301, others=["/env/lib/libcudnn.so.7"]), {},
         "library:libcudnn.so.7", "take /opt/x off LD_LIBRARY_PATH"),
        (changed("cuda_init", devices=2) | two_gpus(differences=[0, 0.5]), {"requested": 2}, "all-reduce", "is wrong"),
        ({"framework": {"outcome": "crashed", "status": -4}, **NOTHING_AFTER_IMPORT}, {}, "import", "AVX"),
        (changed("framework", origin="/env-other/tf"), {}, "import", "outside the environment"),
        (changed("framework", version="2.1.0"), {}, "import", "2.0.0 was expected"),
        (library("libcufft.so.10.0", error="no such file") | NO_DEVICES, {}, "library:libcufft.so.10.0", "cudatoolkit"),
        (library("libcudnn.so.7", path="/env/x", version=7301), {}, "library:libcudnn.so.7", "cuDNN 7.3.1"),
        (changed("compute", matmul={"/GPU:0": RESULT["/GPU:0"] | {"difference": float("nan")}}), {}, "matmul", "wrong"),
        (changed("compute", matmul={"/GPU:0": RESULT["/GPU:0"] | {"ran_on": "/device:CPU:0"}}), {}, "matmul", "CPU"),
        ({"compute": CRASH, "training": CRASH | {"facts": {}}}, {}, "matmul", "signal 11"),
        ({"compute": CRASH | {"facts": {}}, "training": CRASH | {"facts": {}}}, {}, "matmul", "signal 11"),
        (changed("compute", convolution={"/GPU:0": {"error": "cuDNN failed"}}), {}, "convolution", "cuDNN failed"),
        (changed("compute", backward=off_by(0.01), float16=off_by(1)), {}, "backward", "is wrong on GPU:0"),
        ({"compute": CRASH | {"facts": HEALTHY["compute"] | {"timing": True}}}, {}, "matmul", "large ones"),
        (changed("compute", float16=off_by(float("inf"))), {}, "float16", "is wrong on GPU:0"),
        (changed("compute", float16={"/GPU:0": {"error": "no kernel image"}}), {}, "float16", "no kernel image"),
        ({}, {"variables": JOB | {"CUDA_VISIBLE_DEVICES": "0,1"}, "gpus": ONE_OF_THREE_IS_SLICED}, "cuda-init", "be 2"),
        (changed("training", accuracy=0.1), {}, "training", "at least 0.7"),
        ({"training": {"outcome": "timeout", "seconds": 600}}, {}, "training", "did not finish in 600 s"),
        (changed("training", reload_difference=0.5), {}, "reload", "differ"),
        (changed("training", ran_on="/device:CPU:0"), {}, "gpu-used", "ran on /device:CPU:0"),
        (NO_DEVICES, {}, "gpu-used", "uses 0"),
        (NO_DEVICES | changed("compute", devices=[], matmul={}, convolution={}, cpu_setting="JAX_PLATFORMS=cpu"), {},
         "gpu-used", "because JAX_PLATFORMS=cpu is set"),
        (library("libcudnn.so.7", path="/env/lib/libcudnn.so.7", version=7301, foreign_parts=["/x/libcudnn_graph.so"]),
         {}, "library:libcudnn.so.7", "take /x off LD_LIBRARY_PATH"),
        ({"training": None}, {"state": "TIMEOUT"}, "job", "more time with -t"),
        ({"compute": None, "training": None}, {"state": "COMPLETED"}, "job", "before the checks were done"),
    ],
)  # fmt: skip
def test_one_fault_is_one_failure(report_on, probes, others, id, text):
    report = report_on(probes, **others)
    (failure,) = (check for check in report.checks if check.status == "fail")
    assert not report.ok
    assert failure.id == id
    assert text in f"{failure.detail} {failure.fix}"


def test_a_missing_driver_does_not_hide_a_missing_library(report_on):
    probes = {"nvml": error("no"), **NO_CUDA, **library("libcudnn.so.7", error="no such file")}
    checks = report_on(probes, gpus=smi.from_run(127, "")).checks
    assert [check.id for check in checks if check.status == "fail"] == ["driver", "library:libcudnn.so.7"]
    assert {check.status for check in checks[-5:]} == {"skip"}


@pytest.mark.parametrize(
    ("probes", "others", "id"),
    [
        ({}, {"gpus": SMI.model_copy(update={"problems": ["GPU 0 has uncorrected ECC errors"]})}, "driver"),
        ({}, {"gpus": smi.from_run(127, "")}, "driver"),
        (library("libcublas.so.10.0", path="/usr/lib/libcublas.so"), {}, "library:libcublas.so.10.0"),
    ],
)
def test_what_works_but_is_suspect_is_a_warning(report_on, probes, others, id):
    report = report_on(probes, **others)
    tested = [check for check in report.checks if check.id not in NOT_TESTED]
    assert [(check.id, check.status) for check in tested if check.status != "pass"] == [(id, "warn")]


def test_mig_slices_are_named_by_uuid_and_report_their_own_memory(report_on):
    variables = JOB | {"CUDA_VISIBLE_DEVICES": "MIG-GPU-1a2b/3/0,MIG-9c8d"}
    report = report_on(changed("cuda_init", memory_mib=4864), variables=variables)
    assert report.ok
    assert "4864 MiB" in next(check.detail for check in report.checks if check.id == "cuda-init")


def checks_of(report):
    return {check.id: check for check in report.checks}


NAMED_AS_A_SLICE = changed("devices", cards=[{"name": "A100 MIG 1g.5gb", "capability": [8, 0], "is_mig": True}])


@pytest.mark.parametrize(
    ("visible", "gpus", "probes"),
    [
        ("MIG-1a2b,MIG-9c8d", SMI, {}),
        ("0,1", SLICED, {}),
        ("0,1", ONE_OF_THREE_IS_SLICED, NAMED_AS_A_SLICE),
        ("0,1", SMI, changed("nvml", gpus=[{"name": "V100", "uuid": "GPU-1", "mig_enabled": True}])),
        ("MIG-1a2b,MIG-9c8d", SMI, changed("cuda_init", devices=2)),
    ],
)
def test_several_mig_slices_pass_and_have_no_all_reduce(report_on, visible, gpus, probes):
    variables = JOB | {"CUDA_VISIBLE_DEVICES": visible}
    report = report_on(probes | {"all_reduce": SKIPPED}, variables=variables, gpus=gpus, requested=2)
    checks = checks_of(report)
    assert report.ok
    assert (checks["all-reduce"].status, checks["gpu-used"].status) == ("skip", "pass")
    assert "MIG" in checks["all-reduce"].detail
    assert ("only 1 of the job's 2 MIG slices" in checks["cuda-init"].detail) is ("cuda_init" not in probes)


def test_an_all_reduce_over_one_gpu_is_a_skip(report_on):
    report = report_on(changed("cuda_init", devices=2) | two_gpus(differences=[0]), requested=2)
    assert checks_of(report)["all-reduce"].status == "skip"


def test_a_whole_node_sums_across_all_the_gpus_that_it_has(report_on):
    report = report_on(changed("cuda_init", devices=2) | two_gpus(differences=[0, 0]), requested=1)
    assert checks_of(report)["all-reduce"].status == "pass"


@pytest.mark.parametrize(("result", "status"), [(off_by(0.002), "pass"), ({"/GPU:0": {"too_old": True}}, "skip")])
def test_half_precision_may_round_and_is_skipped_on_a_card_without_it(report_on, result, status):
    assert checks_of(report_on(changed("compute", float16=result)))["float16"].status == status


def test_the_speed_is_the_slowest_gpus(report_on):
    assert report_on(changed("compute", gflops={"/GPU:0": 14000, "/GPU:1": 1700})).metrics.gflops == 1700


WITH_TORCH = BUILD.replace(packages=[*BUILD.packages, Package(name="torch", version="1.4.0", manager="pip")])
ON_CPU = {"/CPU:0": {"ran_on": "device:CPU:0", "difference": 0}}
CPU_ONLY = {
    "framework": {"built_with_cuda": False},
    "compute": {"devices": ["/CPU:0"], **dict.fromkeys(OPERATIONS, ON_CPU)},
    "training": {"ran_on": "device:CPU:0", "accuracy": 0.75},
}


def of_torch(**changes):
    facts = HEALTHY | {"framework": HEALTHY["framework"] | {"version": "1.4.0"}, "libraries": {"libraries": {}}}
    names = ("framework", "libraries", "compute", "training")
    return {f"pytorch.{name}": {"outcome": "ok", "facts": facts[name] | changes.get(name, {})} for name in names}


def problems(report):
    return [(check.id, check.status) for check in report.checks if check.status in ("warn", "fail")]


def test_a_second_framework_fails_under_its_own_ids(report_on):
    report = report_on(of_torch(compute={"matmul": off_by(1), "convolution": off_by(1)}), build=WITH_TORCH)
    assert problems(report) == [("matmul:pytorch", "fail")]
    assert checks_of(report)["convolution:pytorch"].detail == "because matmul:pytorch failed"
    assert checks_of(report)["matmul"].status == "pass"


def test_a_second_framework_is_tested_although_the_first_does_not_import(report_on):
    report = report_on({"framework": error("ImportError"), **NOTHING_AFTER_IMPORT, **of_torch()}, build=WITH_TORCH)
    assert problems(report) == [("import", "fail")]
    assert checks_of(report)["training:pytorch"].status == "pass"


def test_a_job_that_ends_before_the_second_framework_fails(report_on):
    assert problems(report_on(build=WITH_TORCH, state="TIMEOUT")) == [("job", "fail")]


def test_a_framework_without_cuda_is_only_a_warning_beside_one_with_it(report_on):
    first_on_cpu = {name: changed(name, **facts)[name] for name, facts in CPU_ONLY.items()}
    assert problems(report_on(of_torch(**CPU_ONLY), build=WITH_TORCH)) == [("gpu-used:pytorch", "warn")]
    report = report_on(first_on_cpu | of_torch(), build=WITH_TORCH)
    assert problems(report) == [("gpu-used", "warn")]
    assert report.gpus_used == ("GPU:0",)
    assert not report_on(first_on_cpu | of_torch(**CPU_ONLY), build=WITH_TORCH).ok
