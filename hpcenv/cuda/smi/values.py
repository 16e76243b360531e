"""Single values, which every format spells alike."""

import re

from hpcenv.errors import InputError

SAVE_AGAIN = "save the whole output again with 'nvidia-smi -q -x > gpus.xml'"
BUS_ID = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-9A-Fa-f]"
FAULT = re.compile(r"ERR!|Unknown Error|GPU is lost|GPU requires reset", re.IGNORECASE)
_ABSENT = re.compile(
    r"|N/A|Not (Supported|Available|Found)|Insufficient Permissions?|Function Not Found|.*deprecated", re.IGNORECASE
)


def unreadable(why: str, *, fix: str = SAVE_AGAIN) -> InputError:
    return InputError(why, fix=fix)


def quoted(line: str) -> str:
    """A piece of the input, short enough for a message."""
    line = " ".join(line.split())
    return repr(line if len(line) <= 80 else line[:77] + "...")


def known(value: str | None) -> str | None:
    """The value, unless it is one of the ways of saying that there is none."""
    value = (value or "").strip()
    return None if _ABSENT.fullmatch(value.strip("[]")) or FAULT.search(value) else value


def version(value: str | None) -> str | None:
    """A dotted version, without the deprecation notice that driver 610 puts after it."""
    match = re.match(r"[0-9]+(\.[0-9]+)+", (value or "").strip())
    return match[0] if match else None


def number(value: str | None) -> int | None:
    match = re.fullmatch(r"([0-9]{1,9})(\.0+)?", (value or "").strip())
    return int(match[1]) if match else None


def mebibytes(value: str | None) -> int | None:
    if (value := known(value)) is None:
        return None
    if (amount := number(value.removesuffix("MiB"))) is None:
        raise unreadable(f"{quoted(value)} is not an amount of memory in MiB")
    return amount


def enabled(value: str | None) -> bool | None:
    # An asterisk marks a mode that will change at the next reset.
    return {"enabled": True, "disabled": False}.get((value or "").strip(" *").lower())
