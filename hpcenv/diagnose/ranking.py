"""Decide which incidents ended a run, which only followed from those, and which the run survived."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from hpcenv.diagnose.catalogue import failures
from hpcenv.diagnose.events import Kind
from hpcenv.diagnose.incidents import Incident, incidents_in
from hpcenv.diagnose.scanner import Log

# Slurm's own verdicts. They are written last, but what fails just before them is their effect.
_KILLS = ("out-of-memory", "node-failure")
_JAX_WITHOUT_GPU = ("jax-on-cpu", "jax-no-gpu")
_IMPORT_ERROR = re.compile(r"(Import|ModuleNotFound|Syntax)Error")


class _Tier(IntEnum):
    ROOT = 0
    FATAL = 1
    """An exception, or an error that a row knows."""
    OTHER_ERROR = 2
    SYMPTOM = 3
    ENDING = 4
    NOT_FATAL = 5
    """An error after which the script went on."""
    GUESS = 6
    WARNING = 7


@dataclass
class Ranking:
    causes: list[Incident] = field(default_factory=list)
    """Most likely first."""
    effects: list[Incident] = field(default_factory=list)
    survived: list[Incident] = field(default_factory=list)
    finished: bool = False


def rank(logs: Sequence[Log], *, gpu: bool | None, completed: bool = False) -> Ranking:
    """`gpu` is whether the job asked for one, if that is known. `completed` is whether its exit status was 0."""
    incidents = _for_this_job([incident for log in logs for incident in incidents_in(log)], logs, gpu=gpu)
    has_failed = any(_shows_failure(incident) for incident in incidents) and not completed
    jax_lacks_gpu = any(incident.id in _JAX_WITHOUT_GPU for incident in incidents)
    ranking = Ranking()
    live: list[Incident] = []
    for incident in incidents:
        was_survived = _was_survived(incident, has_failed=has_failed, completed=completed, jax_lacks_gpu=jax_lacks_gpu)
        (ranking.survived if was_survived else live).append(incident)
    if has_failed and all(_tier(incident, live) == _Tier.GUESS for incident in live):
        # Something ended it, and a program may log its last exception itself.
        last = [incident for incident in ranking.survived if incident.event and not incident.event.is_ignored][-1:]
        live += last
        ranking.survived = [incident for incident in ranking.survived if incident not in last]
    ordered = _in_order(live)
    for incident in ordered:
        (ranking.effects if _is_effect(incident, ordered) else ranking.causes).append(incident)
    # Rows may each be the effect of another.
    ranking.causes = _without_repeats(ranking.causes or ordered[:1])
    has_stopped = has_failed or any(incident.may_stop_python for incident in ranking.causes)
    ranking.finished = (completed or any(log.finish_line for log in logs)) and not has_stopped
    return ranking


def _for_this_job(incidents: list[Incident], logs: Sequence[Log], *, gpu: bool | None) -> list[Incident]:
    """Apply the rows' conditions: `without_gpu` and `only_with`."""
    found = {id for log in logs for id in log.hits}
    is_cpu_job = gpu is False or (gpu is None and looks_like_a_cpu_node(logs))
    kept = []
    for incident in incidents:
        row = incident.row
        if incident.is_from_plugin and is_cpu_job:
            continue
        if row and row.without_gpu == "fatal" and gpu is False:
            kept.append(replace(incident, row=failures()["no-gpu-requested"]))
        elif row and (
            (row.without_gpu == "harmless" and is_cpu_job) or (row.only_with and not found & {*row.only_with})
        ):
            if incident.event and (incident.event.first.frames or (row.only_with and incident.kind == Kind.EXCEPTION)):
                kept.append(replace(incident, row=None))
        else:
            kept.append(incident)
    return kept


def looks_like_a_cpu_node(logs: Sequence[Log]) -> bool:
    found = {id for log in logs for id in log.hits}
    return "node-has-no-gpu" in found or ("gpu-is-optional" in found and "gpu-libraries-missing" not in found)


def _shows_failure(incident: Incident) -> bool:
    if incident.row and incident.row.rank in ("ending", "last-resort"):
        return not incident.row.in_frames
    return incident.kind == Kind.EXIT or incident.id in (*_KILLS, "killed", "worker-killed", "segmentation-fault")


def _was_survived(incident: Incident, *, has_failed: bool, completed: bool, jax_lacks_gpu: bool) -> bool:
    if incident.is_from_plugin and (incident.row or jax_lacks_gpu):
        # The run went on, but without its GPU.
        return False
    event = incident.event
    if event is None and incident.row and incident.row.rank in ("error", "symptom") and not incident.row.goes_on:
        return not has_failed and incident.line_number < incident.log.finish_line
    if event is None or event.kind in (Kind.EXIT, Kind.REFUSAL):
        return False
    if event.is_ignored:
        return True
    if incident.row and (incident.row.goes_on or incident.row.rank in ("warning", "ending") or incident.id in _KILLS):
        return False
    is_finished = event.is_followed_by_finish and not has_failed
    if event.reached_the_top:
        # Progress after a traceback proves little: Python holds back its standard output until it exits.
        # PyTorch labels a traceback with its rank only if nothing has caught the exception.
        later = [other for other in incident.log.events if other.first.line_number > event.first.line_number]
        is_caught = event.rank is None and any(other.rank and other.task == event.task for other in later)
        is_on_time = event.follows_progress and event.rank is None
        return event.is_followed_by_progress and (is_finished or (is_on_time and (completed or is_caught)))
    if is_finished:
        return True
    return event.is_followed_by_progress or (completed and event.kind == Kind.SLURM and not incident.row)


def _is_fatal_exception(incident: Incident) -> bool:
    return incident.may_stop_python and (incident.row is None or incident.row.rank in ("root", "error"))


def _is_before(one: Incident, other: Incident) -> bool:
    return one.log is other.log and one.line_number < other.line_number


def _tier(incident: Incident, everything: Sequence[Incident]) -> _Tier:
    if incident.is_from_plugin:
        return _Tier.WARNING
    row = incident.row
    exceptions = [other for other in everything if _is_fatal_exception(other) and other.event is not incident.event]
    if (row.goes_on if row else incident.kind == Kind.SHELL) and exceptions:
        # A failed set-up line is the cause of a failed import, but not of a KeyError.
        is_cause = any(_explains(incident, other) or _IMPORT_ERROR.search(other.line) for other in exceptions)
        return _Tier.ROOT if is_cause else _Tier.NOT_FATAL
    if row is None:
        if incident.kind == Kind.EXIT:
            return _Tier.GUESS
        is_fatal = incident.kind in (Kind.EXCEPTION, Kind.COMPILER, Kind.REFUSAL)
        return _Tier.FATAL if is_fatal else _Tier.OTHER_ERROR
    if row.rank == "root":
        is_late = row.id not in _KILLS and any(_is_before(other, incident) and not other.row for other in exceptions)
        return _Tier.FATAL if is_late else _Tier.ROOT
    tiers = {"error": _Tier.FATAL, "symptom": _Tier.SYMPTOM, "ending": _Tier.ENDING, "warning": _Tier.WARNING}
    return tiers.get(row.rank, _Tier.GUESS)


def _explains(cause: Incident, effect: Incident) -> bool:
    if cause.is_from_plugin and effect.id in _JAX_WITHOUT_GPU:
        return cause is not effect
    return cause.row is not None and effect.id in cause.row.explains


def _in_order(incidents: list[Incident]) -> list[Incident]:
    """Sort by tier, then by time where all exceptions have one, and otherwise by the order of the logs."""
    times = [incident.event.time for incident in incidents if incident.event and _is_fatal_exception(incident)]
    has_times = len(set(times)) > 1 and all(times)

    def key(incident: Incident) -> tuple[int, str, int]:
        tier = _tier(incident, incidents)
        time = (incident.event and incident.event.time) or "" if has_times else ""
        # Of the guesses, the catalogue has the best first.
        place = [*failures(), "task-failed"].index(incident.id) if tier == _Tier.GUESS else 0
        return tier, time, -1 if incident.kind == Kind.EXIT and not incident.row else place

    ordered = sorted(incidents, key=key)
    for effect in list(ordered):
        causes = [index for index, cause in enumerate(ordered) if _explains(cause, effect)]
        if causes and causes[0] > ordered.index(effect):
            ordered.insert(ordered.index(effect), ordered.pop(causes[0]))
    return ordered


def _is_effect(incident: Incident, ordered: Sequence[Incident]) -> bool:
    others = [other for other in ordered if other is not incident]
    tier = _tier(incident, ordered)
    if tier == _Tier.GUESS:
        earlier = ordered[: ordered.index(incident)]
        return any(_tier(other, ordered) <= _Tier.GUESS for other in earlier)
    if any(other.row and other.row.rank == "ending" and _is_before(other, incident) for other in others):
        # Slurm had begun to end the job.
        return incident.id not in _KILLS and not (incident.row and incident.row.rank in ("root", "ending"))
    if any(_explains(other, incident) for other in others):
        has_own_traceback = _is_fatal_exception(incident) and incident.event and incident.event.first.frames
        shares_event = any(_explains(other, incident) and other.event is incident.event for other in others)
        return not has_own_traceback or shares_event
    if incident.kind == Kind.SLURM and not incident.row:
        # Slurm adds lines of its own to an error, and to the failure of a task.
        return any(_is_before(other, incident) and _tier(other, ordered) <= _Tier.SYMPTOM for other in others)
    if incident.row and incident.row.follows:
        return any(_tier(other, ordered) <= _Tier.OTHER_ERROR or _is_crash(other) for other in others)
    return False


def _is_crash(incident: Incident) -> bool:
    return incident.row is not None and incident.row.rank == "symptom" and not incident.row.follows


def _without_repeats(incidents: Sequence[Incident]) -> list[Incident]:
    """Keep one incident for each row, for each line, and for each compiler run."""
    kept: list[Incident] = []
    for incident in incidents:
        is_one_of_many = incident.row is not None or incident.kind in (Kind.COMPILER, Kind.SLURM)
        is_repeat = any(
            (is_one_of_many and other.id == incident.id)
            or (incident.event is not None and other.event is incident.event and _both_follow(incident, other))
            or (other.log is incident.log and other.line_number == incident.line_number)
            or (incident.kind == Kind.COMPILER and other.kind == Kind.COMPILER and not incident.row)
            for other in kept
        )
        if not is_repeat:
            kept.append(incident)
    return kept


def _both_follow(one: Incident, other: Incident) -> bool:
    return all(incident.row and incident.row.follows for incident in (one, other))
