"""Parse a log into events, a block at a time and in bounded memory. Several ranks may write to it at once."""

import re
from dataclasses import dataclass, field

from hpcenv.diagnose.events import Event, Frame, Kind, Message
from hpcenv.diagnose.reader import printable

# Past this many different events, the first half and the last half are kept.
_MAX_EVENTS = 200
_MAX_STREAMS = 2000
_MAX_LINE = 2000
_MAX_MORE = 25
_MAX_CHAIN = 12
_MAX_FRAMES = 60
_MAX_OWN_LINES = 500

# A block with none of these, in lower case, starts no event.
_KEYWORDS = (
    "error", "traceback", "exception", "interrupt", 'file "', "fatal", ": line ", "bash: ", "terminate called",
    "can't open", "check failed", "exit status", "exitcode", "return code", "closing signal", "undefined reference",
    "cannot find -l", "f0000 ", ": f ", "unrecognized option", "invalid option", "assertion",
)  # fmt: skip
_HAS_KEYWORD = re.compile("|".join(_KEYWORDS).replace("0", r"\d"))
_LABEL = re.compile(
    r"(?P<task>[\w.-]+\| ?|\s{0,4}\d{1,5}: ?(?!\d)|\[\d+,\d+\]<std(?:out|err)>:|[a-z][\w.-]*\d: (?!error|line ))"
    r"|\[(?:rank|default|\w+\|)(?P<rank>\d+)\]: ?"
    r"|(?P<process>\([\w .:<>-]{1,60} pid=\d+[^)]{0,40}\) ?)"
    # vLLM's logger, and the times that `ts` and log collectors add.
    r"|(?:ERROR|CRITICAL) \d\d-\d\d [\d:]+ \[?[\w./]+:\d+\] ?|\d{4}-\d\d-\d\dT[\d:.]+Z "
)
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+)(?:, in (?P<function>\S+))?')
_RICH_FRAME = re.compile(r"│ (?P<file>\S+\.py):(?P<line>\d+) in (?P<function>\S+)")
_CHAINED = re.compile(r"The above exception was the direct cause|During handling of the above exception")
_NESTED = re.compile(r"Original Traceback|terminated with the following error|RemoteTraceback|RayTaskError")
_IGNORED = re.compile(r"Exception ignored (in|on|while)|Error in atexit|--- Logging error ---")
_JAX_PLUGIN = re.compile(r"Jax plugin configuration error: (Exception when calling|.{0,100}could not be loaded)")
_CLEAN_UP = ("__del__", "_run_finalizers", "_exitfunc")
_EXCEPTION = re.compile(r"(\w+\.)*(_?[A-Z]\w*Error|(_?[A-Z]\w*)?(Exception|Interrupt))(\(\w+\))?(:( |$)|$|\(['\"])")
# After frames, an exception can have any name.
_ANY_EXCEPTION = re.compile(r"((\w+\.)*_?[A-Z]+[a-z]+[A-Z]\w*|([a-z_]\w*\.)+(_?[A-Z]\w+|\w*error|timeout))(: |$)")
_ONE_LINE = re.compile(r"(Key|Index|Name|Attribute|Type|ZeroDivision|FileNotFound|ModuleNotFound|UnboundLocal)Error: .")
_LOG_LINE = re.compile(
    r"\[?[IWEF] ?\d{3,4} |\[[IWEF] |\[?\d{2,4}[-/:]\d\d[-/:]\d\d|\[?(INFO|WARNING|DEBUG)\b|wandb:|\S+:\d+: \w*Warning"
)
_SLURM = r"(\[[\d:.T-]+\] ?)?(slurmstepd[\w.-]*|srun): |\[\d{4}-[\d:.T-]+\] (?=error: )"
_KINDS = tuple(
    (kind, re.compile(pattern))
    for kind, pattern in (
        (Kind.REFUSAL, r"(sbatch|salloc): (error|fatal|unrecognized|invalid)|srun: error: Unable to allocate"),
        (Kind.EXIT, rf"({_SLURM})error: \S+: tasks? [\d,-]+: (Exited with|Terminated)"),
        (Kind.EXIT, r".{0,160}(failed \(exitcode: |exits with return code = )"),
        (Kind.EXIT, r"[\w.]*ChildFailedError\b|hpcenv: .* ended with exit status [1-9]"),
        (Kind.SLURM, rf"({_SLURM})(error|fatal|unrecognized|invalid)"),
        (Kind.COMPILER, r"\S+\.(c|cc|cpp|cxx|cu|cuh|h|hpp|f90)(:\d+(:\d+)?|\(\d+\)): (fatal |catastrophic )?error\b"),
        (Kind.COMPILER, r"(nvcc|ptxas) +(fatal|error)|\S*\bld: cannot find|\S+: .{0,80}undefined reference to"),
        (Kind.COMPILER, r"\S*(gcc|g\+\+|c\+\+|cc1plus|cc): (fatal )?error: "),
        # Here the shell only reports how a program ended.
        (Kind.PROGRAM, r"\S+: line \d+: +\d+ (Aborted|Floating point exception|Trace/breakpoint trap)"),
        (Kind.SHELL, r"\S+: (eval: )?line \d+: (?!warning)|-?(/\S+/)?bash: (?!warning|no job control|cannot set term)"),
        (Kind.PROGRAM, r"FATAL: |Fatal Python error: |terminate called |[\w./-]+: error: |\S*python[\d.]*: can't open"),
        (Kind.PROGRAM, r"ERROR: (Could not|No matching|Failed|Cannot)|.{0,120}\] Check failed: |LLVM ERROR"),
        (Kind.PROGRAM, r"[\w./-]+: \S+:\d+: .{0,600}Assertion `.*failed|F\d{4} [\d:.]+ +\d+ \S+\] |[\d: .-]{26}: F "),
    )
)
_SAYS_NOTHING = re.compile(
    r"\*\*\* STEP |Terminating (StepId|job step)|Exceeded \w+ memory limit at some point"
    # Many scripts print nvidia-smi first, and go on without it.
    r"|nvidia-smi: (command )?not found"
    # Importing DeepSpeed tries to link these, to see which of its optional parts it can build.
    r"|compiler_compat/ld: (cannot find -l(aio|cufile)|\S*libcufile)|libcufile\S*: undefined reference|^collect2: error"
)
_LAUNCHER_TIME = re.compile(r"\b[WE](\d{4} \d\d:\d\d:\d\d\.\d+) .*(failed \(exitcode|closing signal)")
# These two are also searched in folded text, which has only lower case, and 0 for every digit.
_PROGRESS = re.compile(r"(?i)\b(epoch|step|iter(ation)?)\W{1,3}\d|\bloss\W{1,4}\d|\dit/s|\ds/it")
_FINISH = re.compile(
    r"(?i)(trainer\.fit. stopped|train(ing)? (is |has |was )?(complete|finished|done)|(finished|done) training"
    r"|'train_runtime'|(finished|completed) successfully)"
    # A batch script prints its last line, with the date or the status, whatever has happened.
    r"(?!.{0,30}(\d:\d\d:\d\d( [AP]M)? [A-Z]{2,5} \d{4}|(exit|return) (code|status)))"
)
_FINISH_WORDS = (b"stopped", b"complete", b"finished", b"done", b"train_runtime")


@dataclass
class _Stream:
    """What one rank is in the middle of writing."""

    task: str
    rank: str | None
    event: Event | None = None
    """The event that the next lines may add to."""
    frames: list[Frame] | None = None
    """Not None inside a traceback."""
    line_numbers: set[int] = field(default_factory=set)
    next_is_chained: bool = False
    next_is_nested: bool = False
    next_is_ignored: bool = False
    next_is_from_plugin: bool = False
    lines_left: int = 0


class Parser:
    def __init__(self) -> None:
        self._events: dict[tuple[object, ...], Event] = {}
        self._streams: dict[tuple[str, str | None, str], _Stream] = {}
        self._unsettled: list[Event] = []
        """Events after which no progress has been seen."""
        self.finish_line = 0
        self._has_progress = False

    def feed(self, block: bytes, distinct_lines: bytes, lines_before: int) -> None:
        """Read complete lines. `distinct_lines` are the same lines, folded, which is enough for most blocks."""
        folded = distinct_lines.decode("latin_1")
        is_writing = any(stream.frames is not None or stream.lines_left for stream in self._streams.values())
        if is_writing or any(word in folded for word in _KEYWORDS):
            for number, line in enumerate(block.decode(errors="replace").split("\n"), lines_before + 1):
                for part in line.split("\r"):
                    self._read_line(part, number)
            self._close_silent_streams(lines_before)
            return
        if (self._unsettled or self._streams or not self._has_progress) and _PROGRESS.search(folded):
            self._note_progress()
        if any(word in distinct_lines for word in _FINISH_WORDS) and _FINISH.search(folded):
            text = block.decode("latin_1")
            end = max((match.end() for match in _FINISH.finditer(text)), default=0)
            self._note_finish(lines_before + text.count("\n", 0, end) + 1)

    def events(self) -> list[Event]:
        for stream in self._streams.values():
            self._close(stream)
        self._streams.clear()
        return sorted(self._events.values(), key=lambda event: event.first.line_number)

    def _close_silent_streams(self, lines_before: int) -> None:
        for key, stream in list(self._streams.items()):
            if max(stream.line_numbers, default=0) <= lines_before or len(self._streams) > _MAX_STREAMS:
                self._close(self._streams.pop(key))

    def _read_line(self, raw: str, number: int) -> None:
        if not raw:
            return
        line = printable(raw[:_MAX_LINE]).rstrip()
        task, rank, process, text = _split_labels(line)
        stream = self._streams.get((task, rank, process))
        if stream is None and _HAS_KEYWORD.search(text.lower()):
            stream = self._streams[task, rank, process] = _Stream(task, rank)
        if stream and text.strip() and self._read_event_line(stream, Message(number, line.strip(), text.strip()), text):
            if len(stream.line_numbers) < _MAX_OWN_LINES:
                stream.line_numbers.add(number)
        elif _FINISH.search(text):
            self._note_finish(number)
        elif _PROGRESS.search(text) and not text.startswith("wandb:"):
            self._note_progress()

    def _read_event_line(self, stream: _Stream, message: Message, indented: str) -> bool:
        """Return whether the line is part of an event."""
        text = message.text
        if stamp := _LAUNCHER_TIME.search(text):
            self._note_time(stream.task, stamp[1])
        if _IGNORED.search(text):
            self._close(stream)
            stream.next_is_ignored = True
        elif _JAX_PLUGIN.search(text):
            self._close(stream)
            stream.next_is_from_plugin = True
        elif _CHAINED.search(text):
            stream.next_is_chained, stream.lines_left = True, 0
        elif _TRACEBACK.search(text):
            self._start_traceback(stream, text)
        elif frame := _FRAME.match(text) or _RICH_FRAME.match(text):
            self._add_frame(stream, Frame(frame["file"], frame["line"], frame["function"] or "<module>"))
        elif kind := _kind_of(text):
            return self._add_error(stream, kind, message)
        elif _is_exception(stream, text, is_indented=indented != text):
            self._add_exception(stream, message)
        elif stream.frames is not None:
            # The source code of a frame. Any other line has come between them, from another process.
            return indented != text or text.startswith(("│", "raise "))
        else:
            return self._continue_message(stream, text)
        return True

    def _start_traceback(self, stream: _Stream, text: str) -> None:
        if stream.event and _NESTED.search(" ".join([text, stream.event.messages[-1].text, *stream.event.first.more])):
            stream.next_is_nested = not stream.next_is_chained
        if stream.event and not (stream.next_is_chained or stream.next_is_nested):
            self._close(stream)
        stream.frames, stream.lines_left = [], 0

    def _add_frame(self, stream: _Stream, frame: Frame) -> None:
        if stream.frames is None:
            # A SyntaxError has no heading, and nor has an excerpt.
            self._start_traceback(stream, "")
        frames = stream.frames = stream.frames or []
        frames.append(frame)
        if len(frames) > _MAX_FRAMES:
            del frames[_MAX_FRAMES // 2]

    def _add_exception(self, stream: _Stream, message: Message) -> None:
        message.frames = stream.frames or []
        event = stream.event
        if event and not message.frames and stream.lines_left and event.messages[-1].text.endswith(":"):
            self._continue_message(stream, message.text)
            return
        if event and event.kind == Kind.EXCEPTION and (stream.next_is_chained or stream.next_is_nested):
            event.messages.insert(0 if stream.next_is_nested else len(event.messages), message)
            del event.messages[_MAX_CHAIN - 1 : -1]
        else:
            self._open(stream, Kind.EXCEPTION, message)
        stream.frames, stream.next_is_chained, stream.next_is_nested = None, False, False
        stream.lines_left = 0 if _ONE_LINE.match(message.text) else _MAX_MORE

    def _add_error(self, stream: _Stream, kind: Kind, message: Message) -> bool:
        if _SAYS_NOTHING.search(message.text):
            stream.lines_left = 0
            return False
        if kind == Kind.REFUSAL and stream.event and stream.event.kind == kind:
            stream.event.messages.append(message)
            del stream.event.messages[_MAX_CHAIN - 1 : -1]
        elif stream.frames and "ChildFailedError" not in message.text:
            # Another process has written in the middle of a traceback.
            self._store(Event(kind, [message], stream.task, stream.rank, {message.line_number}))
            return False
        else:
            self._open(stream, kind, message)
            stream.frames = None
            stream.lines_left = int(message.text.startswith("terminate called after"))
        return True

    def _continue_message(self, stream: _Stream, text: str) -> bool:
        if not (stream.event and stream.lines_left):
            return False
        if _LOG_LINE.match(text) or _PROGRESS.search(text[:40]) or _FINISH.search(text):
            stream.lines_left = 0
            return False
        stream.lines_left -= 1
        latest = max(stream.event.messages, key=lambda message: message.line_number)
        latest.more.append(text)
        return True

    def _open(self, stream: _Stream, kind: Kind, message: Message) -> None:
        if stream.event:
            self._close(stream)
        is_clean_up = any(frame.function in _CLEAN_UP for frame in message.frames[:1])
        is_ignored = kind == Kind.EXCEPTION and (stream.next_is_ignored or is_clean_up)
        stream.event = Event(kind, [message], stream.task, stream.rank, is_ignored=is_ignored)
        stream.event.follows_progress = self._has_progress
        stream.event.is_from_plugin = kind == Kind.EXCEPTION and stream.next_is_from_plugin
        stream.next_is_ignored = stream.next_is_from_plugin = False

    def _close(self, stream: _Stream) -> None:
        if stream.event:
            stream.event.line_numbers = stream.line_numbers
            self._store(stream.event)
        stream.event, stream.line_numbers, stream.lines_left = None, set(), 0
        stream.next_is_chained = stream.next_is_nested = False

    def _store(self, event: Event) -> None:
        kept = self._events.setdefault(event.signature, event)
        if kept.first.line_number > event.first.line_number:
            kept, event = event, kept
            self._events[kept.signature] = kept
        # What matters is whether the run went on after the last copy.
        kept.is_followed_by_progress = event.is_followed_by_progress
        kept.is_followed_by_finish = event.is_followed_by_finish
        if len(kept.line_numbers) < _MAX_OWN_LINES:
            kept.line_numbers |= event.line_numbers
        if not kept.is_followed_by_progress:
            self._unsettled = [*self._unsettled[-_MAX_EVENTS:], kept]
        if len(self._events) > _MAX_EVENTS:
            del self._events[list(self._events)[_MAX_EVENTS // 2]]

    def _open_events(self) -> list[Event]:
        return [stream.event for stream in self._streams.values() if stream.event]

    def _note_progress(self) -> None:
        self._has_progress = True
        for event in (*self._unsettled, *self._open_events()):
            event.is_followed_by_progress = True
        self._unsettled = []

    def _note_finish(self, line_number: int) -> None:
        self.finish_line = line_number
        for event in (*self._events.values(), *self._open_events()):
            event.is_followed_by_finish = True

    def _note_time(self, task: str, time: str) -> None:
        for event in (*self._events.values(), *self._open_events()):
            if event.task == task and event.time is None:
                event.time = time


def _split_labels(line: str) -> tuple[str, str | None, str, str]:
    """Return the task, rank and process that wrote a line, and the rest of it."""
    task, rank, process, start = "", None, "", 0
    while label := _LABEL.match(line, start):
        task += (label["task"] or "").strip()
        rank = label["rank"] or rank
        process += label["process"] or ""
        start = label.end()
    return task, rank, process, line[start:]


def _is_exception(stream: _Stream, text: str, *, is_indented: bool) -> bool:
    if stream.frames and not is_indented and _ANY_EXCEPTION.match(text):
        return True
    is_part_of_a_message = is_indented and stream.lines_left > 0
    return _EXCEPTION.match(text) is not None and not is_part_of_a_message


def _kind_of(text: str) -> Kind | None:
    return next((kind for kind, pattern in _KINDS if pattern.match(text)), None)
