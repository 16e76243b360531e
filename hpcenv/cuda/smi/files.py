"""Read saved output, however it was encoded."""

import sys
from pathlib import Path

from hpcenv.cuda.smi.detect import parse
from hpcenv.cuda.smi.values import SAVE_AGAIN, unreadable
from hpcenv.errors import InputError
from hpcenv.spec.gpu import GpuInventory
from hpcenv.spec.text import decode

# The XML of one GPU is under 200 kB, so this leaves room for a job's log around a full node.
MAX_BYTES = 16 * 2**20


def read_file(path: Path) -> GpuInventory:
    """Read a file of nvidia-smi output, or standard input for "-". Raises InputError, naming the file."""
    from_stdin = str(path) == "-"
    name = "standard input" if from_stdin else str(path)
    try:
        if from_stdin:
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with path.open("rb") as stream:
                data = stream.read(MAX_BYTES + 1)
        return parse(_decode(data))
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}", fix=f"check the path, or {SAVE_AGAIN}") from None
    except InputError as error:
        raise InputError(f"{name}: {error.message}", fix=error.fix) from None


def _decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise unreadable(f"at over {MAX_BYTES // 2**20} MiB, this is too large to be nvidia-smi output")
    text = decode(data)
    if text is None:
        raise unreadable("this is a binary or compressed file, not text", fix=f"unpack it, or {SAVE_AGAIN}")
    return text
