"""The scripts that hpcenv writes."""

from collections.abc import Sequence
from pathlib import Path

from hpcenv import __version__
from hpcenv.redact import credentials_among
from hpcenv.render import quoting, role_tasks
from hpcenv.render.engine import render
from hpcenv.spec.build import Build, ModuleSetup
from hpcenv.spec.job import Job, JobFolder, Step
from hpcenv.spec.resources import Resources
from hpcenv.spec.roles import Role
from hpcenv.spec.source import SourceBuild


def job_script(job: Job) -> str:
    """A complete sbatch script, which needs only bash on the node."""
    if job.directives and job.folder:
        return _around_users_script(job, job.folder)
    options, folders = job.resources.options(), [job.folder.path] if job.folder else []
    if job.folder:
        place, task = quoting.log_pattern(str(job.folder.path)), "%a." if job.array else ""
        options |= {"output": f"{place}/{task}stdout.log", "error": f"{place}/{task}stderr.log"}
    if job.stdout:
        # As in sbatch, errors go to the same file unless they have their own.
        options |= {"output": job.stdout, "error": job.stdout}
    if job.stderr:
        options["error"] = job.stderr
    if job.snapshot and job.folder:
        job = job.replace(variables=job.variables | {"HPCENV_SNAPSHOT": str(job.folder.snapshot)})
    if job.distributed and job.folder:
        job = job.replace(steps=(Step(command=("bash", str(job.folder.distributed_script))),))
    if job.array:
        options["array"] = job.array.spec
    if job.requeue:
        options["signal"] = f"B:USR1@{job.requeue.seconds}"
    values = {"job": job, "options": options, "binds": job.binds, "folders": folders, "version": __version__}
    if job.roles:
        return render("roles.sh.j2", tasks=role_tasks.table(job.roles), **values)
    return render("job.sh.j2", gpu=job.resources.gpu_request() is not None, **values)


def distributed_script(job: Job) -> str:
    """What starts a job's one step as each of its tasks, with the variables that a role's tasks get."""
    (step,), gpus = job.steps, job.resources.gpu_request()
    own_gpus = gpus.count if gpus and "gpus-per-task" in job.resources.options() else int(gpus is not None)
    role = Role(name="worker", command=step.command, build=step.build, tasks=job.distributed, gpus=own_gpus)
    values = {"binds": job.binds, "folders": [job.folder.path] if job.folder else [], "version": __version__}
    return render("distributed.sh.j2", job=job.replace(roles=(role,)), tasks=role_tasks.table([role]), **values)


def _around_users_script(job: Job, folder: JobFolder) -> str:
    options, *others = job.directives
    words = [[f"--{name}" if value is None else f"--{name}={value}" for name, value in part.items()] for part in others]
    components = tuple(Resources.model_construct(sbatch=tuple(part)) for part in words)
    command = list(job.steps[0].command)
    command.insert(job.interpreter_words, str(folder.users_script))
    job = job.model_copy(update={"components": components, "steps": (job.steps[0].replace(command=tuple(command)),)})
    values = {"options": options | job.resources.options(), "binds": job.binds, "folders": [folder.path]}
    return render("script.sh.j2", job=job, gpu=job.resources.gpu_request() is not None, version=__version__, **values)


def secrets_script(job: Job) -> str:
    """What a job's script reads from its private folder, since Slurm may keep the script itself. It may be empty."""
    shared = credentials_among(job.variables) | job.secrets
    own = {role.name: found for role in job.roles if (found := credentials_among(role.variables))}
    return render("secrets.sh.j2", shared=shared, own=own) if shared or own else ""


def session_script(job: Job, *, keep: bool) -> str:
    """What srun starts for an interactive shell. It is its own rcfile."""
    assert job.folder is not None
    (build,) = job.builds
    values = {"binds": job.binds, "folders": [job.folder.path], "gpu": job.resources.gpu_request() is not None}
    return render("session.sh.j2", job=job, build=build, keep=keep, **values)


def activation_script(build: Build, *, binds: Sequence[str] = ()) -> str:
    """POSIX shell that defines `hpcenv_activate`, `hpcenv_exec` and, for a container, `hpcenv_enter`, and runs none."""
    return render("functions.sh.j2", build=build, binds=binds, folders=(), gpu=False)


def job_activation_script(job: Job, build: Build) -> str:
    """The same functions as a job's script has for a build, for the job's other nodes."""
    folders = [job.folder.path] if job.folder else []
    gpu = job.resources.gpu_request() is not None
    return render("functions.sh.j2", job=job, build=build, binds=job.binds, folders=folders, gpu=gpu)


def module_script(modules: ModuleSetup) -> str:
    """POSIX shell that defines `hpcenv_modules`, which loads the modules just as an activation does."""
    return render("module_function.sh.j2", modules=modules)


def conda_hooks(build: Build) -> tuple[str, str]:
    """What `conda activate` and `conda deactivate` are to run."""
    names = ["PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "PYTHONNOUSERSITE", *build.variables]
    names += ["LD_LIBRARY_PATH"] * bool(build.library_path or build.loaded_compat)
    names += ["XLA_FLAGS"] * bool(build.cuda_data)
    modules = build.modules and build.modules.model_copy(update={"purge": False})
    values = {"build": build, "names": list(dict.fromkeys(names)), "modules": modules}
    return render("conda_activate.sh.j2", **values), render("conda_deactivate.sh.j2", **values)


def pack_script(build: Build) -> str:
    """The program that mounts or unpacks a packed build on a node."""
    assert build.pack is not None
    return render("enter.sh.j2", build=build, pack=build.pack, built_for=build.pack.folder_of(build.pack.uid).name)


def source_script(source: SourceBuild, *, tree: Path, wheels: Path, jobs: int | None) -> str:
    """What builds a wheel, once the environment is active. With no `jobs`, it takes the CPUs of its Slurm job."""
    variables = source.variables | source.variants.get(source.variant, {})
    return render("source.sh.j2", source=source, tree=tree, wheels=wheels, jobs=jobs, variables=variables)


def definition(build: Build, *, base: Path, base_name: str, files: Path, site: Path | None) -> str:
    """A definition file that copies `files` to the build's path. With `site`, they add to the image's own Python."""
    return render(
        "container.def.j2", build=build, base=base, base_name=base_name, files=files, site=site, version=__version__
    )
