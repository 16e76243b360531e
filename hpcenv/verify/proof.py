"""What can be proved of a new build where it was made: the framework imports, and its CUDA libraries load."""

from hpcenv import process
from hpcenv.errors import HpcenvError
from hpcenv.provision.runtime import settings
from hpcenv.provision.workshop import Workshop
from hpcenv.render.entering import run_command
from hpcenv.render.scripts import activation_script
from hpcenv.spec.build import Build
from hpcenv.spec.report import Check
from hpcenv.verify import staging
from hpcenv.verify.judge import Examination


def prove(build: Build, workshop: Workshop) -> None:
    """Raise HpcenvError unless the build works, as far as that shows with no GPU."""
    if not build.python:
        return
    what = f"{build.framework} imports" if build.framework else "Python starts"
    with workshop.scratch() as scratch, workshop.progress.task(f"checking that {what}"):
        stage = staging.Stage(scratch)
        staging.copy_programs(stage)
        staging.write_plan(stage, build, gpu=False, lesson=None)
        (step,) = staging.probe_steps(stage, build)
        command = run_command(activation_script(build), step.command, container=build.image is not None)
        # The bytecode that this import writes speeds up every later one.
        done = workshop.run(
            command, cwd=scratch, variables={"PYTHONDONTWRITEBYTECODE": None, **settings(TMPDIR=str(scratch))}
        )
        exam = Examination.of(build, stage.facts_of(build))
        (exam.folder / "step.log").write_text(done.stderr or f"it {process.describe_status(done.returncode)}")
        exam.check_entry()
        if build.framework:
            exam.check_import()
            exam.check_libraries()
    if failures := [check for check in exam.checks if check.status == "fail"]:
        raise _as_error(failures, exam)
    if exam.unfinished:
        raise HpcenvError(f"the check that {what} was cut short:\n{process.tail(done.stderr)}", fix="try again")
    for check in exam.checks:
        if check.status == "warn":
            workshop.progress.warn(f"{check.id}: {check.detail}")
    if loaded := [check for check in exam.checks if check.id.startswith("library:")]:
        workshop.progress.note(f"{build.framework} imports, and all {len(loaded)} of its CUDA libraries load")


def _as_error(failures: list[Check], exam: Examination) -> HpcenvError:
    first = failures[0]
    message = "\n".join(f"{check.id.partition(':')[2]} {check.detail}".strip() for check in failures)
    if first.id.startswith("library:"):
        message = f"{exam.build.framework} cannot use its CUDA libraries:\n{message}"
    if first.fix and str(exam.folder) not in first.fix:
        return HpcenvError(message, fix=first.fix)
    # The log that the fix points to is gone with the scratch folder.
    log = exam.probes["framework" if first.id == "import" else "libraries"].log
    return HpcenvError(f"{message}\n{process.tail(log)}", fix="change the packages or modules that the error points to")
