"""The full report, of which `-q` and `-q -x` are two spellings, as an inventory."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from hpcenv.cuda.smi import health, values
from hpcenv.spec.gpu import Gpu, GpuInventory, MigSlice

# Twice as deep as any real report.
_MAX_DEPTH = 12


def inventory(root: Element) -> GpuInventory:
    cards = root.findall("gpu")
    if not cards:
        raise values.unreadable("the nvidia-smi report describes no GPU")
    attached = values.number(root.findtext("attached_gpus"))
    if attached is not None and len(cards) > attached:
        raise values.unreadable(f"the report counts {attached} GPUs but describes {len(cards)}")
    # The report gives no index (the minor number is not one), and position gives it only if all are listed.
    complete = attached in (None, len(cards))
    gpus = [_gpu(card, position if complete else None) for position, card in enumerate(cards)]
    return GpuInventory(
        driver_version=_version(root, "driver_version", "kmd_version"),
        cuda_version=_version(root, "cuda_version", "cuda_umd_version"),
        attached_gpus=attached,
        gpus=gpus,
        problems=[
            problem
            for gpu, card in zip(gpus, cards, strict=True)
            for problem in health.problems(gpu, _fields(card, ()))
        ],
    )


def _version(root: Element, old_tag: str, new_tag: str) -> str | None:
    return values.version(root.findtext(old_tag)) or values.version(root.findtext(new_tag))


def _gpu(card: Element, index: int | None) -> Gpu:
    slices = [
        MigSlice(index=values.number(device.findtext("index")), memory_total_mib=_memory(device))
        for device in card.iter("mig_device")
    ]
    return Gpu(
        index=index,
        name=values.known(card.findtext("product_name")),
        uuid=values.known(card.findtext("uuid") or card.findtext("gpu_uuid")),
        bus_id=values.known(card.get("id")),
        memory_total_mib=_memory(card),
        mig_enabled=values.enabled(card.findtext("mig_mode/current_mig") or card.findtext("mig_mode/current")),
        mig_devices=len(slices),
        mig_slices=slices,
    )


def _memory(owner: Element) -> int | None:
    total = owner.findtext("fb_memory_usage/total") or owner.findtext("shared_fb_memory_usage/total")
    if total and values.number(total) is not None:
        raise values.unreadable(f"the report is cut short at {values.quoted(total)}: the amount has no unit")
    return values.mebibytes(total)


def _fields(parent: Element, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for child in parent:
        # A process may be called anything, and the clock list is thousands of fields long.
        if child.tag in ("processes", "accounted_processes", "supported_clocks"):
            continue
        if value := (child.text or "").strip():
            yield ".".join((*path, child.tag)), value
        if len(path) < _MAX_DEPTH:
            yield from _fields(child, (*path, child.tag))
