"""Run every check of a script, in order: its file, its request, its set-up, its launch and its programs."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hpcenv.launch import slurm
from hpcenv.planner.targets import gets_gpu, job_targets
from hpcenv.progress import Progress
from hpcenv.script import launch_checks, probe, program_checks, request_checks, slurm_checks
from hpcenv.script.container_checks import container_checks
from hpcenv.script.directives import Directive, read_header
from hpcenv.script.launchers import PYTHON, Program, program_of
from hpcenv.script.options import SBATCH, split_options
from hpcenv.script.probe import Reading
from hpcenv.script.request import Request
from hpcenv.script.setup_tracer import Limits
from hpcenv.script.source import Script, quoted
from hpcenv.script.state import Call, Scope, Trace, not_checked, passed, warned
from hpcenv.script.task_checks import task_checks
from hpcenv.script.trace import SHELLS, trace_script
from hpcenv.spec.build import Build
from hpcenv.spec.report import ScriptCheck
from hpcenv.spec.target import Target
from hpcenv.workspace import Workspace

_MAX_PROGRAMS = 12
_LAUNCH_IDS = ("launch", "rank", "binding", "gpus")


@dataclass
class Checker:
    script: Script
    request: Request
    workspace: Workspace
    arguments: Sequence[str] | None = None
    """None if they are not known."""
    environment: Build | None = None
    activation: str | None = None
    """Defines `hpcenv_activate`, which enters `environment`."""
    is_wrapped: bool = False
    """hpcenv submits it, and not plain sbatch."""
    target: Target | None = None
    """A node that the user describes, in place of the cluster's."""
    builds: list[Build] = field(default_factory=list)
    """The builds of hpcenv's that the script turns out to use."""
    _readings: dict[object, tuple[Reading, list[ScriptCheck]]] = field(default_factory=dict)
    _targets: list[Target] | None = None

    def check_all(self, *, asks_slurm: bool = True) -> list[ScriptCheck]:
        checks = self.check_text()
        with slurm.choosing(self.request.options.get("clusters")):
            # Slurm would only repeat a fault of a directive.
            if asks_slurm and not any(check.status == "fail" and check.id == "directive" for check in checks):
                checks += self._ask_slurm()
            checks += slurm_checks.output_checks(self.request) if asks_slurm else ()
            if not any(check.id == "syntax" and "parse" in check.detail and check.status == "fail" for check in checks):
                checks += self.check_body(Limits(has_modules=self.workspace.site.modules.on_login_node))
        return in_order(checks)

    def _ask_slurm(self) -> list[ScriptCheck]:
        checks = list(slurm_checks.slurm_checks(self.request))
        if self.is_wrapped:
            return checks
        defaults = self.request.defaults_of(self.workspace.site)
        is_refused = checks[0].status == "fail"
        if is_refused and defaults.options() and slurm_checks.is_accepted(self.request.with_options(defaults)):
            fix = f"add {defaults} to the script, or use `hpcenv submit`, which adds that from the site profile"
            checks[0] = checks[0].replace(status="warn", fix=fix)
        return [*checks, *slurm_checks.overruled_directives(self.request)]

    def check_text(self) -> list[ScriptCheck]:
        script = self.script
        checks = [*request_checks.file_checks(script), *request_checks.syntax_checks(script)]
        return [*checks, *request_checks.directive_checks(script, self.request)]

    def check_body(self, limits: Limits, *, imports: bool = True) -> list[ScriptCheck]:
        """Follow the script. Without `limits.runs_setup`, nothing of it is run, and only its launch is checked."""
        script, request = self.script, self.request
        if PYTHON.fullmatch(script.shell[0]):
            command = [*" ".join(script.interpreter).split(), os.path.abspath(script.path)]
            script = replace(script, text=f"{quoted(command)}\n")
        if script.shell[0] not in SHELLS:
            return [
                not_checked("script", 1, f"hpcenv follows only shell scripts, and this one is for {script.shell[0]}")
            ]
        variables = self.workspace.site.variables if self.is_wrapped or self.environment else {}
        trace = trace_script(
            script, request, limits, arguments=self.arguments, variables=variables, activation=self.activation
        )
        checks = list(trace.checks)
        for step in trace.steps:
            checks += _in_scope(launch_checks.step_checks(step, request), is_certain=step.is_certain)
        for container, command, scope in trace.containers:
            checks += _in_scope(
                container_checks(container, command, scope, request, trace), is_certain=scope.is_certain
            )
        programs: list[tuple[Program, Reading]] = []
        for call in trace.calls:
            own = self._check_call(call, trace, programs, limits, imports=imports)
            # A script may try an import, to see whether it works.
            if not (call.scope.is_tested and call.words[1:2] == ["-c"]):
                checks += _in_scope(own, is_certain=_must_work(call.scope))
        if not any(check.id == "launch" for check in checks):
            checks += launch_checks.idle_nodes(trace, request, programs)
        if not any(check.id in _LAUNCH_IDS for check in checks):
            checks += launch_checks.summaries(programs, request)
        if not programs and not any(check.status != "pass" for check in checks):
            checks.append(not_checked("python", None, "no line of the script is known to start Python"))
        return checks

    def _check_call(
        self, call: Call, trace: Trace, programs: list[tuple[Program, Reading]], limits: Limits, *, imports: bool
    ) -> Iterator[ScriptCheck]:
        about_command = list(program_checks.command_checks(call, trace)) if limits.runs_setup else []
        program = program_of(call)
        yield from (check for check in about_command if not (program and check.status == "skip"))
        if program is None:
            return
        scope = call.scope
        variables = tuple(call.variables.get(name) for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH"))
        image = scope.container.image if scope.container else None
        key = call.words[0], program.file, program.module, program.code, scope.folder, scope.doubt, image, variables
        if key not in self._readings and len(self._readings) >= _MAX_PROGRAMS:
            yield not_checked("python", None, f"the programs after the first {_MAX_PROGRAMS}")
            return
        if key not in self._readings:
            self._readings[key] = self._read(program, trace, limits, imports=imports)
            is_absent = any(check.status == "fail" for check in about_command)
            yield from (check for check in self._readings[key][1] if not (is_absent and check.id == "python"))
        reading = self._readings[key][0]
        programs.append((program, reading))
        yield from launch_checks.launcher_checks(program, reading, self.request, trace)
        yield from task_checks(program, reading, self.request)

    def _read(
        self, program: Program, trace: Trace, limits: Limits, *, imports: bool
    ) -> tuple[Reading, list[ScriptCheck]]:
        if not limits.runs_setup:
            return probe.read_alone(program), []
        is_slow = imports and not program.call.scope.doubt
        with (self.workspace.progress if is_slow else Progress()).task(f"checking the imports of {program.name}"):
            reading, checks = program_checks.read_program(program, trace, imports=imports)
        if imports and any(check.id == "python" and check.status == "pass" for check in checks):
            # Imported late, so that `submit` stays quick.
            from hpcenv.script.fit_checks import fit_checks, stored_build

            container = program.call.scope.container
            path = os.path.join(container.folder, container.image) if container else reading.last("python")["prefix"]
            stored = stored_build(path, self.workspace)
            self.builds += [stored] if stored else []
            if (asked := self.environment) and not container:
                if os.path.basename(path) == asked.path.name or (asked.image and not stored):
                    stored = asked
                else:
                    detail = f"the script's own set-up replaces {asked.name}, so {program.name} runs in {path}"
                    checks.append(warned("setup", program.call.line, detail, "remove those lines, or leave out --env"))
            resources = self.request.resources
            if self._targets is None:
                self._targets = [self.target] if self.target else job_targets(self.workspace, resources)
            gpu = self.request.wants_gpu or gets_gpu(self.workspace, resources, self._targets)
            is_as_built = stored and (stored.image or stored.pack or not program.call.variables.get("PYTHONPATH"))
            checks += fit_checks(
                program, reading, stored if is_as_built else None, self._targets, self.workspace, gpu=gpu
            )
        return reading, checks


def check_after_the_fact(text: str, folder: str, submit_line: Sequence[str], workspace: Workspace) -> list[ScriptCheck]:
    """Check the directives and the launch of a script that has run, and run none of it. It started in `folder`."""
    script = Script(Path("script"), text.encode(errors="replace"), text, read_header(text))
    flags = split_options(submit_line[1:], SBATCH).given
    own, *others = script.header.components
    own = [directive for directive in own if directive.name not in [flag.name for flag in flags]]
    own += [*(Directive(flag.name, flag.value, None) for flag in flags), Directive("chdir", folder, None)]
    checker = Checker(
        script, Request([[one for one in own[:-1] if one.name != "chdir"] + own[-1:], *others]), workspace
    )
    checks = [*checker.check_text(), *checker.check_body(Limits(runs_setup=False))]
    # Files may have come and gone since then.
    return [
        check for check in in_order(checks) if check.id.startswith(("directive", "syntax", *_LAUNCH_IDS, "container"))
    ]


def _must_work(scope: Scope) -> bool:
    return scope.is_certain and not (scope.is_tested and scope.is_quiet)


def _in_scope(checks: Iterable[ScriptCheck], *, is_certain: bool) -> Iterator[ScriptCheck]:
    """A fault in a branch that the job may not take is only a warning."""
    for check in checks:
        yield check.replace(status="warn") if check.status == "fail" and not is_certain else check


def in_order(checks: Iterable[ScriptCheck]) -> list[ScriptCheck]:
    ordered = sorted(dict.fromkeys(checks), key=lambda check: check.line or 0)
    return ordered or [passed("script", None, "nothing is wrong")]
