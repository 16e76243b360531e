"""The scripts that hpcenv writes."""

from collections.abc import Sequence

from hpcenv import __version__
from hpcenv.render import quoting
from hpcenv.render.engine import render
from hpcenv.spec.build import Build, ModuleSetup
from hpcenv.spec.job import Job


def job_script(job: Job) -> str:
    """A complete sbatch script, which needs only bash on the node."""
    options, folders = job.resources.options(), [job.folder.path] if job.folder else []
    if job.folder:
        options["output"] = quoting.log_pattern(str(job.folder.stdout))
        options["error"] = quoting.log_pattern(str(job.folder.stderr))
    gpu = job.resources.gpu_request() is not None
    return render("job.sh.j2", job=job, options=options, binds=job.binds, folders=folders, gpu=gpu, version=__version__)


def activation_script(build: Build, *, binds: Sequence[str] = ()) -> str:
    """POSIX shell that defines `hpcenv_activate` and, for a container, `hpcenv_enter`, and runs neither."""
    return render("functions.sh.j2", build=build, binds=binds, folders=(), gpu=False)


def module_script(modules: ModuleSetup) -> str:
    """POSIX shell that defines `hpcenv_modules`, which loads the modules just as an activation does."""
    return render("module_function.sh.j2", modules=modules)
