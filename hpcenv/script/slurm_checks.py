"""Ask Slurm about a script's request, and find the option at fault if it refuses. Nothing is submitted."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from hpcenv import process
from hpcenv.errors import ProcessError
from hpcenv.launch import partitions, refusals, sbatch, slurm, slurm_variables, time_limits
from hpcenv.launch.nodes import list_nodes, with_hidden_partitions
from hpcenv.render.quoting import directive as quote
from hpcenv.script.directives import Directive
from hpcenv.script.request import GPU_OPTIONS, Request
from hpcenv.script.request_checks import misspelt_option
from hpcenv.script.state import failed, not_checked, passed, warned
from hpcenv.spec.report import ScriptCheck
from hpcenv.spec.versions import at_least

# Some sites limit the number of submissions in an hour.
_MAX_TRIES = 8
_NEVER_AT_FAULT = ("job-name", "output", "error", "mail-user", "comment", "parsable", "quiet", "wait", "open-mode")
# Words of Slurm's answer, and the options to suspect first.
_SUSPECTS = {
    r"memory": ("mem", "mem-per-cpu", "mem-per-gpu"),
    r"account": ("account",),
    r"qos": ("qos",),
    r"time|wall": ("time",),
    r"feature|constraint": ("constraint",),
    r"gres|gpu": GPU_OPTIONS,
    r"node count": ("nodes",),
    r"processors|cpu": ("cpus-per-task", "ntasks", "ntasks-per-node"),
    r"invalid partition": ("partition",),
}
_PLACEMENT = re.compile(r"(?m)^.*Job \d+ to start at \S+ (?:a )?using .* in partition (\S+).*$")


def slurm_checks(request: Request) -> Iterator[ScriptCheck]:
    if not slurm.is_installed():
        yield not_checked("slurm", None, "there is no Slurm on this machine to ask about the request")
        return
    try:
        answer = _ask(request)
    except sbatch.RejectedError as error:
        yield _refusal(request, error.answer)
        return
    except (sbatch.NoAnswerError, ProcessError) as error:
        yield not_checked("slurm", None, error.message)
        return
    placement = _PLACEMENT.search(answer)
    where = f", for the partition {placement[1]}" if placement else ""
    yield passed("slurm", None, f"Slurm accepts the request{where}")
    for line in _PLACEMENT.sub("", answer).splitlines():
        if re.search(r"(?i)warning|error", line):
            yield warned("slurm", None, f"Slurm says: {line.strip()}", "change the request to suit that message")
    resources = request.resources.replace(partition=placement[1]) if placement else request.resources
    if time_limits.may_be_too_long(resources):
        detail = f"--time={resources.time} is over the limit of {resources.partition or 'a partition'}, so the job "
        detail += "waits for ever, unless its QOS lifts the limit or the site shortens it"
        yield warned("directive:time", request.line_of("time"), detail, "ask for less time; `sinfo` shows the limits")


def is_accepted(request: Request) -> bool:
    with contextlib.suppress(sbatch.RejectedError, sbatch.NoAnswerError, ProcessError):
        _ask(request)
        return True
    return False


def _ask(request: Request) -> str:
    headers = ["".join(map(_as_line, component)) for component in request.components]
    return sbatch.try_out("#!/bin/bash\n" + "#SBATCH hetjob\n".join(headers) + "true\n", request.resources)


def _as_line(directive: Directive) -> str:
    if directive.name in ("wait", "quiet", "parsable"):
        return ""
    value = "" if directive.value is None else f"={quote(directive.value)}"
    return f"#SBATCH --{directive.name}{value}\n"


def _refusal(request: Request, answer: str) -> ScriptCheck:
    said = process.tail(re.sub(r'(?m)^Try "sbatch --help".*', "", answer))
    if refusals.is_submit_limit(answer):
        return warned("slurm", None, f"Slurm takes no more of your jobs now:\n{said}", "wait until one has ended")
    culprit = _option_at_fault(request, answer)
    fix = None
    if culprit and (meant := misspelt_option(culprit)):
        fix = f"did you mean --{meant}?"
    with contextlib.suppress(ProcessError):
        nodes = with_hidden_partitions(list_nodes(), request.resources.partitions)
        fix = fix or partitions.suggest_fix(answer, request.resources, nodes)
        if nodes and request.wants_gpu and (culprit is None or culprit.name in GPU_OPTIONS):
            suitable = partitions.suitable_partitions(nodes, request.resources)
            asked = next((one for one in request.components[0] if one.name in GPU_OPTIONS), None)
            culprit = culprit if suitable else asked
            if suitable and culprit and not (fix or request.resources.partition):
                fix = f"add #SBATCH --partition={suitable[0]}, which has such GPUs"
    if not fix and culprit and re.match("mem|cpus|ntasks|nodes|tmp", culprit.name):
        fix = "ask for less, or for another partition; `sinfo -o '%P %D %c %m'` lists their nodes, CPUs and memory"
    # Imported late, so that `submit` stays quick.
    from hpcenv.diagnose.diagnosis import findings_in_text, first_known

    if not fix and (finding := first_known(findings_in_text(answer))) and "hpcenv check" not in finding.fix:
        fix = finding.fix
    if culprit is None:
        return failed("slurm", None, f"Slurm refuses the request:\n{said}", fix or "change it to suit that message")
    return failed("slurm", culprit.line, f"Slurm refuses {culprit}:\n{said}", fix or f"change or remove {culprit}")


def _option_at_fault(request: Request, answer: str) -> Directive | None:
    """Find the option without which Slurm accepts the request, or at least stops giving this answer."""
    directives = [directive for component in request.components for directive in component]
    for directive in directives:
        is_named = re.search(rf"(option '?|[Ii]nvalid |[Bb]ad )-*{re.escape(directive.name)}(?![\w-])", answer)
        if is_named and (directive.name != "account" or "combination" not in answer):
            return directive
    hinted = [name for words, names in _SUSPECTS.items() if re.search(words, answer, re.IGNORECASE) for name in names]
    suspects = [directive for directive in directives if directive.name not in _NEVER_AT_FAULT]
    # Without its partition almost any request fares differently, so that is tried last.
    suspects.sort(key=lambda directive: (directive.name not in hinted, directive.name == "partition"))
    changed_the_answer = None
    for suspect in suspects[:_MAX_TRIES]:
        parts = [[directive for directive in part if directive is not suspect] for part in request.components]
        try:
            _ask(replace(request, components=parts))
        except sbatch.RejectedError as error:
            if suspect.name in hinted and error.answer != answer:
                changed_the_answer = changed_the_answer or suspect
        except (sbatch.NoAnswerError, ProcessError):
            break
        else:
            return suspect
    return changed_the_answer


def overruled_directives(request: Request) -> Iterator[ScriptCheck]:
    """sbatch prefers a variable such as SBATCH_PARTITION to a line of the script."""
    for directive in {directive.name: directive for directive in request.components[0]}.values():
        name = slurm_variables.sbatch_variable(directive.name)
        value = os.environ.get(name)
        if value and directive.line and directive.value and value != directive.value:
            detail = f"your shell has {name}={value}, which sbatch prefers to {directive}"
            fix = f"run `unset {name}` before sbatch; `hpcenv submit` does that by itself"
            yield warned(f"directive:{directive.name}", directive.line, detail, fix)


def output_checks(request: Request) -> Iterator[ScriptCheck]:
    start = request.options.get("chdir") or "."
    if not os.path.isdir(start) and not re.search(r"[$~`]", start):
        detail = f"there is no folder {start}, so Slurm starts the job in /tmp"
        yield failed("output", request.line_of("chdir"), detail, "make the folder, or correct --chdir")
        return
    reported = set()
    for option in ("output", "error"):
        name = request.options.get(option, "slurm-%j.out" if option == "output" else None)
        if not name or name.lower() in ("none", "/dev/null") or re.search(r"[$`]|^~", name):
            continue
        name = name.replace("%x", request.options.get("job-name") or "%x").replace("%u", os.environ.get("USER", "%u"))
        path = os.path.join(start, name)
        if os.path.dirname(path) not in reported:
            reported.add(os.path.dirname(path))
            yield from _log_file(path, option, request.line_of(option))


def _log_file(path: str, option: str, line: int | None) -> Iterator[ScriptCheck]:
    folder = parent = os.path.dirname(os.path.abspath(path))
    while not os.path.lexists(parent):
        parent = os.path.dirname(parent)
    shown = os.path.normpath(os.path.dirname(path))
    if os.path.isdir(path) or path.endswith("/"):
        detail = f"--{option} names a folder, so the job fails at its start, with no log"
        yield failed("output", line, detail, f"name a file, such as {os.path.normpath(path)}/%j.out")
    elif "%" in folder and not (_makes_folders() and os.access(parent, os.W_OK)):
        detail = f"the job fails at its start, with no log, unless its own folder {shown} exists by then"
        yield warned("output", line, detail, "put %j and the like only in the file's name")
    elif not (os.path.isdir(parent) and os.access(parent, os.W_OK | os.X_OK)):
        detail = f"you cannot write in {parent}, so the job fails at its start, with no log"
        yield failed("output", line, detail, f"give --{option} a file in a folder of your own")
    elif parent != folder and not (makes := _makes_folders()):
        detail = f"there is no folder {shown}, and Slurm before 23.02 does not make it: the job fails with no log"
        fix = f"run `mkdir -p {shown}` before you submit; in the script, that comes too late"
        yield failed("output", line, detail, fix, is_sure=makes is not None)
    elif parent != folder:
        yield passed("output", line, f"there is no folder {shown} yet, and this Slurm makes it")


def _makes_folders() -> bool | None:
    with contextlib.suppress(ProcessError):
        if version := re.search(r"\d+\.\d+", slurm.output_of("sbatch", "--version")):
            return at_least(version[0], "23.02")
    return None
