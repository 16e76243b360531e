"""Find the first line that shows each sign of the catalogue, in one pass and in bounded memory."""

import functools
import re
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hpcenv.diagnose import reader
from hpcenv.diagnose.catalogue import Sign, catalogue

_TAIL = 1 << 14
_REACH = reader.OVERLAP // 2
_EVIDENCE = 400
# Folding keeps every byte's place. The lines of a training log, which differ only in numbers, fold to a few shapes.
_FOLD = bytes.maketrans(
    f"{string.ascii_uppercase}{string.digits}\r\t".encode(), f"{string.ascii_lowercase}{'0' * 10}\n ".encode()
)
_LETTERS = bytes(byte if chr(byte) in string.ascii_lowercase else ord(" ") for byte in range(256))
_TOKEN = re.compile(r"(\\.|\[(?:\\.|[^]])+\]|.)([?*+]\??|\{[\d,]+\}\??)?")


@dataclass(frozen=True)
class Hit:
    line: str
    where: str | None
    values: dict[str, str]
    """What the pattern's named groups matched."""


@dataclass(frozen=True)
class Log:
    name: str | None
    hits: dict[str, Hit]
    """By the sign's id, in the order of the log."""
    tail: str


def literals(pattern: str) -> list[str]:
    """Text that every match of a pattern holds, longest first. Only what stands outside groups is considered."""
    runs, depth = [""], 0
    for atom, repeat in _TOKEN.findall(pattern):
        depth += (atom == "(") - (atom == ")")
        if atom == "|" and not depth:
            raise ValueError(f"{pattern!r}: write each alternative as a pattern of its own")
        is_literal = not atom[1].isalnum() if atom[0] == "\\" else atom[0] not in ".^$[()"
        if is_literal and not depth and not repeat:
            runs[-1] += atom[-1]
        else:
            runs.append("")
    return sorted(filter(None, runs), key=len, reverse=True)


class _Pattern:
    def __init__(self, sign: Sign, source: str) -> None:
        self.sign = sign
        self.source = source
        self.keys = [text.encode().translate(_FOLD) for text in literals(source)]
        self.words = sorted(b" ".join(self.keys).translate(_LETTERS).split(), key=len, reverse=True)

    def first_match(self, block: bytes, folded: bytes) -> tuple[int, re.Match[str]] | None:
        expression = re.compile(self.source, re.IGNORECASE)
        for start, end in _lines_with(self.keys[0], folded):
            line = reader.printable(block[start:end].decode(errors="replace")).strip()
            match = expression.search(line)
            if match and not (self.sign.unless and re.search(self.sign.unless, line, re.IGNORECASE)):
                return start, match
        return None


def _lines_with(key: bytes, folded: bytes) -> Iterator[tuple[int, int]]:
    """The span of each line that holds the key; of a very long line, the part around it."""
    place = folded.find(key)
    while place >= 0:
        floor = max(place - _REACH, 0)
        start = folded.rfind(b"\n", floor, place) + 1 or floor
        end = folded.find(b"\n", place, place + _REACH)
        yield start, place + _REACH if end < 0 else end
        place = folded.find(key, place + _REACH // 2 if end < 0 else end)


@functools.cache
def _patterns() -> tuple[_Pattern, ...]:
    signs = (*catalogue().failure, *catalogue().context)
    return tuple(_Pattern(sign, source) for sign in signs for source in sign.patterns)


def scan(chunks: Iterable[bytes], name: str | None = None) -> Log:
    hits: dict[str, Hit] = {}
    lines_before, tail = 0, b""
    for block in reader.blocks(chunks):
        for start, id, match in _matches(block, [one for one in _patterns() if one.sign.id not in hits]):
            number = lines_before + block.count(b"\n", 0, start) + 1
            values = {group: text for group, text in match.groupdict().items() if text}
            hits.setdefault(id, Hit(_excerpt(match), name and f"{name}:{number}", values))
        lines_before += block.count(b"\n")
        tail = (tail + block[-_TAIL - 1 :])[-_TAIL - 1 :]
    if len(tail) > _TAIL:
        # Half a line may hold half a secret, which could no longer be told for one.
        tail = re.sub(rb"\A[^\r\n]*", b"", tail)
    lines = tail.decode(errors="replace").splitlines()
    return Log(name, hits, "\n".join(map(reader.printable, lines)).strip("\n"))


def scan_text(text: str, name: str | None = None) -> Log:
    return scan([text.encode(errors="replace")], name)


def _matches(block: bytes, patterns: Iterable[_Pattern]) -> list[tuple[int, str, re.Match[str]]]:
    folded = block.translate(_FOLD)
    shapes = b"\n".join(set(folded.split(b"\n")))
    # Where lines do not repeat, or there is only one, words still do.
    vocabulary = b" ".join(set(shapes.translate(_LETTERS).split()))
    found = []
    for pattern in patterns:
        may_match = all(word in vocabulary for word in pattern.words) and all(key in shapes for key in pattern.keys)
        if may_match and (first := pattern.first_match(block, folded)):
            found.append((first[0], pattern.sign.id, first[1]))
    return sorted(found, key=lambda entry: entry[0])


def _excerpt(match: re.Match[str]) -> str:
    """The matching line; of a long one, the whole words around the match."""
    line = match.string
    if len(line) <= _EVIDENCE:
        return line
    start = line.find(" ", match.start() - 100, match.start()) + 1 or match.start() if match.start() > 100 else 0
    end = len(line)
    if end > start + _EVIDENCE:
        end = max(line.rfind(" ", start, start + _EVIDENCE), match.end())
    return f"{'... ' if start else ''}{line[start:end]}{' ...' if end < len(line) else ''}"
