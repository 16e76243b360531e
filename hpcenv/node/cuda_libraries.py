"""Find out which CUDA libraries and tools a process really gets, and which others it might have got."""

import ctypes
import glob
import os
import re
import shutil
import sys
from typing import Any, Dict, List, Optional

import loaded

Facts = Dict[str, Any]


def report(sonames: List[str], already_open: bool) -> Facts:
    """With `already_open`, only what the framework has opened counts. With no names, all that it has opened."""
    found = {soname: _describe(soname, already_open) for soname in sonames or _opened()}
    return {"libraries": found, "ptxas": _ptxas(), "libdevice": _libdevice()}


def mapped_files() -> List[str]:
    with open("/proc/self/maps") as maps:
        return sorted({line.split(None, 5)[-1].strip() for line in maps if "/" in line})


def _opened() -> List[str]:
    names = (re.match(r"lib(cublas|cudnn)\.so\.\d+(\.0$)?", os.path.basename(path)) for path in mapped_files())
    return [name.group(0) for name in names if name and _is_open(name.group(0))]


def _is_open(soname: str) -> bool:
    try:
        return bool(ctypes.CDLL(soname, mode=os.RTLD_NOLOAD))
    except OSError:
        return False


def _describe(soname: str, already_open: bool) -> Facts:
    was_open = _is_open(soname)
    try:
        library = ctypes.CDLL(soname)
    except OSError as error:
        return {"error": str(error)}
    path = loaded.path_of(library)
    if already_open and not was_open:
        return {"error": "it is at {}, where the framework does not look".format(path)}
    found: Facts = {"path": path, "others": [copy for copy in _copies(soname) if copy != path]}
    if soname.startswith("libcudnn"):
        library.cudnnGetVersion.restype = ctypes.c_size_t
        found["version"] = library.cudnnGetVersion()
        found["foreign_parts"] = _foreign_cudnn_parts(path)
    return found


def _foreign_cudnn_parts(path: str) -> List[str]:
    """cuDNN 9 opens its parts by name, so LD_LIBRARY_PATH can replace them even if the main file is the right one."""
    parts = [file for file in mapped_files() if os.path.basename(file).startswith("libcudnn_")]
    return [file for file in parts if os.path.dirname(file) != os.path.dirname(path)]


def _in_wheels(pattern: str) -> List[str]:
    return [path for top in sys.path for path in glob.glob(os.path.join(glob.escape(top), "nvidia", "*", pattern))]


def _copies(soname: str) -> List[str]:
    """Every file of this name, in about the order in which a loader comes to them."""
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), os.path.join(sys.prefix, "lib")]
    paths = [os.path.join(folder, soname) for folder in folders] + _in_wheels("lib/" + soname)
    real = [os.path.realpath(path) for path in paths if os.path.exists(path)]
    return sorted(set(real), key=real.index)


def _in_toolkits(relative: str) -> Optional[str]:
    """A file in the first of the folders that XLA takes for a CUDA toolkit."""
    roots = re.findall(r"--xla_gpu_cuda_data_dir=(\S+)", os.environ.get("XLA_FLAGS", ""))
    roots += [os.environ[name] for name in ("CUDA_DIR", "CUDA_ROOT") if name in os.environ]
    paths = [os.path.join(root, relative) for root in roots] + _in_wheels(relative)
    paths += [os.path.join(root, relative) for root in (sys.prefix, "/usr/local/cuda")]
    return next(filter(os.path.exists, paths), None)


def _ptxas() -> Optional[str]:
    return _in_toolkits("bin/ptxas") or shutil.which("ptxas")


def _libdevice() -> Optional[str]:
    return _in_toolkits("nvvm/libdevice/libdevice.10.bc")
