"""Make a venv on a module's Python, for a site that does not allow conda."""

import os
import re
import shutil
from pathlib import Path

from packaging.specifiers import SpecifierSet

from hpcenv import process
from hpcenv.errors import InputError
from hpcenv.provision.prefix.contents import site_packages
from hpcenv.provision.pypi.uv import Uv


def create(uv: Uv, python_spec: str | None) -> None:
    context = uv.context
    path = context.variables.get("PATH") or os.environ.get("PATH")
    python = shutil.which("python3", path=path) or shutil.which("python", path=path)
    fix = "give a module of the right Python with --module, or change the version that the file asks for"
    if python is None:
        raise InputError(f"the modules {' '.join(context.modules)} put no python3 on PATH", fix=fix)
    code = "import platform; print(platform.python_version())"
    result = context.run([python, "-c", code], variables=context.variables)
    if result.returncode != 0:
        raise InputError(f"{python} does not start:\n{process.tail(result.stderr)}", fix=fix)
    version = result.stdout.strip()
    # A site has one patch of each release, and an export names another.
    if python_spec and not SpecifierSet(re.sub(r"==(\d+\.\d+)\S*", r"==\1.*", python_spec)).contains(version):
        raise InputError(f"Python {python_spec} is asked for, and {python} is {version}", fix=fix)
    with context.scratch() as scratch:
        uv.run("venv", "--allow-existing", f"--python={python}", uv.prefix, scratch=scratch)


def make_read_only(prefix: Path) -> None:
    """Make a venv's folders read-only. In a venv, pip and uv ignore EXTERNALLY-MANAGED."""
    for site in site_packages(prefix):
        (site / "__pycache__").mkdir(exist_ok=True)
        for folder in (site, prefix / "bin", *site.glob("*.dist-info")):
            folder.chmod(folder.stat().st_mode & ~0o222)
