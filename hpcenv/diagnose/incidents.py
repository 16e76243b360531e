"""Join the events of a log to the catalogue's rows. An event with no row is described in its own words."""

import re
import textwrap
import typing
from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from hpcenv.diagnose.catalogue import Failure, Rank, catalogue, failures
from hpcenv.diagnose.events import Event, Kind, Message
from hpcenv.diagnose.scanner import Hit, Log, find_hits
from hpcenv.spec.build import Build
from hpcenv.spec.report import Finding

_RANKS: tuple[Rank, ...] = typing.get_args(Rank)
_PLACEHOLDER = re.compile(r"\{(\w+)(?:\|([^}]*))?\}")
_MAX_QUOTE = 300
# The last line of a refusal only names the kind of error. The site's own words come before it.
_SUMMARY_OF_A_REFUSAL = re.compile(r"(submission failed|Unable to allocate resources|allocate failed): ")
_SLURM_PREFIX = re.compile(r"^.*?\b(error|fatal): ")
# The id of the finding, who spoke, and the fix.
_UNKNOWN = {
    Kind.EXCEPTION: ("python-error", "Python stopped with", "read the traceback above that line"),
    Kind.COMPILER: ("compiler-error", "a compiler failed:", "check that the compiler and CUDA suit this source code"),
    Kind.REFUSAL: ("refused", "Slurm refused the job:", "`hpcenv check SCRIPT` finds the option at fault"),
    Kind.SLURM: ("slurm-error", "Slurm reported:", "compare srun's options with the job's: `hpcenv check SCRIPT`"),
    Kind.SHELL: ("shell-error", "a line of the script failed:", "correct that line"),
    Kind.PROGRAM: ("program-error", "a program stopped with", "read the lines around that one"),
    Kind.EXIT: ("task-failed", "a task failed, and this log does not say why:", "look in that task's own log"),
}
UNKNOWN_IDS = frozenset(id for id, _, _ in _UNKNOWN.values())


@dataclass
class Incident:
    """An event, or a line outside any event that a row matches."""

    log: Log
    line_number: int
    line: str
    event: Event | None = None
    row: Failure | None = None
    groups: dict[str, str] = field(default_factory=dict)

    @property
    def id(self) -> str:
        if self.row:
            return self.row.id
        return _UNKNOWN[self.kind][0] if self.kind else ""

    @property
    def kind(self) -> Kind | None:
        return self.event.kind if self.event else None

    @property
    def is_from_plugin(self) -> bool:
        return self.event is not None and self.event.is_from_plugin

    @property
    def may_stop_python(self) -> bool:
        return self.kind == Kind.EXCEPTION and not self.is_from_plugin

    @property
    def where(self) -> str | None:
        return f"{self.log.name}:{self.line_number}" if self.log.name else None

    @property
    def quote(self) -> str:
        return shorten(self.line) + (f" ({self.where})" if self.where else "")


def shorten(text: str) -> str:
    return text if len(text) <= _MAX_QUOTE else textwrap.shorten(text, _MAX_QUOTE, placeholder=" ...")


def incidents_in(log: Log) -> list[Incident]:
    """List a log's events, each with its best row, and then the other lines that rows match. In the log's order."""
    incidents = [incident for event in log.events for incident in _of_event(event, log)]
    in_events = {number for event in log.events for number in event.line_numbers}
    unknown = {incident.line_number: incident for incident in incidents if not incident.row}
    seen = {incident.id for incident in incidents}
    for id, hit in log.hits.items():
        row = failures().get(id)
        if row is None or id in seen:
            continue
        if row.in_frames or hit.line_number not in in_events:
            incidents.append(Incident(log, hit.line_number, hit.line, row=row, groups=hit.groups))
        elif (incident := unknown.pop(hit.line_number, None)) and hit.line not in incident.line:
            # The parser reads only the start of a very long line.
            incident.row, incident.groups, incident.line = row, hit.groups, hit.line
    return sorted(incidents, key=lambda incident: incident.line_number)


def _of_event(event: Event, log: Log) -> list[Incident]:
    """Give an event the rows that match it. If none says why it happened, it also stands for itself."""
    matched: dict[str, Incident] = {}
    for message in event.messages:
        for id, hit in _hits_in(message).items():
            row, number = failures()[id], message.line_number + hit.line_number - 1
            matched.setdefault(id, Incident(log, number, hit.line, event, row, hit.groups))
    incidents = sorted(matched.values(), key=lambda incident: _RANKS.index(incident.row.rank) if incident.row else 0)
    ranks = {incident.row.rank for incident in incidents if incident.row}
    first_is_known = any(incident.line_number == event.first.line_number for incident in incidents)
    is_explained = bool(ranks & {"root", "error"}) or first_is_known or (incidents and not _says_much(event))
    if not is_explained:
        incidents.insert(0, Incident(log, event.first.line_number, event.first.line, event))
    return incidents


def _says_much(event: Event) -> bool:
    return event.kind == Kind.EXCEPTION and event.first.summary == event.first.text


def _hits_in(message: Message) -> dict[str, Hit]:
    hits = find_hits("\n".join([message.line, *message.more]))
    return {id: hit for id, hit in hits.items() if id in failures() and not failures()[id].in_frames}


def as_finding(incident: Incident, builds: Sequence[Build], job_id: str | None = None) -> Finding:
    if incident.row:
        cause = _fill(incident.row.cause, incident) + _installed(incident.row, incident, builds) + _unmatched(incident)
        fix = _fill(incident.row.fix, incident, job=job_id or "")
    else:
        cause, fix = _in_own_words(incident)
    evidence = incident.line if incident.row else shorten(incident.line)
    return Finding(id=incident.id, cause=cause, evidence=evidence, fix=fix, where=incident.where)


def _fill(text: str, incident: Incident, **values: str) -> str:
    values |= incident.groups
    return _PLACEHOLDER.sub(lambda match: values.get(match[1]) or match[2] or "?", text)


def _installed(row: Failure, incident: Incident, builds: Sequence[Build]) -> str:
    suspects = {canonicalize_name(_fill(name, incident)) for name in row.packages}
    text = ""
    for build in builds:
        installed = [package for package in build.packages if canonicalize_name(package.name) in suspects]
        if installed:
            text += f" ({build.name} has {', '.join(f'{package.name} {package.version}' for package in installed)})"
    return text


def _unmatched(incident: Incident) -> str:
    """Quote the part of an event that its row does not speak of."""
    event = incident.event
    if event and event.kind == Kind.REFUSAL:
        others = [message for message in event.messages if not _hits_in(message)]
        if words := _refusal_text([message for message in others if not _SUMMARY_OF_A_REFUSAL.search(message.text)]):
            return f"; Slurm also said: {words}"
    elif event and len(event.messages) > 1 and not _hits_in(event.messages[-1]):
        return f"; this led to {shorten(event.messages[-1].summary)}"
    return ""


def _refusal_text(messages: Sequence[Message]) -> str:
    lines = [_SLURM_PREFIX.sub("", message.text + " ").strip(" *-=#") for message in messages]
    return shorten("; ".join(filter(None, lines)))


def _in_own_words(incident: Incident) -> tuple[str, str]:
    event = incident.event
    if event is None:
        return incident.line, ""
    _, speaker, fix = _UNKNOWN[event.kind]
    if event.kind == Kind.REFUSAL:
        return f"{speaker} {_refusal_text(event.messages)}", f"do as that message says; {fix}"
    text = event.first.summary
    if event.is_from_plugin:
        # Some of JAX's messages give their reason only on the next lines.
        reason = shorten(" ".join([text, *event.first.more[:2]]))
        fix = (
            "correct what that message names, and install jax, jaxlib and the plugin in one version; "
            "without its GPU plugin, JAX uses the CPU"
        )
        return f"one of JAX's plugins did not start: {reason}", fix
    if event.kind == Kind.PROGRAM and event.first.more:
        text = event.first.more[0].removeprefix("what():").strip()
    cause = f"{speaker} {shorten(text)}"
    if event.rank is not None:
        cause = f"on rank {event.rank}, {cause}"
    if frame := event.users_frame:
        cause += f" (at {frame})"
        fix = f"look at {frame}, which is the last line of your own code in the traceback"
    if hint := next((hint for hint in catalogue().hint if re.search(hint.line, text)), None):
        fix = f"{hint.fix}; look at {frame}" if frame else hint.fix
    last = event.messages[-1].summary
    if text.partition(":")[0] not in last:
        cause += f"; this led to {shorten(last)}"
    return cause, fix
