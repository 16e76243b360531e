"""Tell a sick GPU from its fields, whichever format they came in."""

import re
from collections.abc import Iterable

from hpcenv.cuda.smi.signatures import signatures
from hpcenv.cuda.smi.values import FAULT
from hpcenv.spec.gpu import Gpu

_FIELDS_SHOWN = 3


def slug(label: str) -> str:
    """A field's label as XML would spell it."""
    return re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_")


def problems(gpu: Gpu, fields: Iterable[tuple[str, str]]) -> list[str]:
    """One sentence for each kind of trouble in the (path, value) pairs: a lost GPU fails in every field."""
    evidence: dict[str, list[str]] = {}
    for path, value in fields:
        if fault := FAULT.search(value):
            evidence.setdefault(f"reports '{fault[0]}'", []).append(path)
            continue
        for row in signatures().symptom:
            if re.fullmatch(row.value, value, re.IGNORECASE) and re.search(row.field, slug(path)):
                evidence.setdefault(row.meaning, []).append(f"{path}: {value}")
                break
    return [f"{_label(gpu)} {meaning} ({_some(found)})" for meaning, found in evidence.items()]


def _label(gpu: Gpu) -> str:
    first, *rest = [str(p) for p in (gpu.index, gpu.bus_id or gpu.uuid, gpu.name) if p is not None] or ["?"]
    return f"GPU {first} ({', '.join(rest)})" if rest else f"GPU {first}"


def _some(found: list[str]) -> str:
    more = len(found) - _FIELDS_SHOWN
    return ", ".join(found[:_FIELDS_SHOWN]) + (f" and {more} more" if more > 0 else "")


def missing_gpus(attached: int | None, listed: int) -> list[str]:
    """The problem with a report that has no end mark and describes fewer GPUs than it counts."""
    if attached is None or listed >= attached:
        return []
    return [
        f"nvidia-smi counts {attached} GPUs but this output describes {listed}: "
        "it was made with -i, was cut short, or a GPU did not answer"
    ]
