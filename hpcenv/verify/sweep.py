"""Compare the reports of many nodes, and write them for a site's CI."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from hpcenv.spec.report import Report
from hpcenv.spec.results import NodeVerdict

_SLOW = 2.0
# Seconds. The default training is so short that a hiccup would double it.
_JITTER = 1.0
_NODE_CHECKS = ("allocation", "driver", "cuda-init")


def verdict(node: str, kind: str, reports: Sequence[Report]) -> NodeVerdict:
    """One node's own results, before it is compared with the others."""
    checks = [check for report in reports for check in report.checks]
    trouble = [one for one in checks if one.status == "fail"]
    trouble += [one for one in checks if one.status == "warn" and one.id == "driver"]
    times = [report.metrics.train_seconds for report in reports]
    return NodeVerdict(
        node=node,
        kind=kind,
        status="pass" if all(report.ok for report in reports) else "fail",
        driver_version=reports[0].driver_version,
        train_seconds=sum(filter(None, times)) if all(times) else None,
        marks=("sick",) if any(one.id in _NODE_CHECKS for one in trouble) else (),
        detail=f"{trouble[0].id}: {trouble[0].detail}" if trouble else "",
    )


def compared(verdicts: Sequence[NodeVerdict]) -> list[NodeVerdict]:
    """Mark the nodes that are slow, or have an odd driver, among those of their kind."""
    marked = []
    for one in verdicts:
        peers = [other for other in verdicts if other.kind == one.kind and other is not one]
        marks = list(one.marks)
        # A check that its peers pass is the node's fault. One that they all fail is the environment's.
        if one.status == "fail" and not marks and any(other.status == "pass" for other in peers):
            marks.append("sick")
        times = [other.train_seconds for other in peers if other.train_seconds]
        if one.train_seconds and times and one.train_seconds > _SLOW * statistics.median(times) + _JITTER:
            marks.append("slow")
        drivers = Counter(other.driver_version for other in [one, *peers] if other.driver_version).most_common(2)
        if (
            len(drivers) > 1
            and one.driver_version
            and (one.driver_version != drivers[0][0] or drivers[0][1] == drivers[1][1])
        ):
            marks.append("odd-driver")
        marked.append(one.model_copy(update={"marks": tuple(marks)}))
    return marked


def to_exclude(verdicts: Sequence[NodeVerdict]) -> tuple[str, ...]:
    return tuple(one.node for one in verdicts if {"sick", "slow"} & set(one.marks))


def junit(verdicts: Sequence[NodeVerdict], reports: Sequence[Report]) -> str:
    """A test suite for each node, with a case for each check."""
    root = ElementTree.Element("testsuites", name="hpcenv verify")
    for one in verdicts:
        cases: list[tuple[str, str, str, str]] = [
            (report.name, check.id, check.status, "\n".join(filter(None, [check.detail, check.fix])))
            for report in reports
            if report.node == one.node
            for check in report.checks
        ]
        status = "skip" if one.status == "skip" else "warn" if one.marks else "pass"
        cases.append(("node", "among-its-peers", status, ", ".join(one.marks) or one.detail))
        counts = Counter(case[2] for case in cases)
        totals = {"tests": str(len(cases)), "failures": str(counts["fail"]), "skipped": str(counts["skip"])}
        suite = ElementTree.SubElement(root, "testsuite", totals, name=one.node, errors="0")
        for group, name, result, text in cases:
            case = ElementTree.SubElement(suite, "testcase", classname=f"{one.node}.{group}", name=name)
            # XML 1.0 cannot hold the control characters that logs do.
            clean = re.sub(r"[\x00-\x08\x0b-\x1f]", "", text)
            if tag := {"fail": "failure", "skip": "skipped"}.get(result):
                ElementTree.SubElement(case, tag, message=clean.partition("\n")[0]).text = clean
            else:
                ElementTree.SubElement(case, "system-out").text = f"{result}: {clean}"
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
