"""Turn a user's file into text, however it was encoded."""

import codecs
from pathlib import Path

from hpcenv.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def read_text(path: Path, *, max_bytes: int) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", fix="give the path of a file that you can read") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes >> 20} MiB", fix="check that this is the right file")
    text = decode(data)
    if text is None:
        raise InputError(f"{path} is not a text file", fix="check that this is the right file")
    return text.rstrip("\0")


def decode(data: bytes) -> str | None:
    """The text in `data`, or None if it is binary."""
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        # What is read here is nearly all ASCII, and the rest most often comes from a Windows editor.
        text = data.decode("cp1252" if encoding == "utf-8" else encoding, errors="replace")
    return None if "\0" in text.rstrip("\0") else text.removeprefix("\ufeff")


def _encoding(data: bytes) -> str:
    for marks, encoding in _MARKS:
        if data.startswith(marks):
            return encoding
    # In UTF-16 with no mark, every other byte of ASCII text is zero.
    head = data[:400]
    if head[1::2].count(0) > len(head) * 0.4:
        return "utf-16-le"
    return "utf-16-be" if head[::2].count(0) > len(head) * 0.4 else "utf-8"
