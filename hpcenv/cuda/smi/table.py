"""Plain `nvidia-smi`. Cells are found by their bars: widths vary, and pasting collapses spaces."""

import re

from hpcenv.cuda.smi import health, values
from hpcenv.cuda.smi.values import BUS_ID, quoted, unreadable
from hpcenv.spec.gpu import Gpu, GpuInventory, MigSlice

Row = list[str]

_BANNER = re.compile(r"\| ?NVIDIA-SMI\s+\S+\s+(Driver|KMD) Version")
_RULE = re.compile(r"[+|][-=]{3}[-=+| ]*[+|]")
_CARD_ROW = re.compile(rf"\|\s*\d+ [^|]*\|\s*{BUS_ID}")
# The last word is the persistence mode on Linux, and the driver model on Windows.
_NAME_CELL = re.compile(r"(\d{1,4}) (.+?) ?(?:On|Off|N/A|ERR!|TCC|WDDM|MCDM)\*?")
_SLICE_CELL = re.compile(r"(\d{1,4}) (\S+) \S+ (\d{1,4})")
_OPEN_END = "the table stops before its list of processes, so it may have been cut short and lost GPUs"


def read(lines: list[str]) -> list[GpuInventory]:
    tables: list[list[str]] = []
    for line in map(str.strip, lines):
        if _BANNER.match(line):
            tables.append([line])
        elif tables:
            tables[-1].append(line)
        elif _CARD_ROW.match(line):
            raise unreadable("the top of the table is missing")
    return [_inventory(table[0], table[1:]) for table in tables]


def _inventory(banner: str, lines: list[str]) -> GpuInventory:
    card_lines, mig_lines, ended = _boxes(lines)
    cards, slice_rows = _cards(_body(card_lines)), _body(mig_lines)
    if not cards:
        raise unreadable("the table lists no GPU")
    gpus, problems = [], []
    for rows in cards:
        gpu, fields = _gpu(rows, slice_rows)
        gpus.append(gpu)
        problems += health.problems(gpu, fields)
    if len({gpu.index for gpu in gpus}) < len(gpus):
        raise unreadable("the table lists a GPU twice, as if the output of several nodes were mixed")
    driver = re.search(r"(?:Driver|KMD) Version: *(\S+)", banner)
    cuda = re.search(r"CUDA (?:UMD )?Version: *(\S+)", banner)
    return GpuInventory(
        driver_version=values.version(driver[1]) if driver else None,
        cuda_version=values.version(cuda[1]) if cuda else None,
        gpus=gpus,
        problems=problems if ended else [*problems, _OPEN_END],
    )


def _boxes(lines: list[str]) -> tuple[list[str], list[str], bool]:
    """The lines of the GPU box and of the MIG box, and whether anything shows that no row is missing."""
    cards: list[str] = []
    slices: list[str] = []
    box, ended = cards, False
    for line in lines:
        if re.match(r"\|\s*(Compute p|P)rocesses:", line):
            return cards, slices, True
        if re.match(r"\|\s*MIG devices:", line):
            box = slices
        elif line.startswith("|") or _RULE.fullmatch(line):
            box.append(line)
            ended = False
        elif not line:
            # The rule after the last GPU is like any other, but for the blank line that follows it.
            ended = True
    if not box or not _RULE.fullmatch(box[-1]):
        raise unreadable("the table is cut short" + (f" after {quoted(box[-1])}" if box else ""))
    # Healthy output has that blank line before the MIG box too.
    return cards, slices, ended and not (box is cards and any("Enabled" in line for line in cards))


def _body(box: list[str]) -> list[Row]:
    """The rows under the double rule."""
    start = next((n for n, line in enumerate(box) if line.startswith(("|===", "+==="))), len(box))
    return [
        [" ".join(cell.split()) for cell in line.strip("|").split("|")]
        for line in box[start:]
        if not _RULE.fullmatch(line)
    ]


def _cards(rows: list[Row]) -> list[list[Row]]:
    cards: list[list[Row]] = []
    for row in rows:
        if len(row) == 3 and _NAME_CELL.fullmatch(row[0]) and "MiB" not in row[1]:
            cards.append([row])
        elif len(row) == 3 and cards and (len(cards[-1]) == 1 or not row[0]):
            cards[-1].append(row)
        else:
            raise unreadable(f"cannot read the table's row {quoted(' | '.join(row))}")
    return cards


def _gpu(rows: list[Row], slice_rows: list[Row]) -> tuple[Gpu, list[tuple[str, str]]]:
    identity, bus, ecc = rows[0]
    head = _NAME_CELL.fullmatch(identity)
    if head is None or len(rows) < 2:
        raise unreadable(f"the table's entry for GPU {quoted(identity)} is incomplete")
    sensors, memory, load = rows[1]
    mig_mode = rows[2][2] if len(rows) > 2 else ""
    index, name = int(head[1]), values.known(head[2])
    bus_id = re.match(BUS_ID, bus)
    slices, slice_fields = _slices(index, slice_rows)
    gpu = Gpu(
        index=index,
        name=name,
        name_truncated=name is not None and name.endswith(("...", "\N{HORIZONTAL ELLIPSIS}")),
        bus_id=bus_id[0] if bus_id else None,
        memory_total_mib=_total(memory),
        mig_enabled=values.enabled(mig_mode),
        mig_devices=len(slices),
        mig_slices=slices,
    )
    return gpu, [
        ("name", identity),
        ("bus", bus),
        ("volatile uncorrected ECC", ecc.strip("*")),
        ("fan/temperature/power", sensors),
        ("memory", memory),
        ("utilisation", load),
        ("MIG mode", mig_mode),
        *slice_fields,
    ]


def _slices(gpu_index: int, rows: list[Row]) -> tuple[list[MigSlice], list[tuple[str, str]]]:
    slices, fields = [], []
    # Compute instances share their GPU instance's memory, which is printed only for the first.
    shared: dict[str, int | None] = {}
    for row in rows:
        ids = _SLICE_CELL.fullmatch(row[0])
        if ids is None or len(row) < 3 or int(ids[1]) != gpu_index:
            continue
        if row[1]:
            shared[ids[2]] = _total(row[1])
        slices.append(MigSlice(index=int(ids[3]), memory_total_mib=shared.get(ids[2])))
        fields.append((f"MIG device {ids[3]} volatile uncorrected ECC", row[2].rpartition(" ")[2]))
    return slices, fields


def _total(usage: str) -> int | None:
    """The second half of 'used / total'."""
    return values.mebibytes(usage.replace("N/A", "").rpartition("/")[2])
