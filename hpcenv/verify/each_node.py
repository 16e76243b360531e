"""`verify --each-node`: the same suite, in one job for each node."""

import contextlib
import functools
from pathlib import Path

from hpcenv.errors import InputError
from hpcenv.launch import fleet
from hpcenv.launch.context import JobContext
from hpcenv.launch.nodes import Node, matching_nodes
from hpcenv.progress import Confirm
from hpcenv.spec.job import Job
from hpcenv.spec.report import Report
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import NodeVerdict, Verification
from hpcenv.store import files
from hpcenv.verify import suite, sweep
from hpcenv.verify.suite import Suite


def verify_each_node(
    tests: Suite, request: Resources, workspace: JobContext, *, at_once: int, deadline: float, confirm: Confirm | None
) -> Verification:
    nodes: dict[str, Node] = {}
    # Idle nodes go first, so that busy ones do not hold every place in the queue.
    for node in sorted(
        matching_nodes(request), key=lambda node: (not node.in_service, not node.state.startswith("idle"))
    ):
        nodes.setdefault(node.name, node)
    working = [name for name, node in nodes.items() if node.in_service]
    if not working:
        raise InputError("none of those nodes is in service", fix="see `sinfo -R`, or name another partition")
    if confirm:
        confirm(f"This submits {len(working)} jobs, one to each node, {at_once} at a time: {request}")
    common = {key: value for key, value in request.options().items() if key != "exclude"}
    staged: list[Job] = []

    def job_for(name: str) -> Job:
        own = {"nodelist": name, "nodes": "1", "partition": nodes[name].kind.partition}
        staged.append(tests.stage(Resources.from_options(common | own), workspace.jobs))
        return staged[-1]

    def kind_of(name: str) -> str:
        kind = nodes[name].kind
        model = f"{kind.gpus_per_node} GPU in {kind.partition}" if kind.gpu == "any" else kind.gpu or "CPU"
        return " ".join([model, *kind.features])

    verdicts = [
        NodeVerdict(node=name, kind=kind_of(name), status="skip", marks=("down",), detail=f"it is {node.state}")
        for name, node in nodes.items()
        if not node.in_service
    ]
    reports: list[Report] = []
    makers = {name: functools.partial(job_for, name) for name in working}
    endings = fleet.run_many(makers, workspace, at_once=at_once, minutes=deadline)
    try:
        with contextlib.closing(endings):
            for ending in endings:
                suite.tidy(ending.job)
                name = ending.key
                if ending.outcome is None:
                    marks = ("refused" if ending.refused else "busy",)
                    verdicts.append(
                        NodeVerdict(node=name, kind=kind_of(name), status="skip", marks=marks, detail=ending.reason)
                    )
                    continue
                visit = tests.conclude(ending.job, ending.outcome.model_copy(update={"node": name}))
                visit.save(workspace.layout)
                reports += visit.reports
                verdicts.append(sweep.verdict(name, kind_of(name), visit.reports))
    finally:
        for job in staged:
            suite.tidy(job)
    verdicts = sweep.compared(sorted(verdicts, key=lambda one: one.node))
    return Verification(
        ok=bool(reports) and all(report.ok for report in reports),
        reports=tuple(sorted(reports, key=lambda report: report.node or "")),
        folder=workspace.layout.jobs,
        nodes=tuple(verdicts),
        exclude=sweep.to_exclude(verdicts),
    )


def write_junit(result: Verification, path: Path) -> None:
    verdicts = result.nodes or [sweep.verdict(result.reports[0].node or "", "", result.reports)]
    files.write_atomically(path, sweep.junit(verdicts, result.reports))
