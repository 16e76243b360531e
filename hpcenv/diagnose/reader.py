"""Read a log of any size and encoding as bounded blocks of plain UTF-8 lines."""

import codecs
import itertools
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from hpcenv.errors import InputError

STDIN = Path("-")
BLOCK = 1 << 20
# A line longer than a block is cut, and this much of it is read on both sides of the cut.
OVERLAP = 2000

_GZIP = b"\x1f\x8b\x08"
_PACKED = {b"\xfd7zXZ\0": "xzcat", b"\x28\xb5\x2f\xfd": "zstdcat", b"BZh91AY": "bzcat", b"PK\3\4": "unzip -p"}
# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]")
# With the surrogates that stand for the bytes of a file name that is not UTF-8.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ufeff\ud800-\udfff]+")


def chunks_of(path: Path) -> Iterator[bytes]:
    """A file's bytes, unpacked if it is gzipped. It is read once, from the start, so it may be a pipe."""
    try:
        with open(sys.stdin.fileno() if path == STDIN else path, "rb", closefd=path != STDIN) as stream:
            head = stream.read(BLOCK)
            for magic, program in _PACKED.items():
                if head.startswith(magic):
                    raise InputError(f"{path} is compressed", fix=f"run `{program} FILE | hpcenv explain -`")
            chunks = itertools.chain([head], iter(lambda: stream.read(BLOCK), b""))
            yield from _unzipped(chunks) if head.startswith(_GZIP) else chunks
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}", fix="give the path of a file that you can read") from None
    except zlib.error:
        raise InputError(f"{path} is a damaged gzip file", fix="run `zcat FILE | hpcenv explain -`") from None


def _unzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    # Unlike the gzip module, this yields what there is of a file that a killed job left unfinished.
    member = zlib.decompressobj(wbits=31)
    for chunk in chunks:
        rest = chunk
        while rest:
            if member.eof:
                member = zlib.decompressobj(wbits=31)
            yield member.decompress(rest, BLOCK)
            rest = member.unused_data if member.eof else member.unconsumed_tail
    yield member.flush()


def blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Whole lines, with no colours. No message is split between two blocks."""
    unfinished = b""
    for chunk in _as_utf8(iter(chunks)):
        # Zeros are the other half of UTF-16 that has no mark, and the holes that two writers leave in one file.
        data = unfinished + chunk.replace(b"\0", b"")
        end = data.rfind(b"\n") + 1
        if len(data) - end > OVERLAP:
            block, unfinished = data, data[-OVERLAP:]
        else:
            block, unfinished = data[:end], data[end:]
        yield _plain(block)
    yield _plain(unfinished)


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = next(chunks, b"")
    whole = itertools.chain([head], chunks)
    for encoding, marks in _MARKS.items():
        if head.startswith(marks):
            return (text.encode() for text in codecs.iterdecode(whole, encoding, errors="replace"))
    return whole


def _plain(block: bytes) -> bytes:
    if b"\x1b" in block:
        block = _COLOUR.sub(b"", block)
    # Text pasted from a web page or a ticket has no-break spaces.
    return block if block.isascii() else block.replace("\xa0".encode(), b" ")


def printable(text: str) -> str:
    """Text from a log, made safe to show on a terminal."""
    return _CONTROL.sub(" ", text)
