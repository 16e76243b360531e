"""Write the result of `verify` as JUnit XML, for a cluster's CI."""

import re
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from hpcenv.spec.report import Check, Report
from hpcenv.spec.results import NodeVerdict


def junit_xml(verdicts: Sequence[NodeVerdict], reports: Sequence[Report]) -> str:
    """Make a test suite for each node, with a test case for each check."""
    root = ElementTree.Element("testsuites", name="hpcenv verify")
    for verdict in verdicts:
        cases = []
        for report in reports:
            if report.node == verdict.node:
                cases += [(report.name, check) for check in report.checks]
        detail = ", ".join(verdict.marks) or verdict.detail
        peers = Check(id="among-its-peers", status="warn" if verdict.marks else "pass", detail=detail)
        cases.append(("node", Check.skipped(peers.id, detail) if verdict.status == "skip" else peers))
        counts = Counter(check.status for _, check in cases)
        totals = {"tests": str(len(cases)), "failures": str(counts["fail"]), "skipped": str(counts["skip"])}
        suite = ElementTree.SubElement(root, "testsuite", totals, name=verdict.node, errors="0")
        for group, check in cases:
            case = ElementTree.SubElement(suite, "testcase", classname=f"{verdict.node}.{group}", name=check.id)
            # XML 1.0 cannot hold the control characters that logs do.
            text = re.sub(r"[\x00-\x08\x0b-\x1f]", "", "\n".join(filter(None, [check.detail, check.fix])))
            tag = {"fail": "failure", "skip": "skipped"}.get(check.status)
            if tag:
                ElementTree.SubElement(case, tag, message=text.partition("\n")[0]).text = text
            else:
                ElementTree.SubElement(case, "system-out").text = f"{check.status}: {text}"
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
