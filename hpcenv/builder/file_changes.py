"""The changes that one command makes to a project's files, so that it can undo them."""

import os
from pathlib import Path

from hpcenv.errors import InputError
from hpcenv.spec.text import detect_encoding
from hpcenv.store import files


class FileChanges:
    def __init__(self) -> None:
        self._before: dict[Path, bytes | None] = {}
        self._written: dict[Path, bytes] = {}

    def __bool__(self) -> bool:
        return bool(self._before)

    def remember(self, path: Path) -> None:
        """Keep a file's present contents, before something changes it."""
        self._before.setdefault(path.resolve(), _contents(path))

    def write(self, path: Path, text: str) -> None:
        """Replace a file's text, in the encoding and with the line ends that it has."""
        self.require_untouched()
        old = path.read_bytes()
        match = detect_encoding(old)
        encoding = match.encoding if match else "utf_8"
        if match and match.bom and encoding == "utf_8":
            encoding = "utf_8_sig"
        if b"\r" in old:
            text = text.replace("\n", "\r\n")
        self.remember(path)
        self._written[path.resolve()] = text.encode(encoding)
        files.write_bytes_atomically(path.resolve(), self._written[path.resolve()])

    def changed(self) -> list[Path]:
        return [path for path, before in self._before.items() if _contents(path) != before]

    def touched(self) -> list[Path]:
        """The files that hpcenv has written, and that someone else has changed since."""
        return [path for path, data in self._written.items() if _contents(path) != data]

    def require_untouched(self) -> None:
        if touched := self.touched():
            raise InputError(
                f"{os.path.relpath(touched[0])} was changed while this command ran, and is left as it now is",
                fix="check it, and run `hpcenv create .` and `hpcenv lock .`",
            )

    def undo(self) -> bool:
        """Put back the files, except those that someone else has changed. Returns whether all were put back."""
        touched = self.touched()
        for path in self.changed():
            before = self._before[path]
            if path in touched:
                continue
            if before is None:
                path.unlink(missing_ok=True)
            else:
                files.write_bytes_atomically(path, before)
        return not touched


def _contents(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None
