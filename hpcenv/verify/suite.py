"""Verify several builds: in one job, or in a job on each node, to compare the nodes."""

import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from hpcenv.files import read_end
from hpcenv.launch.fleet import Fleet
from hpcenv.launch.job import run_job
from hpcenv.launch.nodes import Node, matching_nodes, request_per_node
from hpcenv.progress import Confirm
from hpcenv.provision.context import limit_cores
from hpcenv.spec.build import Build
from hpcenv.spec.job import Job, JobFolder, Outcome
from hpcenv.spec.report import Report
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import NodeVerdict, Verification
from hpcenv.verify.data import TrainingConfig
from hpcenv.verify.facts import observe, read_node_facts, read_probe
from hpcenv.verify.judge import judge
from hpcenv.verify.stage import delete_copies, prepare_probes, prepare_survey
from hpcenv.workspace import Workspace

# The last probe comes first.
_ACTIVITIES = {
    "all_reduce": "testing all-reduce",
    "training": "training",
    "compute": "checking arithmetic",
    "libraries": "loading CUDA libraries",
    "framework": "importing",
    "nvml": "checking the driver",
}
_SLOW_FACTOR = 2.0
# The default training is so short that a brief pause would double its time.
_JITTER_SECONDS = 1.0
_NODE_CHECKS = ("allocation", "driver", "cuda-init")


@dataclass(frozen=True)
class Suite:
    builds: Sequence[Build]
    training: TrainingConfig
    gpus: int
    """How many the node should give the job."""
    binds: tuple[str, ...]
    workspace: Workspace

    def run(self, request: Resources, *, here: bool) -> Verification:
        folder = self.workspace.jobs.new_folder("verify")
        try:
            job = self.make_job(folder, request)
            with limit_cores(self.workspace.context.threads if here else None):
                outcome = run_job(job, self.workspace, here=here, watch=lambda: self._activity(folder))
        finally:
            delete_copies(folder.path)
        reports = self.save_reports(folder, outcome)
        return Verification(ok=all(report.ok for report in reports), reports=tuple(reports), folder=folder.path)

    def make_job(self, folder: JobFolder, request: Resources) -> Job:
        steps = (prepare_survey(folder.path), *prepare_probes(folder.path, self.builds, self.gpus, self.training))
        return Job(steps=steps, resources=request, binds=self.binds, folder=folder)

    def save_reports(self, folder: JobFolder, outcome: Outcome) -> list[Report]:
        """Judge a job that has ended. Store the report of each build, and what the job saw of its node."""
        node_facts = read_node_facts(folder.path)
        stderr = read_end(folder.stderr)
        reports = []
        for build in self.builds:
            facts = folder.path / build.id
            report = judge(build, facts, node_facts, outcome, stderr=stderr, gpus=self.gpus, floor=self.training.floor)
            self.workspace.reports.save(report)
            reports.append(report)
        cards = read_probe(folder.path / self.builds[0].id, "nvml").facts.get("gpus") or [{}]
        observation = observe(node_facts, "verify", gpu=self.gpus > 0, capability=cards[0].get("compute_cap"))
        if observation:
            self.workspace.observations.add(observation)
        return reports

    def _activity(self, folder: JobFolder) -> str:
        for build in reversed(self.builds):
            for probe, activity in _ACTIVITIES.items():
                if (folder.path / build.id / f"{probe}.log").exists():
                    return f"{build.name}: {activity}"
        return ""


def verify_each_node(suite: Suite, request: Resources, fleet: Fleet, confirm: Confirm | None) -> Verification:
    # Idle nodes go first, so that busy ones do not take every place in the queue.
    rows = sorted(matching_nodes(request), key=lambda node: (not node.in_service, not node.state.startswith("idle")))
    requests = request_per_node(rows, request.model_copy(update={"nodes": "1"}))
    if confirm:
        confirm(f"This submits {len(requests)} jobs, one to each node, {fleet.at_once} at a time: {request}")
    # A node has a row for each of its partitions and types of GPU. Its first row counts.
    nodes = {node.name: node for node in reversed(rows)}
    verdicts = [_skipped(node, "down", f"it is {node.state}") for node in nodes.values() if not node.in_service]
    reports = []
    try:
        with closing(fleet.run("verify", requests, suite.make_job)) as endings:
            for ending in endings:
                node, folder = nodes[ending.key], ending.folder
                delete_copies(folder.path)
                if ending.outcome is None:
                    verdicts.append(_skipped(node, "refused" if ending.refused else "busy", ending.reason))
                    continue
                node_reports = suite.save_reports(folder, ending.outcome.model_copy(update={"node": node.name}))
                verdicts.append(node_verdict(node.name, _kind_label(node), node_reports))
                reports += node_reports
    finally:
        for folder in fleet.folders:
            delete_copies(folder.path)
    verdicts = mark_outliers(sorted(verdicts, key=lambda verdict: verdict.node))
    return Verification(
        ok=bool(reports) and all(report.ok for report in reports),
        reports=tuple(sorted(reports, key=lambda report: report.node or "")),
        folder=suite.workspace.layout.jobs,
        nodes=tuple(verdicts),
        exclude=to_exclude(verdicts),
    )


def _kind_label(node: Node) -> str:
    model = node.kind.gpu or "CPU"
    if model == "any":
        model = f"{node.kind.gpus_per_node} GPU in {node.kind.partition}"
    return " ".join([model, *node.kind.features])


def _skipped(node: Node, mark: str, detail: str) -> NodeVerdict:
    return NodeVerdict(node=node.name, kind=_kind_label(node), status="skip", marks=(mark,), detail=detail)


def node_verdict(node: str, kind: str, reports: Sequence[Report]) -> NodeVerdict:
    """Summarise the reports of one node, before it is compared with the others."""
    checks = [check for report in reports for check in report.checks]
    problems = [check for check in checks if check.status == "fail"]
    problems += [check for check in checks if check.status == "warn" and check.id == "driver"]
    seconds = [report.metrics.train_seconds or 0 for report in reports]
    return NodeVerdict(
        node=node,
        kind=kind,
        status="pass" if all(report.ok for report in reports) else "fail",
        driver_version=reports[0].driver_version,
        train_seconds=sum(seconds) if all(seconds) else None,
        marks=("sick",) if any(check.id in _NODE_CHECKS for check in problems) else (),
        detail=f"{problems[0].id}: {problems[0].detail}" if problems else "",
    )


def mark_outliers(verdicts: Sequence[NodeVerdict]) -> list[NodeVerdict]:
    """Mark each node that fails, is slow or has an unusual driver, compared with the other nodes of its kind."""
    marked = []
    for verdict in verdicts:
        peers = [other for other in verdicts if other.kind == verdict.kind and other is not verdict]
        marks = list(verdict.marks)
        # If its peers pass, the fault is the node's. If they all fail, it is the environment's.
        if verdict.status == "fail" and not marks and any(peer.status == "pass" for peer in peers):
            marks.append("sick")
        seconds = [peer.train_seconds for peer in peers if peer.train_seconds]
        if seconds and (verdict.train_seconds or 0) > _SLOW_FACTOR * statistics.median(seconds) + _JITTER_SECONDS:
            marks.append("slow")
        drivers = Counter(node.driver_version for node in [verdict, *peers] if node.driver_version)
        # A driver is odd if another one is at least as common.
        own_count = drivers.pop(verdict.driver_version or "", 0)
        if 0 < own_count <= max(drivers.values(), default=0):
            marks.append("odd-driver")
        marked.append(verdict.model_copy(update={"marks": tuple(marks)}))
    return marked


def to_exclude(verdicts: Sequence[NodeVerdict]) -> tuple[str, ...]:
    return tuple(verdict.node for verdict in verdicts if "sick" in verdict.marks or "slow" in verdict.marks)
