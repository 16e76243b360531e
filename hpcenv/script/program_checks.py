"""Find the Python that would run a program, and check that the program and what it imports are there."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from hpcenv.errors import near_matches
from hpcenv.script import marks, probe
from hpcenv.script.launchers import PACKAGES, PYTHON, Program
from hpcenv.script.missing import missing_file
from hpcenv.script.probe import FRAMEWORK_MODULES, Reading
from hpcenv.script.state import Call, Trace, failed, find_program, not_checked, passed, warned
from hpcenv.spec.report import ScriptCheck

_USUAL_COMMANDS = ("python", "python3", "srun", "module", "source", "export", "conda", "torchrun", "accelerate")
_NEEDS_THE_NODE = re.compile(r"(?i)libcuda\.so|libnvidia-|nvml|driver|no (cuda|gpu)|(cuda|gpu)s? (is|are) (not )?av")
_SURE_TO_RECUR = re.compile(
    r"No module named|cannot import name|undefined symbol|has no attribute|GLIBCXX_|SyntaxError|binary incompat"
    r"|operator \S+ does not exist|compiled with different CUDA|_ARRAY_API|Descriptors cannot"
)
_PIP_NAMES = {
    "cv2": "opencv-python-headless", "PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml",
    "hydra": "hydra-core", "skimage": "scikit-image", "dotenv": "python-dotenv", "absl": "absl-py",
}  # fmt: skip


def command_checks(call: Call, trace: Trace) -> Iterator[ScriptCheck]:
    """Check that a command is there, and can be run."""
    word, scope = call.words[0], call.scope
    if scope.container or not marks.is_known(word.replace(marks.SPOOL, "")):
        return
    path = find_program(word, call.variables, scope)
    if word.startswith("-"):
        detail = f"{word} is run as a command of its own"
        fix = "end each line of the command with a backslash, and put no comment or blank line between them"
        yield failed("command", call.line, detail, fix)
    elif call.words[1:2] == ["="] and path is None:
        yield failed("command", call.line, f"{word} is run as a command", "remove the spaces around =")
    elif "/" in word and path and trace.is_missing(path, call):
        yield failed("command", call.line, *missing_file("program", word, path))
    elif path and os.path.isfile(path) and not os.access(path, os.X_OK) and not trace.changes_modes:
        yield failed("command", call.line, f"{word} may not be executed", f"run `chmod +x {word}`")
    elif path is None and scope.doubt and scope.doubt.endswith(" fails"):
        return
    elif path is None and scope.doubt:
        yield not_checked("command", call.line, f"{word} is not on PATH here, but {scope.doubt}")
    elif path is None:
        yield _not_on_path(call)


def _not_on_path(call: Call) -> ScriptCheck:
    name, scope = call.words[0], call.scope
    detail = f"there is no command {name} in the job's environment"
    near = near_matches(name, _USUAL_COMMANDS, limit=1)
    is_python = bool(PYTHON.fullmatch(name)) or name in PACKAGES
    if is_python:
        fix = "activate the environment that has it before this line, or submit with `hpcenv submit SCRIPT --env NAME`"
    elif near and sorted(near[0]) == sorted(name):
        return failed("command", call.line, detail, f"did you mean {near[0]!r}?")
    elif os.path.isfile(scope.path(name)):
        return failed("command", call.line, detail, f"write ./{name}, or start it with python or bash")
    else:
        fix = f"did you mean {near[0]!r}?" if near else "unless only the nodes have it, load its module or environment"
    return failed("command", call.line, detail, fix, is_sure=is_python and not scope.package_doubt)


def read_program(program: Program, trace: Trace, *, imports: bool) -> tuple[Reading, list[ScriptCheck]]:
    """Read a program with the job's Python if that can be found, and otherwise only for the launch checks."""
    call, scope = program.call, program.call.scope
    checks = list(_file_checks(program, trace))
    python = None if scope.doubt else _python_command(program)
    if python is None:
        reason = scope.doubt or "its Python cannot be started on this machine"
        return probe.read_alone(program), [
            *checks,
            not_checked("python", call.line, f"{program.name}, because {reason}"),
        ]
    moved = scope.folder if scope.container and scope.folder != scope.container.folder else None
    reading = probe.read_with(python, program, imports=imports, folder=moved)
    if scope.container and not reading.all("python") and "No such file" not in reading.error:
        # A login node may lack the FUSE or the privileges that mount an image on the nodes.
        position = python.index("exec") + 1
        python[position:position] = ["--userns", "--unsquash"]
        reading = probe.read_with(python, program, imports=imports, folder=moved)
    if not reading.all("python"):
        return probe.read_alone(program), [*checks, _did_not_start(program, python, reading.error)]
    if not checks:
        checks += _facts_about_files(program, reading, trace)
    return reading, [*checks, *_import_checks(program, reading, trace)]


def _file_checks(program: Program, trace: Trace) -> Iterator[ScriptCheck]:
    call = program.call
    config = program.launcher.config if program.launcher else None
    for kind, name in (("program", program.file), ("file", config)):
        if name is None or (call.scope.container and os.path.isabs(name)) or name == call.words[0]:
            continue
        path = call.scope.path(name)
        if call.scope.container is None and trace.is_missing(path, call):
            detail, fix = missing_file(kind, name, path)
            if program.launcher and PYTHON.fullmatch(name):
                fix = f"leave out `{name}`: {program.launcher.name} starts Python itself"
            # An earlier program may write a new folder of files.
            is_sure = call is trace.calls[0] or os.path.isdir(os.path.dirname(path))
            yield failed("program", call.line, detail, fix, is_sure=is_sure)
        elif kind == "program" and not os.path.exists(path) and call.scope.container is None:
            yield not_checked("program", call.line, f"{name} is known only in the job")


def _python_command(program: Program) -> list[str] | None:
    call, container = program.call, program.call.scope.container
    if container:
        runtime = find_program(container.runtime, container.variables, call.scope)
        has_image = os.path.exists(os.path.join(container.folder, container.image))
        if not (runtime and marks.is_known(runtime) and has_image) or call.variables.get(
            "PATH"
        ) != container.variables.get("PATH"):
            return None
        return [*probe.container_command(container, runtime, call.variables), program.python or "python3"]
    path = find_program(call.words[0], call.variables, call.scope)
    if path and not program.python:
        is_entering = call.variables.get("HPCENV_PACK") == "mount" and "/hpcenv-" in path
        path = os.path.join(os.path.dirname(path), "python") if is_entering else _interpreter_of(path, call)
    return [path] if path and os.path.isfile(path) else None


def _interpreter_of(path: str, call: Call) -> str | None:
    """Read a #! line. For a long path, pip and uv write one for sh, and name Python on the next line."""
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        match = re.match(
            r"#!(?:/bin/sh\n'''exec' )?\s*[\"']?(?:/usr/bin/env +)?([^\n\"']*?python[\d.]*)(?![\w/.])",
            os.fsdecode(stream.read(1000)),
        )
        return find_program(match[1], call.variables, call.scope) if match else None
    return None


def _did_not_start(program: Program, python: list[str], error: str) -> ScriptCheck:
    line = program.call.line
    if program.call.scope.container:
        if program.python and re.search(r"env: .*No such file", error):
            return failed("python", line, f"the image has no command {program.python}", "try python3, or its full path")
        return not_checked("python", line, f"the image does not start on this machine: {error}")
    if "SyntaxError" in error:
        detail = f"{python[0]} is older than Python 3.6, so {program.name} was not checked"
        return warned("python", line, detail, "unless that is meant, activate your environment before this line")
    if program.call.variables.get("HPCENV_PACK") == "mount":
        return not_checked("python", line, f"the environment cannot be entered on this machine: {error}")
    if "Exec format error" in error:
        return not_checked("python", line, f"{python[0]} is built for another kind of CPU than this machine's")
    fix = "load the module that this Python came from, or make the environment again"
    return failed("python", line, f"{python[0]} does not start: {error}", fix)


def _place(fact: dict[str, Any]) -> str:
    path = fact["file"]
    if path in ("", "<string>"):
        return "this line"
    return f"{os.path.relpath(path) if path.startswith(os.getcwd() + '/') else path}:{fact['line']}"


def _facts_about_files(program: Program, reading: Reading, trace: Trace) -> Iterator[ScriptCheck]:
    call, python = program.call, reading.last("python")
    container = call.scope.container
    if container and reading.all("no-file") and program.file:
        path = call.scope.path(program.file)
        if os.path.exists(path):
            detail, fix = f"the container does not see {path}", f"add --bind {os.path.dirname(path)} before the image"
            yield failed("program", call.line, detail, fix)
        elif trace.is_missing(path, call) and not _has_unseen_binds(call):
            yield failed("program", call.line, f"the container has no program {program.file}", "correct the path")
    for fact in reading.all("syntax"):
        detail = f"Python {python['version']} cannot parse {_place(fact)}: {fact['error']}"
        yield failed("program", call.line, detail, "correct that line, or use the Python that it was written for")
    for fact in reading.all("unreadable"):
        yield failed("program", call.line, f"cannot read {fact['file']}: {fact['error']}", "correct its permissions")
    for fact in reading.all("relative")[:1]:
        detail = f"{_place(fact)} has a relative import, which does not work in a file that is run by its path"
        yield failed("program", call.line, detail, "run it with `python -m PACKAGE.MODULE`")


def _has_unseen_binds(call: Call) -> bool:
    container = call.scope.container
    binds = ",".join(container.options.values("bind")).split(",") if container else []
    return any(container and bind and not os.path.exists(probe.bind_source(bind, container)) for bind in binds)


def _import_checks(program: Program, reading: Reading, trace: Trace) -> Iterator[ScriptCheck]:
    call, python = program.call, reading.last("python")
    container = call.scope.container
    where = f"{python['executable']} in {container.image}" if container else python["executable"]
    yield passed("python", call.line, f"{program.name} runs with {where} (Python {python['version']})")
    doubt = _package_doubt(call, trace)
    problems = []
    for fact in reading.all("missing", "no-module"):
        if _may_be_made(fact["module"], program, trace):
            problems.append(not_checked("import", call.line, f"an earlier line may make {fact['module']}"))
        else:
            problems.append(_missing(fact, program, where))
    problems += [_failed(fact, call.line) for fact in reading.all("failed")]
    if reading.error and (fact := reading.last("trying")):
        detail = f"`import {fact['module']}` ends Python on this machine: {reading.error}"
        problems.append(warned("import", call.line, detail, "test it on a node, with `hpcenv verify`"))
    elif reading.error:
        problems.append(not_checked("import", call.line, reading.error))
    for problem in problems:
        yield not_checked("import", call.line, f"{doubt}; now, {problem.detail}") if doubt else problem
    packages = sorted(reading.modules - sys.stdlib_module_names)
    if reading.is_read and packages and not problems:
        verb = "imports" if reading.all("tried") else "finds"
        yield passed("import", call.line, f"it {verb} {', '.join(packages[:12])}{', ...' if packages[12:] else ''}")


def _may_be_made(module: str, program: Program, trace: Trace) -> bool:
    call = program.call
    folders = [os.path.dirname(program.file or ""), *filter(None, call.variables.get("PYTHONPATH", "").split(":"))]
    stems = [call.scope.path(os.path.join(folder, *module.split("."))) for folder in folders]
    paths = [stem + ending for stem in stems for ending in ("", ".py")]
    return module not in FRAMEWORK_MODULES and any(trace.may_be_made(path, call) for path in paths)


def _package_doubt(call: Call, trace: Trace) -> str | None:
    """Why the job may find modules that cannot be found now."""
    scope = call.scope
    folders = [scope.path(folder) for folder in call.variables.get("PYTHONPATH", "").split(":") if folder]
    if not marks.is_known(scope.folder) or not os.path.isdir(scope.folder):
        return "the working folder is known only in the job"
    if any(not os.path.exists(folder) and not trace.is_missing(folder, call) for folder in folders):
        return "a part of PYTHONPATH is known only in the job"
    return scope.package_doubt or ("a folder to bind is not on this machine" if _has_unseen_binds(call) else None)


def _missing(fact: dict[str, Any], program: Program, python: str) -> ScriptCheck:
    call, module = program.call, fact["module"]
    top = module.partition(".")[0]
    by = f"{_place(fact)} imports" if fact.get("file") else "this line needs"
    name = call.variables.get("HPCENV_ACTIVE")
    package = _PIP_NAMES.get(top, top.replace("_", "-"))
    fix = (
        f"run `hpcenv add {name} {package}`" if name else f"install {package} there, or activate the right environment"
    )
    hidden = [folder for folder in os.environ.get("PYTHONPATH", "").split(":") if folder and name]
    if folder := _folder_with(top, hidden):
        fix = f"it is in {folder}, on your PYTHONPATH, which hpcenv unsets; set it again: env PYTHONPATH={folder} ..."
    elif module != top:
        fix = "correct the name, or build or generate that module first"
    elif folder := _folder_with(top, [call.scope.folder, call.scope.path("src")]):
        fix = f"it is in {folder}, where Python does not look; use `python -m`, or set PYTHONPATH={folder}"
    is_sure = not fact.get("changed_path") or top in FRAMEWORK_MODULES
    detail = f"{by} {module}, which {python} does not have"
    return failed(
        "import", call.line, detail + ("" if is_sure else ", unless the program adds its folder"), fix, is_sure=is_sure
    )


def _folder_with(module: str, folders: list[str]) -> str | None:
    for folder in folders:
        if os.path.isdir(f"{folder}/{module}") or os.path.isfile(f"{folder}/{module}.py"):
            return folder
    return None


def _failed(fact: dict[str, Any], line: int) -> ScriptCheck:
    error = " ".join(fact["error"].split())[:400]
    if _NEEDS_THE_NODE.search(error) and "undefined symbol" not in error:
        return not_checked("import", line, f"{fact['module']} can be imported only on a GPU node: {error}")
    # Imported late, so that `submit` stays quick.
    from hpcenv.diagnose.diagnosis import findings_in_text, first_known

    finding = first_known(findings_in_text(fact["error"]))
    detail = f"{_place(fact)} cannot import {fact['module']}: {error}"
    fix = "install versions of these packages that work together"
    if finding:
        fix = f"{finding.cause}; {finding.fix}"
    is_sure = _SURE_TO_RECUR.search(error) is not None and not fact["changed_path"]
    return failed("import", line, detail, fix, is_sure=is_sure)
