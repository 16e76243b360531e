"""Turn what a benchmark wrote on its node, and how it ended, into a result."""

import contextlib
import hashlib
import json
import re
import signal
import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from hpcenv import process
from hpcenv.bench.plans import Plan, Task
from hpcenv.files import read_end
from hpcenv.launch.status import NFS_DELAY, Ending, read_ending
from hpcenv.spec.bench import BenchResult
from hpcenv.spec.job import JobFolder, JobRecord

_NO_MEMORY = re.compile(
    r"ResourceExhausted|RESOURCE_EXHAUSTED|OutOfMemory|MemoryError|(?i:out of memory)|bad_alloc|can't allocate memory"
    r"|ALLOC_FAILED|Fail to alloc memory"
)
_COPIED = ("cpu", "gpu", "driver", "threads", "data_format", "parameters", "host_memory_mb", "gpu_memory_mb")


def of_job(
    plan: Plan, folder: JobFolder, record: JobRecord, scrub: Callable[[str], str]
) -> tuple[list[BenchResult], bool]:
    """The results, and whether a file may still be on its way.

    A task that was cancelled, or never began, says nothing of its stack and so has no result.
    """
    results, late, job_id, is_array = [], False, record.job_id, record.array is not None
    for index, task in enumerate(plan.tasks):
        own = folder.of_task(index if is_array else None)
        ending, facts = read_ending(own), dict[str, Any]()
        with contextlib.suppress(OSError, ValueError):
            facts = json.loads((folder.path / f"{index}.facts.json").read_bytes())
        if not facts.get("finished") and (ending.node is None or ending.state == "CANCELLED"):
            continue
        log = read_end(own.stderr if is_array else folder.of_task("trainer-0").stderr)
        ended = max(path.stat().st_mtime for path in (own.node, own.exit_status, folder.script) if path.exists())
        unheard = ending.state in ("COMPLETED", "UNKNOWN") and not facts.get("finished")
        if unheard and record.on_slurm and time.time() - ended < NFS_DELAY:
            late = True
            continue
        facts["error"] = scrub(facts.get("error", ""))
        results.append(
            BenchResult.model_validate(
                dict(task.case)
                | {key: facts[key] for key in _COPIED if facts.get(key) is not None}
                | judged(task, facts, ending, scrub(process.tail(log, lines=5)))
                | {key: getattr(task, key) for key in ("environment", "framework", "lock")}
                | {"run": plan.run, "cluster": plan.cluster, "job_id": job_id, "node": facts.get("node") or ending.node}
                | {"id": hashlib.sha256(f"{plan.run} {folder.path.name} {index}".encode()).hexdigest()[:16]}
                | {"created": datetime.fromtimestamp(ended, UTC)}
            )
        )
    return results, late


def judged(task: Task, facts: dict[str, Any], ending: Ending, log: str) -> dict[str, Any]:
    case, error = task.case, facts.get("error", "")

    def ended(status: str, detail: str) -> dict[str, Any]:
        return {"status": status, "detail": " ".join("".join(c if c.isprintable() else " " for c in detail).split())}

    if case.device == "gpu" and facts.get("device") == "cpu":
        return ended("failed", f"a GPU was asked for, and it would have run on the CPU: {facts.get('why_not_gpu')}")
    if facts.get("finished"):
        steps = facts["step_seconds"]
        mean = statistics.fmean(steps)
        return {
            "status": "ok",
            "images_per_second": case.batch_size * case.trainers / mean,
            "spread": statistics.stdev(steps) / mean if len(steps) > 1 else None,
        } | {key: facts.get(key, ()) for key in ("step_seconds", "forward_seconds", "warmup_seconds", "accuracies")}
    if _NO_MEMORY.search(error or log):
        return ended("out_of_memory", (error or process.tail(log, lines=1))[:300])
    if ending.state == "OUT_OF_MEMORY":
        return ended("out_of_memory", "the job went over its memory")
    if ending.state == "FAILED" and ending.exit_code == 128 + signal.SIGKILL:
        return ended("out_of_memory", "it was killed by SIGKILL, as the kernel does when memory runs out")
    if ending.state == "FAILED":
        return ended("failed", (error or f"exit status {ending.exit_code}: {process.tail(log, lines=1)}")[:300])
    return ended("failed", f"the job ended as {ending.state}")
