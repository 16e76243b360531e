"""Checks of the job, the node and its driver. Each is a pure function of facts."""

from collections import Counter

from hpcenv import process
from hpcenv.spec.build import Build
from hpcenv.spec.gpu import GpuInventory
from hpcenv.spec.job import JobState, Outcome
from hpcenv.spec.report import Check
from hpcenv.verify.facts import NodeFacts, Probe

_ENDINGS = {
    JobState.TIMEOUT: ("reached its time limit", "ask for more time with -t"),
    JobState.OUT_OF_MEMORY: ("ran out of memory", "ask for more memory with --mem"),
    JobState.CANCELLED: ("was cancelled", "run it again; if you did not cancel it, ask your cluster's support who did"),
    JobState.PREEMPTED: ("was preempted", "run it again, in a partition or QOS without preemption"),
    JobState.NODE_FAIL: ("lost its node", "run it again"),
    JobState.UNKNOWN: ("left no exit status", "check that the disk of the job's folder is not full, and run it again"),
}
# What nvidia-smi does when there is no driver, by the id of its failure.
_NO_DRIVER = {"not-installed": "is not found", "no-library": "finds no libnvidia-ml", "no-driver": "cannot reach it"}
# The error codes of cuInit, from cuda.h.
_STUB, _NO_DEVICE, _NOT_READY, _MISMATCH, _BAD_COMPAT = 34, 100, 802, 803, 804


def _bad_node_fix(node_facts: NodeFacts) -> str:
    if "SLURM_JOB_ID" not in node_facts.variables:
        return "ask this machine's administrator to repair the NVIDIA driver"
    return f"report {node_facts.node} to your cluster's support, and avoid it with --sbatch=--exclude={node_facts.node}"


def _granted_gpus(node_facts: NodeFacts) -> list[str]:
    variables = node_facts.variables
    value = variables.get("CUDA_VISIBLE_DEVICES") or variables.get("SLURM_STEP_GPUS") or variables.get("SLURM_JOB_GPUS")
    return [entry for entry in (value or "").split(",") if entry not in ("", "NoDevFiles")]


def allocation(node_facts: NodeFacts, *, gpu: bool) -> Check:
    variables = node_facts.variables
    if "SLURM_JOB_ID" not in variables:
        return Check.skipped("allocation", f"ran on {node_facts.node}, outside Slurm")
    granted = _granted_gpus(node_facts)
    partition = variables.get("SLURM_JOB_PARTITION", "?")
    job = f"job {variables['SLURM_JOB_ID']} on {node_facts.node} in partition {partition}"
    if gpu and not granted:
        detail = f"{job} was given no GPU: Slurm set neither CUDA_VISIBLE_DEVICES nor SLURM_JOB_GPUS"
        fix = "start the job with --gres gpu:1 or --gpus 1; if you did, tell your cluster's support"
        return Check.failed("allocation", detail, fix=fix)
    gpus = f", GPU {','.join(granted)}" if granted else ""
    return Check.passed("allocation", f"{job}: {variables.get('SLURM_CPUS_ON_NODE', '?')} CPU{gpus}")


def ended_early(outcome: Outcome, stderr: str) -> Check:
    """Say why a job ended before all its checks were done."""
    other = (f"ended as {outcome.state}", "check that HPCENV_HOME is on a file system that compute nodes can write to")
    what, fix = _ENDINGS.get(outcome.state, other)
    detail = f"the job {what} before the checks were done"
    last_lines = process.tail(stderr, lines=3)
    return Check.failed("job", f"{detail}: {last_lines}" if last_lines else detail, fix=fix)


def environment(build: Build, *, entered: bool, log: str) -> Check:
    if entered:
        modules = f", with the modules {' '.join(build.modules.load)}" if build.modules else ""
        return Check.passed("environment", f"activated {build.path}{modules}")
    # The activation script prints its own errors as "error: ...\n  fix: ...".
    error, _, fix = process.tail(log, lines=20).partition("\n  fix: ")
    if fix:
        error = error.rpartition("error: ")[2]
    else:
        fix = "check that the node can run containers" if build.image else f"create {build.name} again, with --force"
    return Check.failed("environment", f"cannot activate {build.name}: {process.tail(error, lines=4)}", fix=fix)


def driver(node_facts: NodeFacts, nvml: Probe, *, container: bool) -> Check:
    """Compare what nvidia-smi sees on the node with what NVML sees inside the environment."""
    smi = node_facts.gpus
    if smi is None:
        return Check.skipped("driver", "the job ended before nvidia-smi answered")
    if not smi.gpus:
        return _driver_without_smi(node_facts, smi, nvml)
    summary = _summary(smi.driver_version, [gpu.name for gpu in smi.gpus])
    if not nvml.ran:
        fix = "to check NVML too, use an environment with Python 3.6 or later"
        return Check.warned("driver", f"{summary}, by nvidia-smi alone", fix=fix)
    fix = "remove any other libnvidia-ml.so from LD_LIBRARY_PATH and from the modules that you load"
    if not nvml.ok:
        if container:
            fix = "ask your cluster's support to check nvliblist.conf and ldconfig; --nv did not add the driver"
        return Check.failed("driver", f"nvidia-smi finds {summary}, but NVML fails here: {nvml.problem}", fix=fix)
    same_gpus = {gpu["uuid"] for gpu in nvml.facts["gpus"]} == {gpu.uuid for gpu in smi.gpus}
    if not same_gpus or nvml.facts["driver_version"] != smi.driver_version:
        detail = f"nvidia-smi finds {summary}, but NVML finds {_nvml_summary(nvml)}"
        return Check.failed("driver", detail, fix=f"{fix}; if there is none, {_bad_node_fix(node_facts)}")
    if smi.problems:
        return Check.warned("driver", f"{summary}, but: {'; '.join(smi.problems[:3])}", fix=_bad_node_fix(node_facts))
    return Check.passed("driver", f"{summary}; nvidia-smi and NVML agree")


def _driver_without_smi(node_facts: NodeFacts, smi: GpuInventory, nvml: Probe) -> Check:
    if "OTHER_VENDOR" in node_facts.variables:
        detail = f"{node_facts.node} has {node_facts.variables['OTHER_VENDOR']} GPUs, which hpcenv does not support"
        return Check.failed("driver", detail, fix="use a partition with NVIDIA GPUs")
    cause = "; ".join(smi.problems) or "nvidia-smi lists no GPU"
    fix = _bad_node_fix(node_facts)
    if nvml.ok and nvml.facts["gpus"]:
        detail = f"{_nvml_summary(nvml)}, by NVML alone: {smi.failure.cause if smi.failure else cause}"
        return Check.warned("driver", detail, fix="ask your cluster's support to repair nvidia-smi")
    if smi.failure and smi.failure.id in _NO_DRIVER:
        cause = f"the NVIDIA driver is missing on {node_facts.node}: nvidia-smi {_NO_DRIVER[smi.failure.id]}"
        if "SLURM_JOB_ID" not in node_facts.variables:
            fix = "run this on a machine with an NVIDIA GPU and its driver"
    elif smi.failure:
        cause, fix = smi.failure.cause, smi.failure.fix
    if nvml.ran and not nvml.ok:
        cause += f"; NVML says {nvml.problem}"
    return Check.failed("driver", cause, fix=fix)


def _summary(driver_version: str | None, gpu_names: list[str | None]) -> str:
    gpus = ", ".join(f"{count} x {name or 'unnamed GPU'}" for name, count in Counter(gpu_names).items())
    return f"driver {driver_version}, {gpus or 'no GPU'}"


def _nvml_summary(nvml: Probe) -> str:
    return _summary(nvml.facts["driver_version"], [gpu["name"] for gpu in nvml.facts["gpus"]])


def has_mig_slices(node_facts: NodeFacts, nvml: Probe, devices: Probe, *, requested: int) -> bool:
    """Tell whether the job's GPUs are MIG slices. Slurm names those by UUID, or by index as it names whole cards."""
    granted = _granted_gpus(node_facts)
    if any(entry.startswith("MIG-") for entry in granted):
        return True
    if any(card["is_mig"] for card in devices.facts.get("cards", [])):
        return True
    by_smi = [gpu.mig_enabled or gpu.mig_devices > 0 for gpu in node_facts.gpus.gpus] if node_facts.gpus else []
    by_nvml = [bool(gpu.get("mig_enabled")) for gpu in nvml.facts.get("gpus", [])]
    # If there are fewer whole cards than the job has GPUs, the rest are slices.
    return any(True in modes and modes.count(False) < max(len(granted), requested) for modes in (by_smi, by_nvml))


def cuda_init(node_facts: NodeFacts, probe: Probe, *, requested: int, is_mig: bool) -> Check:
    facts = probe.facts
    if not probe.ok:
        cuda = f"CUDA from {facts['path']}" if "path" in facts else "CUDA"
        fix = _cuda_init_fix(probe, node_facts)
        return Check.failed("cuda-init", f"{cuda} does not start: {probe.problem}", fix=fix)
    detail = f"{facts['path']} starts, supports CUDA up to {facts['cuda_version']} and sees {facts['devices']} GPU"
    if "memory_mib" in facts:
        detail += f", the first with {facts['memory_mib']} MiB"
    granted = _granted_gpus(node_facts)
    expected = max(len(granted), requested)
    if is_mig and 0 < facts["devices"] < expected:
        # Before driver 570 a process sees one slice. Later ones show it one for each GPU instance.
        seen = f"one process can use only {facts['devices']} of the job's {expected} MIG slices"
        return Check.passed("cuda-init", f"{detail}; {seen}, so the rest are not tested")
    if facts["devices"] < expected:
        fix = _bad_node_fix(node_facts) if len(granted) >= expected else "ask for no more GPUs than there are here"
        return Check.failed("cuda-init", f"{detail}, but there should be {expected}", fix=fix)
    return Check.passed("cuda-init", detail)


def _cuda_init_fix(probe: Probe, node_facts: NodeFacts) -> str:
    code = probe.facts.get("code")
    bad_node_fix = _bad_node_fix(node_facts)
    visible = node_facts.variables.get("CUDA_VISIBLE_DEVICES")
    if code == _STUB or "/stubs/" in probe.facts.get("path", ""):
        return "remove that file's folder from LD_LIBRARY_PATH; the file is a stub, which is only for linking"
    if code in (_MISMATCH, _BAD_COMPAT):
        return f"that file does not match the kernel's driver: remove it from LD_LIBRARY_PATH, or {bad_node_fix}"
    if code == _NOT_READY:
        return f"the node's fabric manager is not running: {bad_node_fix}"
    if code == _NO_DEVICE and visible in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES is '{visible}', which hides every GPU: remove the line that sets it"
    if code == _NO_DEVICE:
        return f"check that nothing changes CUDA_VISIBLE_DEVICES; if nothing does, {bad_node_fix}"
    if code and not probe.facts["uvm"]:
        return f"/dev/nvidia-uvm is missing: {bad_node_fix}"
    return bad_node_fix
