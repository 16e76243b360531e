"""Undo what terminals, loggers and pasting do to a program's output."""

import re

from hpcenv.process import TERMINAL_CODES

_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\u200b\ufeff\ud800-\udfff]")
_ODD_SPACES = re.compile("[\xa0\u2007\u2009\u202f]")
_FIRST_LINE = re.compile(r"\| ?NVIDIA-SMI |(?<!=)=+NVSMI LOG|<nvidia_smi_log>|GPU \d+: .*\(UUID: ")
_LONGEST_PREFIX = 100


def clean_lines(text: str) -> list[str]:
    text = _ODD_SPACES.sub(" ", _INVISIBLE.sub("", TERMINAL_CODES.sub("", text)))
    # A terminal turns the LF of a CRLF into a second CRLF.
    lines = [line.rstrip() for line in text.replace("\r\r\n", "\n").splitlines()]
    prefix = _prefix(lines)
    return [prefix.sub("", line, count=1) for line in lines] if prefix else lines


def _prefix(lines: list[str]) -> re.Pattern[str] | None:
    """What `srun --label`, pdsh or a logger put before each line, with its numbers left free."""
    for line in lines:
        if start := _FIRST_LINE.search(line[:400]):
            prefix = line[: start.start()].strip()
            if not prefix or len(prefix) > _LONGEST_PREFIX:
                return None
            return re.compile(r"^\s*" + r"\d+".join(map(re.escape, re.split(r"\d+", prefix))) + " ?")
    return None
