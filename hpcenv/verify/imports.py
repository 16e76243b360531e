"""What can be shown of a build with no GPU: the framework imports, and its CUDA libraries load."""

from dataclasses import replace

from hpcenv import process
from hpcenv.cuda import needs
from hpcenv.cuda.needs import NodeRequirements
from hpcenv.cuda.tables import cudnn_version
from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree, read_end
from hpcenv.launch.context import JobContext
from hpcenv.launch.job import run_job
from hpcenv.progress import Progress
from hpcenv.provision.container.runtime import runtime_variables
from hpcenv.provision.context import InstallContext
from hpcenv.render.entering import run_command
from hpcenv.render.scripts import activation_script
from hpcenv.spec.build import Build
from hpcenv.spec.job import Job, Step
from hpcenv.spec.report import Check
from hpcenv.spec.resources import Resources
from hpcenv.spec.versions import release
from hpcenv.verify.judge import Examination
from hpcenv.verify.stage import Stage, copy_programs, probe_steps, write_plan

_POST_LINK = """
for script in "$0"/bin/.*-post-link.sh; do
    [ ! -e "$script" ] || PREFIX=$0 PATH=$0/bin:$PATH bash "$script" || echo "warning: $script failed" >&2
done
"""


def check_imports(build: Build, context: InstallContext) -> Examination:
    """Run the probes that need no GPU, on this machine."""
    what = f"{build.framework} imports" if build.framework else "Python starts"
    with context.scratch() as scratch, context.progress.task(f"checking that {what}"):
        stage = Stage(scratch)
        step = _stage(stage, build)
        command = run_command(activation_script(build), step.command)
        # The bytecode that this import writes speeds up every later one.
        variables = {"PYTHONDONTWRITEBYTECODE": None, **runtime_variables(TMPDIR=str(scratch))}
        done = context.run(command, cwd=scratch, variables=variables)
        (stage.facts_of(build) / "step.log").write_text(done.stderr or f"it {process.describe_status(done.returncode)}")
        return _judged(stage, build, ending=done.stderr)


def check_imports_in_job(build: Build, resources: Resources, context: JobContext) -> Examination:
    """Finish a build that cannot run here, with bash alone on the node: its post-link scripts, then the probes."""
    folder = context.jobs.new_folder("finish")
    stage = Stage(folder.path)
    steps = (Step(command=("bash", "-c", _POST_LINK, str(build.path))), _stage(stage, build))
    try:
        outcome = run_job(Job(steps=steps, resources=resources, folder=folder), context, here=False, watch=str)
    finally:
        delete_tree(stage.programs)
    return _judged(stage, build, ending=f"job {outcome.job_id} ended as {outcome.state}\n{read_end(folder.stderr)}")


def _stage(stage: Stage, build: Build) -> Step:
    copy_programs(stage)
    write_plan(stage, build, gpus=0, training=None)
    (step,) = probe_steps(stage, build)
    return step


def _judged(stage: Stage, build: Build, *, ending: str) -> Examination:
    exam = Examination.of(build, stage.facts_of(build))
    exam.check_entry()
    exam.check_leaks()
    if build.framework:
        exam.check_import()
        exam.check_libraries()
    if exam.unfinished:
        exam.checks.append(Check.failed("job", f"the check was cut short: {process.tail(ending)}", fix="try again"))
    # The logs may be about to go with a scratch folder.
    exam.checks = [_without_log(check, exam) for check in exam.checks]
    return exam


def _without_log(check: Check, exam: Examination) -> Check:
    if str(exam.folder) not in (check.fix or ""):
        return check
    log = process.tail(exam.probes["framework" if check.id == "import" else "libraries"].log)
    return Check.failed(check.id, f"{check.detail}\n{log}", fix="change the packages or modules that the error names")


def raise_on_failure(exam: Examination, progress: Progress) -> None:
    if failures := [check for check in exam.checks if check.status == "fail"]:
        message = "\n".join(f"{check.id.partition(':')[2]} {check.detail}".strip() for check in failures)
        if failures[0].id.startswith("library:"):
            message = f"{exam.build.framework} cannot use its CUDA libraries:\n{message}"
        raise HpcenvError(message, fix=failures[0].fix or "")
    for check in exam.checks:
        if check.status == "warn":
            progress.warn(f"{check.id}: {check.detail}")
    if loaded := [check for check in exam.checks if check.id.startswith("library:")]:
        progress.note(f"{exam.build.framework} imports, and all {len(loaded)} of its CUDA libraries load")


def observed_requirements(exam: Examination) -> NodeRequirements:
    """The build's needs, with what the probes saw in place of what the tables say."""
    found, facts = needs.of_build(exam.build), exam.probes["framework"].facts
    if facts.get("built_with_cuda") is False:
        return replace(found, gpu=False)
    if facts.get("cuda"):
        found = replace(found, cuda=release(facts["cuda"]))
    if flags := facts.get("architectures"):
        # Such as sm_86, sm_90a and compute_120.
        kinds = [(kind, number.rstrip("af")) for kind, _, number in (flag.partition("_") for flag in flags)]
        sass, ptx = ([f"{n[:-1]}.{n[-1]}" for kind, n in kinds if kind == wanted] for wanted in ("sm", "compute"))
        found = replace(found, sass=sass, ptx=ptx[0] if ptx else None)
    for soname, library in exam.probes["libraries"].facts.get("libraries", {}).items():
        if "version" in library:
            found = replace(found, cudnn=release(cudnn_version(library["version"])))
        elif soname.startswith("libcudart") and "path" in library:
            # The file that won is named for its toolkit, except in NVIDIA's wheels.
            version = release(library["path"].rpartition(".so.")[2])
            found = replace(found, cuda=version) if "." in version else found
    return found
