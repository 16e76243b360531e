"""`gpus`."""

from pathlib import Path

from hpcenv.cuda import smi
from hpcenv.spec.gpu import GpuInventory


def gpus(source: str | Path | None = None) -> GpuInventory:
    """The GPUs of this machine, or those in a file of nvidia-smi's output ("-" is standard input)."""
    return smi.read_here() if source is None else smi.read_file(Path(source))
