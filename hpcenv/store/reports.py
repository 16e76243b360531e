"""Reports, kept by environment name. They outlive the builds that they are about."""

import contextlib
import secrets
from collections.abc import Collection

from hpcenv.errors import HpcenvError
from hpcenv.spec.report import Report
from hpcenv.store import files
from hpcenv.store.layout import Layout


class Reports:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def save(self, report: Report) -> None:
        name = f"{report.created:%Y%m%dT%H%M%S.%f}-{secrets.token_hex(2)}.json"
        files.save(self.layout.reports / report.name / name, report)

    def latest(self, name: str, *, among: Collection[str]) -> Report | None:
        """The newest report on any of these builds."""
        for path in sorted((self.layout.reports / name).glob("[!.]*.json"), reverse=True):
            with contextlib.suppress(HpcenvError):
                if (report := files.load(path, Report, fix="")).build in among:
                    return report
        return None
