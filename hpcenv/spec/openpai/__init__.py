"""Read OpenPAI's job files: version 1 in JSON with comments, and version 2 in YAML."""

import json
import re
from pathlib import Path

from hpcenv.spec.document import Document, syntax_error
from hpcenv.spec.job_file import JobPlan
from hpcenv.spec.openpai import version1, version2
from hpcenv.spec.site import SiteOpenPai

_STRING = r'"(?:[^"\\\n]|\\.)*"'


def parse_json(path: Path, text: str) -> Document:
    """Parse JSON that may have comments and trailing commas. It is read as YAML, to keep the line numbers."""

    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith('"') else re.sub(r"[^\n]", " ", match[0])

    text = re.sub(rf"{_STRING}|//.*|/\*(?s:.*?)\*/|[\t\xa0]", blank, text)
    text = re.sub(rf"{_STRING}|,(?=\s*[\]}}])", blank, text)
    try:
        json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        line, problem = getattr(error, "lineno", 1), getattr(error, "msg", "too many nested levels")
        raise syntax_error(path, text, "JSON", line, problem, "check that line and the one above") from None
    return Document.parse(path, text)


def is_openpai(document: Document) -> bool:
    return bool(document.data.keys() & {"taskRoles", "jobName", "protocolVersion"})


def read(document: Document, site: SiteOpenPai) -> JobPlan:
    is_version2 = "protocolVersion" in document.data or isinstance(document.data.get("taskRoles"), dict)
    return (version2.read if is_version2 else version1.read)(document, site)
