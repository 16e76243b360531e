"""Make this Python read a project's code from a job's snapshot. It is imported as Python starts.

The job runs in the project's own folder, and each module keeps its own path. So data and outputs are where they
always are, and only the contents of the frozen files differ.

$HPCENV_SNAPSHOT is a folder with `code.tar`, and `index.json`, which gives each file's place in that.
Its `written` lists the files that the job's Pythons have written, and `follows` names those of earlier jobs.
"""

import builtins
import importlib.machinery as machinery
import io
import json
import os
import sys
import time
from typing import Any, Dict, List, Optional, Set, Tuple

_FOLDER = os.environ["HPCENV_SNAPSHOT"]
_open = io.open
with _open(os.path.join(_FOLDER, "index.json")) as _stream:
    _PLACES: Dict[str, List[int]] = json.load(_stream)
_NAMES = {os.path.basename(path) for path in _PLACES}
_FOLDERS: Set[str] = set()
for _path in _PLACES:
    while _path != "/":
        _path = os.path.dirname(_path)
        _FOLDERS.add(_path)
_mentioned: Set[str] = set()
_written: Set[str] = set()
# A later job's snapshot may hold a file of these kinds that this one does not.
_SETTINGS = (".yaml", ".yml", ".toml", ".gin", ".cfg", ".ini", ".json")
_MAX_WRITTEN = 1000
_PYTHON_STARTED = float(os.environ.setdefault("HPCENV_PYTHON_STARTED", str(time.time())))


def _key(path: Any) -> Optional[str]:
    """A file's entry in the index. A link to a file is frozen under its own name."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    folder, name = os.path.split(os.fsdecode(path))
    if name not in _NAMES:
        return None
    key = os.path.join(os.path.realpath(folder), name)
    return key if key in _PLACES else None


def _frozen(key: str) -> bytes:
    offset, size = _PLACES[key]
    with _open(os.path.join(_FOLDER, "code.tar"), "rb") as stream:
        stream.seek(offset)
        return stream.read(size)


def _frozen_if_changed(path: Any) -> Optional[bytes]:
    """What to read in place of a file, or None if the file itself will do."""
    key = _key(path)
    if key is None:
        return None
    data = _frozen(key)
    try:
        with _open(key, "rb") as stream:
            if stream.read(len(data) + 1) == data:
                return None
    except OSError:
        pass
    if key.endswith(".py"):
        return data
    if _written_by_python(key):
        _mention(key, "was written by this job or one before it, so it is read as it is now")
        return None
    if _written_by_shell(key):
        _mention(key, "changed after the job started and before Python did, so it is read as it is now")
        return None
    _mention(key, "has changed since the snapshot, and is read as it was")
    return data


def _mention(path: str, text: str) -> None:
    line = "hpcenv: {} {}\n".format(path, text)
    if line not in _mentioned and sys.stderr:
        _mentioned.add(line)
        sys.stderr.write(line)


def _entries(path: str) -> List[str]:
    """A job's folder may have been deleted."""
    try:
        with _open(path, "rb") as stream:
            return os.fsdecode(stream.read()).split("\0")[:-1]
    except OSError:
        return []


def _written_by_python(path: str) -> bool:
    lists = [os.path.join(_FOLDER, "written"), *_entries(os.path.join(_FOLDER, "follows"))]
    return path in _written or any(path in _entries(one) for one in lists)


def _written_by_shell(path: str) -> bool:
    """A shell's writes cannot be seen, so this goes by the time. The start file is named only if a shell runs."""
    try:
        return os.stat(os.environ["HPCENV_START_FILE"]).st_mtime <= os.stat(path).st_mtime <= _PYTHON_STARTED + 1
    except (KeyError, OSError):
        return False


def _note_write(path: Any) -> None:
    if not isinstance(path, (str, bytes, os.PathLike)):
        return
    folder, name = os.path.split(os.fsdecode(path))
    if not (_key(path) or (name.endswith(_SETTINGS) and len(_written) < _MAX_WRITTEN)):
        return
    key = os.path.join(os.path.realpath(folder), name)
    if key in _written:
        return
    _written.add(key)
    try:
        with _open(os.path.join(_FOLDER, "written"), "ab") as stream:
            stream.write(os.fsencode(key) + b"\0")
    except OSError:
        # A full disk must not fail the program's own write.
        pass


def _open_frozen(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
    if not set(mode) <= set("rbt"):
        _note_write(file)
        return _open(file, mode, *arguments, **options)
    is_plain_read = not options.get("opener") and len(arguments) < 6
    data = _frozen_if_changed(file) if is_plain_read else None
    if data is None:
        return _open(file, mode, *arguments, **options)
    import tempfile

    with tempfile.TemporaryFile() as copy:
        copy.write(data)
        copy.seek(0)
        options["opener"] = lambda *_: os.dup(copy.fileno())
        return _open(file, mode, *arguments, **options)


class _Open:
    """Like the built-in function, this does not become a method in a class that keeps it, as pathlib does."""

    __name__ = __qualname__ = "open"
    __call__ = staticmethod(_open_frozen)


class _Rename:
    """os.rename or os.replace, with which a program saves a file in one step."""

    def __init__(self, function: Any) -> None:
        self.__wrapped__ = function
        self.__name__ = self.__qualname__ = function.__name__
        if function in os.supports_dir_fd:
            os.supports_dir_fd.add(self)

    def __call__(self, src: Any, dst: Any, **options: Any) -> None:
        self.__wrapped__(src, dst, **options)
        _note_write(dst)


_usual_get_code = machinery.SourceFileLoader.get_code


def _get_code(self: Any, fullname: str) -> Any:
    """Bytecode is neither read nor written, since it belongs to the file as it is now."""
    key = _key(self.path)
    return self.source_to_code(_frozen(key), self.path) if key else _usual_get_code(self, fullname)


class _Finder(machinery.FileFinder):
    """Also finds the modules that have been moved or deleted since, as by a switch to another branch."""

    def find_spec(self, fullname: str, target: Any = None) -> Any:
        import importlib.util

        stem = os.path.join(os.path.abspath(self.path), fullname.rpartition(".")[2])
        spec = super().find_spec(fullname, target)
        if spec and isinstance(spec.loader, machinery.ExtensionFileLoader):
            return spec
        for path in (os.path.join(stem, "__init__.py"), stem + ".py"):
            if _key(path):
                return importlib.util.spec_from_file_location(fullname, path)
        if spec is None and os.path.realpath(stem) in _FOLDERS:
            spec = machinery.ModuleSpec(fullname, None)
            spec.submodule_search_locations = [stem]
        return spec


def _finder_for(path: str) -> _Finder:
    if os.path.realpath(path) not in _FOLDERS:
        raise ImportError(path)
    return _Finder(
        path or os.getcwd(),
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def _options_and_script() -> Tuple[List[str], List[str]]:
    """Split Python's command line before the script. The second part is empty for -c and -m."""
    with _open("/proc/self/cmdline", "rb") as stream:
        words = [os.fsdecode(word) for word in stream.read().split(b"\0")[:-1]]
    index = 1
    while index < len(words) and words[index].startswith("-"):
        letters = words[index][1:].lstrip("bBdEiIOPqRsSuvx")
        if words[index] == "-" or letters[:1] in ("c", "m"):
            return words, []
        index += 2 if letters in ("W", "X", "-check-hash-based-pycs") else 1
    return words[1:index], words[index:]


def run_script() -> None:
    """Run the frozen copy of the script in sys.argv[1], as Python would run the file."""
    import types

    del sys.argv[0]
    path = os.path.abspath(sys.argv[0])
    if sys.path[0] == "":
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    main = types.ModuleType("__main__")
    main.__file__, main.__loader__ = path, machinery.SourceFileLoader("__main__", path)
    sys.modules["__main__"] = main
    exec(compile(_frozen(_key(path) or ""), path, "exec"), vars(main))


def _start() -> None:
    builtins.open = io.open = _Open()
    os.rename, os.replace = _Rename(os.rename), _Rename(os.replace)
    if hasattr(io, "open_code"):
        # runpy reads the main script with this, in each process that multiprocessing spawns.
        io.open_code = lambda path: _open_frozen(path, "rb")
    if "tokenize" in sys.modules:
        # Tracebacks, and the compilers of torch and Triton, read source through it.
        sys.modules["tokenize"]._builtin_open = builtins.open  # type: ignore[attr-defined]
    machinery.SourceFileLoader.get_code = _get_code  # type: ignore[method-assign]
    sys.path_hooks.insert(0, _finder_for)
    sys.path_importer_cache.clear()
    # Python opens the main script by itself, so it must be started again without it.
    options, script = _options_and_script()
    if script and _frozen_if_changed(script[0]) is not None:
        os.execv(sys.executable, [sys.executable, *options, "-c", "__import__('frozen_code').run_script()", *script])


_start()
