"""Assemble the folder that the installer unpacks. It works at any path.

bin/        python3 and uv
lib/        the standard library and shared libraries
packages/   hpcenv and its dependencies. Queued jobs name files here, so the path has no Python version in it.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path

import uv

from hpcenv import process
from hpcenv.errors import HpcenvError
from hpcenv.provision.conda.install import install_conda
from hpcenv.provision.conda.platforms import this_platform
from hpcenv.provision.conda.solve import CondaSolver
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix.package_cache import conda_folder
from hpcenv.spec.packages import Artifact, Request, SolveTarget

from . import libraries

# CentOS 7's, the oldest that clusters still run.
GLIBC = "2.17"
PYTHON = "3.14"
STANDARD_LIBRARY = f"lib/python{PYTHON}"
# Wheels expect the system to have the three libraries. The last two are tools for this build.
CONDA_PACKAGES = (f"python={PYTHON}", "python-gil", "libgcc", "libstdcxx", "libzlib", "patchelf", "binutils")
UNUSED_STANDARD_LIBRARY = (
    "__pycache__", "site-packages", "config-*", "*.orig", "test", "_test*", "_ctypes_test*", "xx*", "_xx*", "ensurepip",
    "idlelib", "tkinter", "_tkinter*", "turtle*", "curses", "_curses*", "readline.*", "pydoc_data",
)  # fmt: skip
UNUSED_IN_PACKAGES = (
    "**/*.pyi", "**/py.typed", "*.dist-info/RECORD", "*.dist-info/INSTALLER", "*.dist-info/REQUESTED",
    "*.dist-info/direct_url.json", "*.dist-info/uv_*.json", "*.pth", ".lock",
)  # fmt: skip
# hpcenv copies its own programs and pynvml into jobs. conda-lock looks up its callers by their source files.
NEEDS_SOURCE = ("hpcenv/**/*.py", "pynvml.py", "conda_lock/**/*.py")
# Run once the folder is complete: it loads all that hpcenv imports, and every binary.
TRIAL = """
import importlib, pkgutil, hpcenv
for module in pkgutil.walk_packages(hpcenv.__path__, "hpcenv."):
    if not module.name.startswith(("hpcenv.node.", "hpcenv.__main__")):
        importlib.import_module(module.name)
import conda_lock.lockfile.v1.models, hf_xet, huggingface_hub.file_download, PIL.Image, pynvml, rattler, spython.main
import ctypes, pathlib, subprocess, sys, submitit, uv
for library in [*pathlib.Path(sys.prefix).glob("lib/*.so*"), *pathlib.Path(sys.prefix).rglob("*.so")]:
    ctypes.CDLL(library)
subprocess.run([uv.find_uv_bin(), "--version"], check=True)
"""


def assemble(tree: Path, checkout: Path, architecture: str, context: InstallContext) -> None:
    with context.scratch() as scratch:
        prefix = scratch / "conda"
        prefix.mkdir()
        print(f"installing Python {PYTHON} for glibc {GLIBC}", flush=True)
        packages = _install_python(prefix, context)
        _copy_python(prefix, tree)
        print("installing hpcenv and its dependencies", flush=True)
        _run_uv(context, "build", "--wheel", "--out-dir", scratch / "wheel", checkout)
        _install_wheel(next(scratch.glob("wheel/*.whl")), tree, prefix, architecture, context)
        libraries.copy_needed(tree, prefix / "lib")
        _strip(tree, prefix / "bin/strip")
        _erase_path(prefix, tree)
        _copy_licences(packages, tree / "LICENSES.txt", context)
        if problems := libraries.problems_in(tree, GLIBC):
            raise HpcenvError(
                "the installer would not run everywhere:\n" + "\n".join(problems),
                fix="limit that package's version in pyproject.toml, or add the library to CONDA_PACKAGES",
            )
        print("compiling", flush=True)
        _compile(tree, prefix / "bin/python")
    process.run([tree / "bin/python3", "-I", "-B", "-c", TRIAL], timeout=600)


def _install_python(prefix: Path, context: InstallContext) -> list[Artifact]:
    request = Request(channels=("conda-forge",), conda=CONDA_PACKAGES)
    target = SolveTarget(platform=this_platform(), glibc=GLIBC)
    packages = CondaSolver(request, target, context, preferred=(), origins={}).solve()
    return install_conda(packages, prefix, target.platform, context)


def _copy_python(prefix: Path, tree: Path) -> None:
    library = tree / STANDARD_LIBRARY
    shutil.copytree(prefix / STANDARD_LIBRARY, library, ignore=shutil.ignore_patterns(*UNUSED_STANDARD_LIBRARY))
    (library / "site-packages").mkdir()
    (library / "site-packages/packages.pth").write_text("../../../packages\n")
    (tree / "bin").mkdir()
    shutil.copy(prefix / "bin/python", tree / "bin/python3")


def _run_uv(context: InstallContext, *arguments: str | Path) -> None:
    variables = context.network.pip.variables()
    if index := context.network.indexes.default:
        variables["UV_DEFAULT_INDEX"] = index
    options = ["--system-certs", "--no-python-downloads", "--cache-dir", str(context.cache / "uv")]
    result = context.run([uv.find_uv_bin(), *arguments, *options], variables=variables)
    if result.returncode != 0:
        raise HpcenvError(f"uv {arguments[0]} failed:\n{process.tail(result.stderr)}", fix="see uv's message above")


def _install_wheel(wheel: Path, tree: Path, prefix: Path, architecture: str, context: InstallContext) -> None:
    packages = tree / "packages"
    platform = f"{architecture}-manylinux_{GLIBC.replace('.', '_')}"
    options = [f"--python={prefix}/bin/python", f"--python-platform={platform}", "--only-binary=:all:"]
    _run_uv(
        context, "pip", "install", "--link-mode=copy", "--no-compile-bytecode", "--target", packages, *options, wheel
    )
    program = (packages / "bin/uv").rename(tree / "bin/uv")
    # Otherwise it would take libgcc_s from the system.
    process.run([prefix / "bin/patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", program], timeout=600)
    shutil.rmtree(packages / "bin")
    for pattern in UNUSED_IN_PACKAGES:
        for path in list(packages.glob(pattern)):
            path.unlink()


def _strip(tree: Path, strip: Path) -> None:
    """Remove the debug symbols of the few large files, which are a quarter of the whole."""
    for path in [tree / "bin/python3", *tree.rglob("*.so*")]:
        if path.stat().st_size > 10e6:
            process.run([strip, "--strip-unneeded", path], timeout=600)


def _erase_path(prefix: Path, tree: Path) -> None:
    """Replace the temporary path that conda wrote into files by one that cannot exist.

    OpenSSL reads its settings and certificates from there, and any user of a cluster could make that folder.
    """
    old = bytes(prefix)
    new = b"/dev/null".ljust(len(old), b"/")
    for path in filter(Path.is_file, tree.rglob("*")):
        data = path.read_bytes()
        if old in data:
            path.write_bytes(data.replace(old, new))


def _copy_licences(packages: Sequence[Artifact], target: Path, context: InstallContext) -> None:
    """Gather those of the conda packages in one file. Each wheel's is in its dist-info folder."""
    with target.open("wb") as stream:
        for package in sorted(packages, key=lambda package: package.name):
            for path in filter(Path.is_file, sorted(conda_folder(package, context).glob("info/licenses/**/*"))):
                stream.write(f"\n==== {package.name} {package.version}: {path.name} ====\n\n".encode())
                stream.write(path.read_bytes())


def _compile(tree: Path, python: Path) -> None:
    """Compile every module, with no dates, so that an install is never written to and equal files stay equal.

    Most modules keep only their bytecode, which halves their number of files.
    """
    kept = {path for pattern in NEEDS_SOURCE for path in tree.glob(f"packages/{pattern}")}
    replaced = set(tree.rglob("*.py")) - kept
    command = [str(python), "-I", "-m", "compileall", "-q", "--invalidation-mode=unchecked-hash", f"-s{tree}", "-i-"]
    process.run(command, stdin="\n".join(map(str, sorted(kept))), timeout=600)
    process.run([*command, "-b"], stdin="\n".join(map(str, sorted(replaced))), timeout=600)
    for path in replaced:
        path.unlink()
