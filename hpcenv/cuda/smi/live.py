"""Judge a run of nvidia-smi. A failed run is a fact about the node, so nothing here raises."""

import subprocess

from hpcenv import process
from hpcenv.cuda.smi.cleanup import clean_lines
from hpcenv.cuda.smi.detect import parse
from hpcenv.cuda.smi.signatures import failure_for_status
from hpcenv.errors import InputError, ProcessError
from hpcenv.spec.gpu import DriverFailure, GpuInventory

# Without persistence mode the driver wakes each GPU in turn, at a few seconds apiece.
TIMEOUT_SECONDS = 60.0
# As a shell and timeout(1) report them.
_TIMED_OUT, _CANNOT_RUN, _NOT_FOUND, _KILLED = 124, 126, 127, 137


def read_here(*, timeout: float = TIMEOUT_SECONDS) -> GpuInventory:
    """The GPUs of this machine."""
    try:
        done = process.run(["nvidia-smi", "-q", "-x"], timeout=timeout, check=False)
    except ProcessError as error:
        if isinstance(error.__context__, subprocess.TimeoutExpired):
            return from_run(_TIMED_OUT, error.message)
        missing = isinstance(error.__context__, FileNotFoundError)
        return from_run(_NOT_FOUND if missing else _CANNOT_RUN, error.message)
    return from_run(done.returncode, f"{done.stdout}\n{done.stderr}")


def with_capabilities(inventory: GpuInventory) -> GpuInventory:
    """Add the compute capability of this machine's GPUs. The XML lacks it, and old drivers refuse the question."""
    if not inventory.gpus:
        return inventory
    try:
        done = process.run(["nvidia-smi", "--query-gpu=uuid,compute_cap", "--format=csv"], timeout=TIMEOUT_SECONDS)
        capabilities = {gpu.uuid: gpu.compute_cap for gpu in parse(done.stdout).gpus}
    except (ProcessError, InputError):
        return inventory
    return inventory.replace(gpus=[gpu.replace(compute_cap=capabilities.get(gpu.uuid)) for gpu in inventory.gpus])


def from_run(status: int, output: str) -> GpuInventory:
    """The GPUs of the node on which nvidia-smi printed `output` and exited with a shell's `status`."""
    ending = f"nvidia-smi {process.describe_status(status)}"
    by_status = failure_for_status(status)
    if by_status and status in (_TIMED_OUT, _NOT_FOUND, _KILLED):
        return _failed(by_status, output)
    try:
        found = parse(output)
    except InputError as error:
        unknown = DriverFailure(
            id="unreadable",
            cause=f"{ending}, and its output cannot be read: {error.message}",
            fix="run 'nvidia-smi -q -x' on that node; if it fails there too, report the node to your site",
        )
        return _failed(by_status or unknown, output)
    if status != 0 and not found.problems:
        return found.model_copy(update={"problems": [f"{ending}: {by_status.cause}" if by_status else ending]})
    return found


def _failed(failure: DriverFailure, output: str) -> GpuInventory:
    said = process.tail("\n".join(line[:400] for line in clean_lines(output)), lines=5)
    return GpuInventory(problems=[said or failure.cause], failure=failure)
