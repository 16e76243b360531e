"""`nvidia-smi -q`: labels and values, nested by indentation."""

import re
from xml.etree.ElementTree import Element, SubElement

from hpcenv.cuda.smi import health, tree
from hpcenv.cuda.smi.values import BUS_ID, number, unreadable
from hpcenv.spec.gpu import GpuInventory

_BANNER = re.compile(r"=+ ?NVSMI LOG ?=+")
_CARD = re.compile(rf"GPU ({BUS_ID})")
_HEAD = {"driver_version", "kmd_version", "cuda_version", "cuda_umd_version", "attached_gpus"}


def read(lines: list[str]) -> list[GpuInventory]:
    reports: list[list[str]] = [[]]
    for line in lines:
        if _BANNER.fullmatch(line.strip()):
            reports.append([])
        else:
            reports[-1].append(line)
    if not any(_CARD.fullmatch(line.strip()) for line in reports[0]):
        del reports[0]
    return [_inventory(_as_tree(report)) for report in reports]


def _as_tree(lines: list[str]) -> Element:
    root = Element("nvidia_smi_log")
    open_sections: list[tuple[int, Element]] = []
    for line in lines:
        text = line.strip()
        indent = len(line) - len(line.lstrip())
        if card := _CARD.fullmatch(text):
            open_sections = [(indent, SubElement(root, "gpu", id=card[1]))]
            continue
        label, _, value = text.partition(":")
        tag = health.slug(label)
        if not open_sections:
            if tag in _HEAD:
                SubElement(root, tag).text = value.strip()
        elif tag and indent > open_sections[0][0]:
            while indent <= open_sections[-1][0]:
                open_sections.pop()
            field = SubElement(open_sections[-1][1], tag)
            field.text = value.strip()
            open_sections.append((indent, field))
    return root


def _inventory(root: Element) -> GpuInventory:
    cards = root.findall("gpu")
    attached = number(root.findtext("attached_gpus"))
    if cards and attached is None:
        raise unreadable("the start of the -q report is missing: it has no 'Attached GPUs' line")
    for card in cards:
        if not any(card.itertext()):
            raise unreadable(f"the -q report is cut short or has lost its indentation at GPU {card.get('id')}")
    if cards and _is_cut(cards[-1]):
        raise unreadable(f"the -q report is cut short in GPU {cards[-1].get('id')} ({len(cards)} of {attached})")
    found = tree.inventory(root)
    return found.model_copy(update={"problems": found.problems + health.missing_gpus(attached, len(cards))})


def _is_cut(card: Element) -> bool:
    """Whether a section is there without one that always follows it. With -d, neither need be there."""
    tags = {child.tag for child in card}
    if "vbios_version" in tags:
        return "processes" not in tags
    return "product_name" in tags and "fb_memory_usage" not in tags
