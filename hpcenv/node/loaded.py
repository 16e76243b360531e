"""Ask the dynamic loader which file a library really came from."""

import ctypes
import os


class _LinkMap(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))


_RTLD_DI_LINKMAP = 2


def path_of(library: ctypes.CDLL) -> str:
    entry = ctypes.POINTER(_LinkMap)()
    ctypes.CDLL("libdl.so.2").dlinfo(ctypes.c_void_p(library._handle), _RTLD_DI_LINKMAP, ctypes.byref(entry))
    return os.path.realpath(os.fsdecode(entry.contents.name))
