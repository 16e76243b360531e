"""Checks of the allocation and the driver. Each is a pure function of facts."""

from hpcenv import process
from hpcenv.spec.build import Build
from hpcenv.spec.gpu import GpuInventory
from hpcenv.spec.job import Outcome
from hpcenv.spec.report import Check
from hpcenv.verify.facts import NodeFacts, Probe

_ENDINGS = {
    "TIMEOUT": ("reached its time limit", "ask for more time with -t"),
    "OUT_OF_MEMORY": ("ran out of memory", "ask for more with --mem"),
    "CANCELLED": ("was cancelled", "run it again; if you did not cancel it, ask your site who did"),
    "PREEMPTED": ("was preempted", "run it again, in a partition or QOS that is not preemptible"),
    "NODE_FAIL": ("lost its node", "run it again"),
}
# The codes of cuInit, from cuda.h.
_STUB, _NO_DEVICE, _NOT_READY, _MISMATCH, _BAD_COMPAT = 34, 100, 802, 803, 804


def other_node(survey: NodeFacts) -> str:
    """The fix for a fault that lies with the node."""
    if "SLURM_JOB_ID" not in survey.variables:
        return "ask this machine's administrator to repair the NVIDIA driver"
    return f"report {survey.node} to your site, and meanwhile add --sbatch=--exclude={survey.node}"


def granted_gpus(survey: NodeFacts) -> list[str]:
    names = ("CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS")
    value = next(filter(None, map(survey.variables.get, names)), "")
    return [entry for entry in value.split(",") if entry not in ("", "NoDevFiles")]


def allocation(survey: NodeFacts, *, gpu: bool) -> Check:
    found = survey.variables
    if "SLURM_JOB_ID" not in found:
        return Check.skipped("allocation", f"ran on {survey.node}, outside Slurm")
    granted = granted_gpus(survey)
    where = f"job {found['SLURM_JOB_ID']} on {survey.node} in partition {found.get('SLURM_JOB_PARTITION', '?')}"
    if gpu and not granted:
        return Check.failed(
            "allocation",
            f"{where} was given no GPU: Slurm set neither CUDA_VISIBLE_DEVICES nor SLURM_JOB_GPUS",
            fix="start the job with --gres gpu:1 or --gpus 1; if it was, tell your site",
        )
    gpus = f", GPU {','.join(granted)}" if granted else ""
    return Check.passed("allocation", f"{where}: {found.get('SLURM_CPUS_ON_NODE', '?')} CPU{gpus}")


def cut_short(outcome: Outcome, stderr: str) -> Check:
    """Why a job left checks undone."""
    state = outcome.state
    what, fix = _ENDINGS.get(
        state, (f"ended as {state}", "check that HPCENV_HOME is on a file system that compute nodes can write to")
    )
    said = process.tail(stderr, lines=3)
    return Check.failed("job", f"the job {what} before the checks were done{f': {said}' if said else ''}", fix=fix)


def environment(build: Build, *, entered: bool, log: str) -> Check:
    if entered:
        modules = f", with the modules {' '.join(build.modules.load)}" if build.modules else ""
        return Check.passed("environment", f"entered {build.path}{modules}")
    said, _, fix = process.tail(log, lines=20).partition("\n  fix: ")
    usual = "check that the node can run containers" if build.image else f"make {build.name} again, with --force"
    said = process.tail(said.rpartition("error: ")[2] if fix else said, lines=4)
    return Check.failed("environment", f"cannot enter {build.name}: {said}", fix=fix or usual)


def driver(survey: NodeFacts, nvml: Probe, *, container: bool) -> Check:
    """nvidia-smi on the node, against NVML inside the environment."""
    smi = survey.gpus
    if smi is None:
        return Check.skipped("driver", "nvidia-smi did not get to answer")
    if not smi.gpus and (vendor := survey.variables.get("OTHER_VENDOR")):
        detail = f"{survey.node} has {vendor} GPUs, which hpcenv does not support"
        return Check.failed("driver", detail, fix="use a partition with NVIDIA GPUs")
    if not smi.gpus:
        return _without_smi(survey, smi, nvml)
    summary = f"driver {smi.driver_version}, {_names([gpu.name for gpu in smi.gpus])}"
    if not nvml.ran:
        detail = f"{summary}, by nvidia-smi alone"
        return Check.warned("driver", detail, fix="NVML is asked only where Python 3.6 or later starts")
    if not nvml.ok:
        if container:
            fix = "--nv did not bring the driver's libraries in: ask your site to check nvliblist.conf and ldconfig"
        else:
            fix = "take any other libnvidia-ml.so off LD_LIBRARY_PATH, and out of the modules that you load"
        return Check.failed("driver", f"nvidia-smi finds {summary}, but NVML fails here: {nvml.problem}", fix=fix)
    seen = nvml.facts["gpus"]
    if (nvml.facts["driver_version"], {gpu["uuid"] for gpu in seen}) != (
        smi.driver_version,
        {g.uuid for g in smi.gpus},
    ):
        return Check.failed(
            "driver",
            f"nvidia-smi finds {summary}, but NVML finds driver {nvml.facts['driver_version']}, "
            f"{_names([gpu['name'] for gpu in seen])}",
            fix=f"take any other libnvidia-ml.so off LD_LIBRARY_PATH; if there is none, {other_node(survey)}",
        )
    if smi.problems:
        return Check.warned("driver", f"{summary}, but: {'; '.join(smi.problems[:3])}", fix=other_node(survey))
    return Check.passed("driver", f"{summary}; nvidia-smi and NVML agree")


def _without_smi(survey: NodeFacts, smi: GpuInventory, nvml: Probe) -> Check:
    cause = smi.failure.cause if smi.failure else "; ".join(smi.problems) or "nvidia-smi lists no GPU"
    failure = smi.failure.id if smi.failure else None
    if nvml.ok and nvml.facts["gpus"]:
        found = f"driver {nvml.facts['driver_version']}, {_names([gpu['name'] for gpu in nvml.facts['gpus']])}"
        return Check.warned("driver", f"{found}, by NVML alone: {cause}", fix="ask your site to repair nvidia-smi")
    also = f"; NVML says {nvml.problem}" if nvml.ran and not nvml.ok else ""
    if failure in ("not-installed", "no-library", "no-driver"):
        evidence = {"not-installed": "is not installed", "no-library": "finds no libnvidia-ml.so"}
        detail = f"the NVIDIA driver is missing on {survey.node}: nvidia-smi {evidence.get(failure, 'cannot reach it')}"
        in_job = "SLURM_JOB_ID" in survey.variables
        fix = other_node(survey) if in_job else "run this on a machine with an NVIDIA GPU and its driver"
        return Check.failed("driver", detail + also, fix=fix)
    return Check.failed("driver", cause + also, fix=smi.failure.fix if smi.failure else other_node(survey))


def _names(names: list[str | None]) -> str:
    return ", ".join(f"{names.count(name)} x {name or 'unnamed GPU'}" for name in dict.fromkeys(names)) or "no GPU"


def cuda_init(survey: NodeFacts, probe: Probe, *, requested: int) -> Check:
    facts = probe.facts
    if not probe.ok:
        where = f" from {facts['path']}" if "path" in facts else ""
        return Check.failed("cuda-init", f"CUDA{where} does not start: {probe.problem}", fix=_init_fix(survey, probe))
    detail = f"{facts['path']} starts, runs CUDA up to {facts['cuda_version']} and sees {facts['devices']} GPU"
    detail += f", the first with {facts['memory_mib']} MiB" if "memory_mib" in facts else ""
    granted = granted_gpus(survey)
    # A process sees only one of its MIG slices.
    sliced = any(entry.startswith("MIG-") for entry in granted)
    expected = 1 if sliced else max(len(granted), requested)
    if facts["devices"] < expected:
        fix = other_node(survey) if len(granted) >= expected else "ask for no more GPUs than there are here"
        return Check.failed("cuda-init", f"{detail}, where {expected} should be", fix=fix)
    return Check.passed("cuda-init", detail)


def _init_fix(survey: NodeFacts, probe: Probe) -> str:
    code, path = probe.facts.get("code"), probe.facts.get("path", "")
    if code == _STUB or "/stubs/" in path:
        return "that file is a stub for linking: take its folder off LD_LIBRARY_PATH"
    if code in (_MISMATCH, _BAD_COMPAT):
        return f"that file does not match the kernel's driver: take it off LD_LIBRARY_PATH, or {other_node(survey)}"
    if code == _NOT_READY:
        return f"the node's fabric manager is not running: {other_node(survey)}"
    if code == _NO_DEVICE:
        return f"check that nothing changes CUDA_VISIBLE_DEVICES; if nothing does, {other_node(survey)}"
    if code and not probe.facts["uvm"]:
        return f"/dev/nvidia-uvm is missing: {other_node(survey)}"
    return other_node(survey)
