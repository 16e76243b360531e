"""Where a site bans conda: a venv on a module's Python, filled from the site's wheelhouse."""

import os
import re
import shutil
from pathlib import Path

from packaging.specifiers import SpecifierSet

from hpcenv import process
from hpcenv.errors import InputError
from hpcenv.provision.prefix.distributions import site_packages
from hpcenv.provision.pypi.uv import Uv


def create(uv: Uv, wanted: str | None) -> None:
    context = uv.context
    path = context.variables.get("PATH") or os.environ.get("PATH")
    python = shutil.which("python3", path=path) or shutil.which("python", path=path)
    fix = "give a module of the right Python with --module, or change the version that the file asks for"
    if python is None:
        raise InputError(f"the modules {' '.join(context.modules)} put no python3 on PATH", fix=fix)
    done = context.run([python, "-c", "import platform; print(platform.python_version())"], variables=context.variables)
    if done.returncode != 0:
        raise InputError(f"{python} does not start:\n{process.tail(done.stderr)}", fix=fix)
    version = done.stdout.strip()
    # A site has one patch of each release, and an export names another.
    if wanted and not SpecifierSet(re.sub(r"==(\d+\.\d+)\S*", r"==\1.*", wanted)).contains(version):
        raise InputError(f"Python {wanted} is asked for, and {python} is {version}", fix=fix)
    with context.scratch() as scratch:
        uv.run("venv", "--allow-existing", f"--python={python}", uv.prefix, scratch=scratch)


def close(prefix: Path) -> None:
    """In a venv, pip and uv take no notice of EXTERNALLY-MANAGED, but a folder that they cannot write to stops them."""
    for site in site_packages(prefix):
        (site / "__pycache__").mkdir(exist_ok=True)
        for folder in (site, prefix / "bin", *site.glob("*.dist-info")):
            folder.chmod(folder.stat().st_mode & ~0o222)
