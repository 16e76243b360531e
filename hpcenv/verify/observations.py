"""What a job's survey says about its node."""

import re
from datetime import UTC, datetime
from typing import Any, Literal

from hpcenv.cuda.tables import card_named
from hpcenv.spec.target import Containers, Observation
from hpcenv.verify.facts import NodeFacts


def _version(text: str | None) -> str | None:
    found = re.search(r"\d{1,5}(\.\d{1,5}){1,3}", text or "")
    return found[0] if found else None


def observe(
    survey: NodeFacts, source: Literal["probe", "verify"], *, gpu: bool, capability: str | None = None
) -> Observation | None:
    """None if the job never ran. `gpu` says whether it asked for one: a job that did not may be shown none."""
    found, smi = survey.variables, survey.gpus
    if survey.node is None:
        return None
    facts: dict[str, Any] = {
        "driver": _version(smi.driver_version if smi else None) or _version(found.get("KERNEL_DRIVER"))
    }
    if smi and smi.gpus:
        name = smi.gpus[0].name
        card = card_named(name or "")
        known = _version(survey.capability) or capability or (card.compute_cap if card else None)
        facts |= {"gpu": name, "vendor": "NVIDIA", "compute_cap": known}
    elif gpu and "OTHER_VENDOR" in found:
        facts["vendor"] = found["OTHER_VENDOR"]
    if gpu and smi and smi.problems and facts.get("vendor") in (None, "NVIDIA"):
        facts["problem"] = f"no NVIDIA driver answered ({smi.failure.id})" if smi.failure else smi.problems[0]
    if found.get("ARCHITECTURE") in ("x86_64", "aarch64", "ppc64le"):
        facts["architecture"] = found["ARCHITECTURE"]
    return Observation(
        node=survey.node,
        created=datetime.now(UTC),
        source=source,
        job_id=found.get("SLURM_JOB_ID"),
        glibc=_version(found.get("GLIBC")),
        containers=Containers(
            runtime=found.get("RUNTIME") or None, user_namespaces="USER_NAMESPACES" in found, fuse="FUSE" in found
        ),
        **facts,
    )
