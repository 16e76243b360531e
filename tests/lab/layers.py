"""What the layers of the lab's images hold. Each public function fills an empty root file system."""

import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from uv import find_uv_bin

from . import conda
from .process import run

PREFIX = "usr/local"
SITE_PACKAGES = f"{PREFIX}/lib/python3.6/site-packages"
SYSTEM_LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
CUDA_LIBRARIES = "usr/local/cuda/lib64"

PROGRAMS = """
    [ basename bash cat chmod cp cut dash date df dirname du echo env false grep head hostname id ln ls mkdir
    mktemp mv nproc printenv printf pwd readlink realpath rm rmdir sed sleep sort stat tail tee test timeout
    touch tr true uname wc whoami
"""
# No program above needs these, but Python and wheels do.
GLIBC = ("libdl.so.2", "libm.so.6", "libpthread.so.0", "libresolv.so.2", "librt.so.1", "libutil.so.1")

PYTHON = "python 3.6.*"
UNUSED_BY_PYTHON = (
    "conda-meta include man share x86_64-conda* compiler_compat sbin lib/*.a lib/libpython* lib/pkgconfig "
    "lib/cmake lib/terminfo lib/*tcl* lib/*tk* lib/tdbc* lib/thread* lib/libstdc++* lib/libgcc_s* "
    "lib/libgomp* lib/libatomic* lib/libitm* lib/libquadmath* lib/python3.6/config-*/*.a "
    "lib/python3.6/test lib/python3.6/idlelib lib/python3.6/tkinter lib/python3.6/ensurepip"
)

# Later versions fail at import (protobuf), on .h5 models (h5py) and on LSTMs (numpy).
TENSORFLOW_PINS = ("protobuf<3.21", "h5py<3", "numpy<1.20")

CUDA_PACKAGES = ("cudatoolkit 10.0.*", "cudnn 7.6.*")
LOADED_BY_TENSORFLOW = (
    "libcublas.so.10.0",
    "libcudart.so.10.0",
    "libcudnn.so.7",
    "libcufft.so.10.0",
    "libcurand.so.10.0",
    "libcusolver.so.10.0",
    "libcusparse.so.10.0",
)


def shell(root: Path) -> None:
    """sh, bash, basic commands and glibc, from this machine."""
    for name in ("bin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    for name in ("dev", "etc", "home", "mnt", "opt", "proc", "root", "sys", "tmp", "var/tmp"):
        (root / name).mkdir(parents=True)
    for name in ("tmp", "var/tmp"):
        (root / name).chmod(0o1777)
    programs = [Path("/usr/bin", name) for name in PROGRAMS.split()]
    linked = re.findall(r"(/\S+) \(0x", run("ldd", *programs))
    _copy_from_host(root, [*programs, *map(Path, set(linked)), *(SYSTEM_LIBRARIES / name for name in GLIBC)])
    shutil.copytree("/usr/lib/locale/C.utf8", root / "usr/lib/locale/C.utf8")
    (root / "usr/bin/sh").symlink_to("dash")
    (root / "etc/passwd").write_text("root:x:0:0:root:/:/bin/bash\n")
    (root / "etc/group").write_text("root:x:0:\n")


def python(root: Path) -> None:
    """Python and pip in /usr/local."""
    prefix = root / PREFIX
    conda.create(prefix, [PYTHON, "pip"], runs_at=f"/{PREFIX}")
    _delete(path for pattern in UNUSED_BY_PYTHON.split() for path in prefix.glob(pattern))
    _delete(path for path in (prefix / "bin").iterdir() if not path.name.startswith(("python", "pip")))
    # Wheels look for the C++ runtime in the system's folders, and Debian's is far smaller than conda's.
    _copy_from_host(root, [SYSTEM_LIBRARIES / name for name in ("libstdc++.so.6", "libgcc_s.so.1", "libcrypt.so.1")])
    # Bytecode has to match the mtimes of the files as they were installed here.
    _delete(prefix.rglob("__pycache__"))
    standard_library = (root / SITE_PACKAGES).parent
    run(prefix / "bin/python", "-I", "-m", "compileall", "-q", "-x", "site-packages|lib2to3", standard_library)


def tensorflow(root: Path, requirement: str) -> None:
    """A TensorFlow wheel and its dependencies, for the Python of `python`."""
    site = root / SITE_PACKAGES
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        conda.create(Path(scratch), [PYTHON])
        interpreter = Path(scratch, "bin/python")
        run(
            *(find_uv_bin(), "pip", "install", "--no-config", "--python", interpreter, "--target", site),
            *("--cache-dir", conda.DOWNLOADS / "uv", requirement, *TENSORFLOW_PINS),
        )
        _delete([site / "tensorflow_core/include", site / ".lock"])
        _move_scripts(site / "bin", root / PREFIX / "bin")
        # This proves the layer, and leaves bytecode for just the modules that an import reads.
        load = f"import site; site.addsitedir({str(site)!r}); import tensorflow.keras"
        run(interpreter, "-I", "-c", load, env={"NO_GCE_CHECK": "true"})


def cuda(root: Path) -> None:
    """The CUDA 10.0 and cuDNN 7 libraries that TensorFlow 2.0 loads."""
    folder = root / CUDA_LIBRARIES
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        conda.create(Path(scratch), CUDA_PACKAGES)
        for name in LOADED_BY_TENSORFLOW:
            library = Path(scratch, "lib", name).resolve(strict=True)
            library.rename(folder / library.name)
            if library.name != name:
                (folder / name).symlink_to(library.name)
    _copy_from_host(root, [SYSTEM_LIBRARIES / "libgomp.so.1"])  # cuSOLVER links to it.


def _copy_from_host(root: Path, files: Iterable[Path]) -> None:
    for file in files:
        # /lib and /lib64 are links into /usr, on the host and in the image.
        target = root / file.parent.resolve().relative_to("/") / file.name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)


def _move_scripts(source: Path, target: Path) -> None:
    target.mkdir()
    for script in source.iterdir():
        body = script.read_text().partition("\n")[2]
        (target / script.name).write_text(f"#!/{PREFIX}/bin/python\n{body}")
        (target / script.name).chmod(0o755)
    shutil.rmtree(source)


def _delete(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
