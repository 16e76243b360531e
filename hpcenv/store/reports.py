"""Reports, kept by environment name. They outlive the builds that they are about."""

import contextlib
import secrets

from hpcenv.errors import HpcenvError
from hpcenv.spec.build import Build
from hpcenv.spec.report import Report
from hpcenv.store import files
from hpcenv.store.layout import Layout


class Reports:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def save(self, report: Report) -> None:
        name = f"{report.created:%Y%m%dT%H%M%S.%f}-{secrets.token_hex(2)}.json"
        files.save(self.layout.reports / report.name / name, report)

    def latest(self, build: Build) -> Report | None:
        for path in sorted((self.layout.reports / build.name).glob("[!.]*.json"), reverse=True):
            with contextlib.suppress(HpcenvError):
                if (report := files.load(path, Report, fix="")).build == build.id:
                    return report
        return None
