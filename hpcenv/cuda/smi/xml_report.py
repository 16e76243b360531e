"""`nvidia-smi -q -x`."""

import re
from xml.etree import ElementTree

from hpcenv.cuda.smi import tree
from hpcenv.cuda.smi.values import unreadable
from hpcenv.spec.gpu import GpuInventory

_START, _END = "<nvidia_smi_log>", "</nvidia_smi_log>"
# Users choose these names, so they can hold characters that XML forbids.
_PROCESS_NAME = re.compile(r"<process_name>.{0,4096}?</process_name>")


def read(lines: list[str]) -> list[GpuInventory]:
    before, *documents = "\n".join(lines).split(_START)
    if _END in before:
        raise unreadable("the start of the XML report is missing")
    return [_document(document) for document in documents]


def _document(text: str) -> GpuInventory:
    body, end, _ = text.partition(_END)
    if not end:
        raise unreadable(f"the XML report is cut short: it has no {_END}")
    try:
        # Given the root element alone, the parser has no DTD to fetch and no entity to expand.
        root = ElementTree.fromstring(_START + _PROCESS_NAME.sub("", body) + _END)
    except ElementTree.ParseError as error:
        raise unreadable(f"the XML report is damaged: {error}, counting from {_START}") from None
    return tree.inventory(root)
