"""Turn what a benchmark wrote on its node, and how it ended, into a result."""

import contextlib
import hashlib
import json
import re
import signal
import statistics
import time
from datetime import UTC, datetime
from typing import Any

from hpcenv import process
from hpcenv.bench.plans import Plan
from hpcenv.files import read_end
from hpcenv.launch.status import NFS_DELAY, Ending, read_ending
from hpcenv.redact import Redactor
from hpcenv.spec.bench import BenchResult, Case
from hpcenv.spec.job import JobFolder, JobRecord, JobState

_NO_MEMORY = re.compile(
    r"ResourceExhausted|RESOURCE_EXHAUSTED|OutOfMemory|MemoryError|(?i:out of memory)|bad_alloc|can't allocate memory"
    r"|ALLOC_FAILED|Fail to alloc memory"
)
_COPIED = ("cpu", "gpu", "driver", "threads", "data_format", "parameters", "host_memory_mb", "gpu_memory_mb")


def read_results(plan: Plan, folder: JobFolder, record: JobRecord) -> tuple[list[BenchResult], bool]:
    """Return the results of a job, and whether some of its files may still arrive."""
    results = []
    is_late = False
    for index, task in enumerate(plan.tasks):
        task_folder = folder.of_task(index) if record.array else folder
        ending = read_ending(task_folder)
        facts = {}
        with contextlib.suppress(OSError, ValueError):
            facts = json.loads((folder.path / f"{index}.facts.json").read_bytes())
        # A task that was cancelled, or never started, says nothing about its environment.
        if not facts.get("finished") and (ending.node is None or ending.state == JobState.CANCELLED):
            continue
        written = (task_folder.node, task_folder.exit_status, folder.script)
        ended = max(path.stat().st_mtime for path in written if path.exists())
        lacks_facts = ending.state in (JobState.COMPLETED, JobState.UNKNOWN) and not facts.get("finished")
        if lacks_facts and record.on_slurm and time.time() - ended < NFS_DELAY:
            is_late = True
            continue
        log = read_end(folder.of_task(index if record.array else "trainer-0").stderr)
        fields = dict(task.case) | _measurements(task.case, facts, ending, log)
        fields |= {key: facts[key] for key in _COPIED if facts.get(key) is not None}
        fields |= {"environment": task.environment, "framework": task.framework, "lock": task.lock, "run": plan.run}
        fields |= {"cluster": plan.cluster, "job_id": record.job_id, "node": facts.get("node") or ending.node}
        id = hashlib.sha256(f"{plan.run} {folder.path.name} {index}".encode()).hexdigest()[:16]
        results.append(BenchResult(id=id, created=datetime.fromtimestamp(ended, UTC), **fields))
    return results, is_late


def _measurements(case: Case, facts: dict[str, Any], ending: Ending, log: str) -> dict[str, Any]:
    """Return the status of a run, with its timings or the reason that it has none."""
    if case.device == "gpu" and facts.get("device") == "cpu":
        return _failure("failed", f"a GPU was requested, but it would have run on the CPU: {facts.get('why_not_gpu')}")
    if facts.get("finished"):
        steps = facts["step_seconds"]
        mean = statistics.fmean(steps)
        spread = statistics.stdev(steps) / mean if len(steps) > 1 else None
        lists = {key: facts.get(key, ()) for key in ("step_seconds", "forward_seconds", "warmup_seconds", "accuracies")}
        return {"status": "ok", "images_per_second": case.batch_size * case.trainers / mean, "spread": spread, **lists}
    hide_secrets = Redactor(names=(), homes=(), values=Redactor.of_this_user().values)
    error = hide_secrets(facts.get("error", ""))
    log = hide_secrets(process.tail(log, lines=5))
    if _NO_MEMORY.search(error or log):
        return _failure("out_of_memory", (error or process.tail(log, lines=1))[:300])
    if ending.state == JobState.OUT_OF_MEMORY:
        return _failure("out_of_memory", "the job used more memory than it asked for")
    if ending.state != JobState.FAILED:
        return _failure("failed", f"the job ended as {ending.state}")
    if ending.exit_code == 128 + signal.SIGKILL:
        return _failure("out_of_memory", "it was killed by SIGKILL, which the kernel sends when memory runs out")
    return _failure("failed", (error or f"exit status {ending.exit_code}: {process.tail(log, lines=1)}")[:300])


def _failure(status: str, detail: str) -> dict[str, Any]:
    printable = "".join(character if character.isprintable() else " " for character in detail)
    return {"status": status, "detail": " ".join(printable.split())}
