"""Read saved output, however it was encoded."""

import codecs
import sys
from pathlib import Path

from hpcenv.cuda.smi.detect import parse
from hpcenv.cuda.smi.values import SAVE_AGAIN, unreadable
from hpcenv.errors import InputError
from hpcenv.spec.gpu import GpuInventory

# The XML of one GPU is under 200 kB, so this leaves room for a job's log around a full node.
MAX_BYTES = 16 * 2**20
# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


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
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        # nvidia-smi writes ASCII, so the rest is a process name, a prompt or a Windows editor's spaces.
        text = data.decode("cp1252" if encoding == "utf-8" else encoding, errors="replace")
    if "\0" in text.rstrip("\0"):
        raise unreadable("this is a binary or compressed file, not text", fix=f"unpack it, or {SAVE_AGAIN}")
    return text


def _encoding(data: bytes) -> str:
    for marks, encoding in _MARKS:
        if data.startswith(marks):
            return encoding
    # In UTF-16 with no mark, every other byte of ASCII text is zero.
    head = data[:400]
    if head[1::2].count(0) > len(head) * 0.4:
        return "utf-16-le"
    return "utf-16-be" if head[::2].count(0) > len(head) * 0.4 else "utf-8"
