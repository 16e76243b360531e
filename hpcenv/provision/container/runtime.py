"""Find and call Apptainer or Singularity."""

import os
import re
import shutil
from pathlib import Path

from hpcenv import process
from hpcenv.errors import HpcenvError
from hpcenv.provision.context import InstallContext
from hpcenv.render.scripts import module_script
from hpcenv.spec.build import ModuleSetup, Runtime


def runtime_variables(**values: str | None) -> dict[str, str | None]:
    """The same variables for both runtimes. Their flags differ, but their variables do not."""
    return {f"{tool}_{key}": value for tool in ("APPTAINER", "SINGULARITY") for key, value in values.items()}


def download_variables(
    runtime: Runtime, cache: Path, scratch: Path, context: InstallContext, *, plain_http: bool
) -> dict[str, str | None]:
    """The variables for a pull or a build. The runtime's usual cache would keep more copies in the home folder."""
    variables = context.network.general(scratch).variables()
    variables |= runtime_variables(CACHEDIR=str(cache), TMPDIR=str(scratch), DISABLE_CACHE=None)
    if plain_http:
        variables |= runtime_variables(NOHTTPS="true")
    return variables | {"PATH": f"{os.environ.get('PATH', os.defpath)}:{runtime.program.parent}"}


def with_modules(modules: ModuleSetup | None, *command: str) -> list[str]:
    """A command that runs with the modules loaded."""
    if modules is None:
        return list(command)
    return ["bash", "-c", f'{module_script(modules)}hpcenv_modules && exec -- "$@"', "hpcenv", *command]


def find_runtime(chosen: str | None, modules: ModuleSetup | None) -> Runtime:
    """The runtime that the profile names, or else the first on PATH once the modules are loaded."""
    path = process.run(with_modules(modules, "printenv", "PATH"), timeout=300).stdout.strip()
    names = [chosen] if chosen else ["apptainer", "singularity"]
    programs = list(filter(None, (shutil.which(name, path=path) for name in names)))
    if not programs:
        fix = "load its module, or add the module to containers.modules in the site profile; "
        fix += "if only compute nodes have it, add --as-job"
        raise HpcenvError(f"found no {' or '.join(names)} on this machine", fix=fix)
    program = programs[0]
    version = process.run(with_modules(modules, program, "--version"), timeout=300).stdout.strip()
    settings = process.run(with_modules(modules, program, "buildcfg"), timeout=300, check=False).stdout
    setuid = re.search(r"_SUID_INSTALL=(\d)", settings)
    # Singularity before 3.9 does not print that setting, but the mode of its starter shows it.
    libexec = re.search(r"^LIBEXECDIR=(.*)", settings, re.MULTILINE)
    starters = list(Path(libexec[1]).glob("*/bin/starter-suid")) if libexec else []
    is_setuid = any(starter.stat().st_mode & 0o4000 for starter in starters) or bool(setuid and setuid[1] == "1")
    return Runtime(program=Path(program).absolute(), version=version, setuid=is_setuid)
