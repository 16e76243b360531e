"""What the node's programs wrote, read back on the login node."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from hpcenv import process
from hpcenv.cuda import smi
from hpcenv.files import read_end
from hpcenv.spec.gpu import GpuInventory


@dataclass(frozen=True)
class Probe:
    """One probe's result. It is `missing` if the job ended before the probe did."""

    outcome: Literal["ok", "error", "crashed", "timeout", "skipped", "missing"] = "missing"
    facts: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    status: int | None = None
    seconds: float = 0.0
    log: str = ""

    @property
    def ok(self) -> bool:
        return self.outcome == "ok"

    @property
    def ran(self) -> bool:
        return self.outcome not in ("skipped", "missing")

    @property
    def trouble(self) -> str:
        """Why a probe that ran is not ok."""
        if self.outcome == "timeout":
            return f"it did not finish in {self.seconds:.0f} s"
        if self.outcome == "crashed":
            said = process.tail(self.log, lines=1)[:300]
            return f"it {process.describe_status(self.status or 0)}{f' after: {said}' if said else ''}"
        return first_line(self.error)

    def logged(self, pattern: str) -> str | None:
        """The first line of the log that matches, from the match on."""
        found = re.search(f"(?:{pattern}).*", self.log)
        return found[0][:300] if found else None


@dataclass(frozen=True)
class NodeFacts:
    """The allocation's variables and, if it answered before the job ended, nvidia-smi."""

    variables: dict[str, str]
    gpus: GpuInventory | None
    capability: str | None = None

    @property
    def node(self) -> str | None:
        return self.variables.get("NODE")


def is_within(path: str, folder: Path) -> bool:
    return Path(path).is_relative_to(os.path.realpath(folder))


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:400]


def read_probe(folder: Path, name: str) -> Probe:
    try:
        result = json.loads((folder / f"{name}.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return Probe()
    return Probe(**result, log=read_end(folder / f"{name}.log"))


def read_node_facts(folder: Path) -> NodeFacts:
    pairs = (line.partition("=") for line in read_end(folder / "allocation.txt").splitlines())
    status = read_end(folder / "nvidia-smi.status").strip()
    gpus = smi.from_run(int(status), read_end(folder / "nvidia-smi.txt", 1 << 24)) if status.isdigit() else None
    capability = re.search(r"^\d+\.\d$", read_end(folder / "capability.txt"), re.MULTILINE)
    return NodeFacts({name: value for name, _, value in pairs}, gpus, capability[0] if capability else None)
