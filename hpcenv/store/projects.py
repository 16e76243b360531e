"""The link from each environment to its project."""

import contextlib
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from hpcenv.errors import HpcenvError, InputError
from hpcenv.files import digest
from hpcenv.progress import Progress
from hpcenv.spec.project_link import ProjectLink
from hpcenv.store import files, owner, project_files
from hpcenv.store.layout import Layout
from hpcenv.store.turns import taking_turns


class Projects:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def link_of(self, name: str) -> ProjectLink | None:
        if self._layout.name_file(name).exists() and self._layout.project_file(name).exists():
            with contextlib.suppress(HpcenvError):
                return files.load(self._layout.project_file(name), ProjectLink, fix="")
        return None

    def save(self, name: str, link: ProjectLink) -> None:
        if link != self.link_of(name):
            files.save(self._layout.project_file(name), link)
            files.write_bytes_atomically(self._layout.project_sums(name), _sums_for_bash(link))

    def forget(self, name: str) -> None:
        self._layout.project_file(name).unlink(missing_ok=True)
        self._layout.project_sums(name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def changing(self, name: str, progress: Progress) -> Iterator[None]:
        """Run the block once no other command, on any host, is changing this project. That may take hours."""
        marker = self._layout.project_in_use(name)
        if holder := _try_to_take(marker):
            host, pid, *_ = holder.split()
            progress.note(f"waiting for process {pid} on {host}, which is changing {name}")
            if host != socket.gethostname():
                progress.note(f"if that process has been killed, delete {marker}")
            while _try_to_take(marker):
                time.sleep(0.5)
        with owner.heartbeat(marker):
            yield

    def changed_files(self, name: str) -> list[str]:
        """A project whose folder has gone has no changes: its environment is all that is left of it."""
        link = self.link_of(name)
        return project_files.changed_files(link.files) if link and link.folder.is_dir() else []

    def name_in(self, folder: Path) -> str | None:
        return project_files.names_by_folder(self._layout).get(str(folder))

    def find(self) -> tuple[Path | None, str | None]:
        """The project that the working folder is in, and its environment."""
        folder, name = project_files.find_project(self._layout, os.getcwd())
        return Path(folder) if folder else None, name

    def current_name(self) -> str:
        folder, name = self.find()
        if name:
            return name
        if folder:
            raise InputError(f"the project in {folder} has no environment yet", fix="run `hpcenv create .`")
        fix = "go to the project's folder, or give a name from `hpcenv list`"
        raise InputError(f"`.` means a project's environment, and {os.getcwd()} is in no project", fix=fix)


def _try_to_take(marker: Path) -> str | None:
    """Write this process in the marker, or return the living process that is in it."""
    with taking_turns(marker):
        with contextlib.suppress(FileNotFoundError):
            holder = marker.read_text()
            is_alive = owner.local_pid(holder) or (owner.may_be_alive(holder) and owner.is_beating(marker))
            if holder and is_alive:
                return holder
        files.write_atomically(marker, owner.this_process(), durable=False)
    return None


def _sums_for_bash(link: ProjectLink) -> bytes:
    """The link's files for `sha256sum --check`. One that has changed already gets a sum that cannot match."""
    changed = project_files.changed_files(link.files)
    lines = []
    for path in link.files:
        if os.path.isfile(path) and os.path.getsize(path) <= project_files.MAX_READ_BYTES and "\n" not in path:
            lines.append(f"{'0' * 64 if path in changed else digest(Path(path))}  {path}\n")
    return os.fsencode("".join(lines))
