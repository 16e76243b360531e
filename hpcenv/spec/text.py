"""Turn a user's file into text."""

import re
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from hpcenv.errors import InputError

MAX_BYTES = 1 << 20
CHECK_FILE = "check that this is the right file"
# latin_1 reads the five bytes that Python's cp1252 refuses and Windows accepts, as in a Shift-JIS comment.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_BINARY_CHARACTER = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]")


def read_text(path: Path, *, max_bytes: int = MAX_BYTES) -> str:
    """Read a text file, with every line end changed to a newline."""
    try:
        with path.open("rb") as stream:
            data = stream.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", fix="give the path of a file that you can read") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes >> 20} MiB", fix=CHECK_FILE)
    text = decode(data)
    if text is None:
        raise InputError(f"{path} is not a text file in a known encoding", fix=f"{CHECK_FILE}; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def detect_encoding(data: bytes) -> CharsetMatch | None:
    """Find the encoding of `data`: the one that its BOM names, or else UTF-8, or else Windows-1252."""
    # The sample is empty, because the library would otherwise reject valid text that does not look like prose.
    return from_bytes(data, cp_isolation=_ENCODINGS, steps=1, chunk_size=0, preemptive_behaviour=False).best()


def decode(data: bytes) -> str | None:
    """The text in `data`, or None if it is binary."""
    match = detect_encoding(data)
    if match is None or ("\0" in str(match) and _BINARY_CHARACTER.search(str(match))):
        return None
    # UTF-16 with no BOM, as PowerShell's >> adds to a file, has a NUL beside each Latin letter.
    # The other control characters come from latin_1, and YAML refuses them even in a comment.
    return re.sub(r"[\0\x80-\x9f]", "", str(match))
