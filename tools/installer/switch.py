"""The installer's last step: point DIR/bin/hpcenv at the version that was just unpacked, and retire old ones.

It runs on the installer's own Python, and imports nothing from hpcenv.

    DIR/bin/hpcenv                     a link to lib/hpcenv/current/hpcenv
    DIR/lib/hpcenv/current             a link to one version; to replace this link is to upgrade
    DIR/lib/hpcenv/VERSION-TIME-PID    a version. A deleted one leaves a link, for the queued jobs that name it.
"""

import argparse
import contextlib
import filecmp
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

# A command on another login node cannot be seen from here, so a replaced version is kept for this long.
KEEP_DAYS = 14
VERSION_FOLDER = re.compile(r".+-\d{8}T\d{6}-\d+")
# Linux before 5.1 reads no more of a script's first line.
LONGEST_SHEBANG = 127
PYTHON_LAUNCHER = "import sys\n\nfrom hpcenv.cli.entry import main\n\nsys.exit(main())\n"


def launcher_for(version: Path) -> bytes:
    """The script that starts hpcenv. With -I, Python ignores ~/.local and the PYTHON variables, and passes them on."""
    python = str(version / "bin/python3")
    shebang = os.fsencode(f"#!{python} -I\n")
    if len(shebang) <= LONGEST_SHEBANG and not re.search(r"[^!-~]", python):
        return shebang + PYTHON_LAUNCHER.encode()
    # dash would drop exported functions, such as `module`. With -p, bash does not run BASH_ENV.
    return os.fsencode(f'#!/bin/bash -p\nset +p\nexec {shlex.quote(python)} -I -m hpcenv "$@"\n')


def point(link: Path, target: str | Path) -> None:
    """Make or replace a link in one step."""
    temporary = link.with_name(f".{link.name}.{os.getpid()}")
    temporary.unlink(missing_ok=True)
    try:
        temporary.symlink_to(target)
        temporary.replace(link)
    finally:
        temporary.unlink(missing_ok=True)


def is_same_file(first: Path, second: Path) -> bool:
    try:
        return first.lstat().st_mode == second.lstat().st_mode and filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def has_launcher(version: Path) -> bool:
    """False if the launcher is damaged, or was written before the folder was moved."""
    launcher = version / "hpcenv"
    return os.access(launcher, os.X_OK) and launcher.read_bytes() == launcher_for(version)


def share_files(names: list[Path], old: Path, new: Path) -> None:
    """Replace files with hard links to the old version's, so that keeping that version costs few inodes."""
    temporary = new / "link"
    for name in names:
        try:
            os.link(old / name, temporary)
        except OSError:
            # Some file systems have no hard links between folders. The copy serves as well.
            return
        temporary.replace(new / name)


def check_starts(launcher: Path) -> None:
    result = subprocess.run([launcher, "--version"], capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        sys.exit(f"error: the new hpcenv does not start:\n{result.stderr}fix: report this message; nothing was changed")


def make_current(new: Path) -> bool:
    """Switch to the new version. Returns False, and leaves it unfinished, if the current one has the same files."""
    current = new.with_name("current")
    old = new.with_name(current.readlink().name) if current.is_symlink() else None
    if old:
        names = [path.relative_to(new) for path in new.rglob("*") if path.is_file() and path != new / "unfinished"]
        unchanged = [name for name in names if is_same_file(old / name, new / name)]
        if unchanged == names and has_launcher(old):
            return False
        share_files(unchanged, old, new)
        # Another installer may have marked it just before it became current.
        (old / "replaced").unlink(missing_ok=True)
    launcher = new / "hpcenv"
    launcher.write_bytes(launcher_for(new))
    launcher.chmod(0o755)
    check_starts(launcher)
    (new / "unfinished").unlink()
    point(current, new.name)
    return True


def running_programs() -> set[Path]:
    """The programs of this machine's processes. Of another user's process, only the command line can be read."""
    programs = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            programs.add((process / "exe").readlink())
        with contextlib.suppress(OSError):
            word = os.fsdecode((process / "cmdline").read_bytes().partition(b"\0")[0])
            if word.endswith("/bin/python3"):
                programs.add(Path(os.path.realpath(word)))
    return programs


def days_since_replaced(version: Path) -> float:
    """Counted from the first time that an installer saw another version in its place."""
    mark = version / "replaced"
    if not mark.exists():
        mark.touch()
    return (time.time() - mark.stat().st_mtime) / 86400


def current_name(versions: Path) -> str:
    return (versions / "current").readlink().name


def retire_old_versions(versions: Path, *, at_once: bool) -> None:
    for version in sorted(versions.iterdir()):
        # Read each time, since another installer may be at work.
        current = current_name(versions)
        if version.name == current or not VERSION_FOLDER.fullmatch(version.name):
            continue
        if version.is_symlink():
            # Not a link to `current`, which could change under a job that has started.
            point(version, current)
        elif (version / "unfinished").exists():
            continue
        elif days_since_replaced(version) < KEEP_DAYS and not at_once:
            print(f"kept {version.name} for commands that still run it; --delete-old deletes it now")
        elif any(program.is_relative_to(version.resolve()) for program in running_programs()):
            print(f"kept {version.name}, which is running")
        else:
            version.rename(f"{version}.deleted")
            point(version, current)
    for trash in versions.glob("*.deleted"):
        if VERSION_FOLDER.fullmatch(trash.stem):
            # Again, in case an installer was killed just after the rename.
            point(trash.with_name(trash.stem), current_name(versions))
            shutil.rmtree(trash)
            print(f"deleted {trash.stem}")


def print_path_advice(command: Path) -> None:
    first = shutil.which("hpcenv")
    if first and os.path.samefile(first, command):
        return
    reason = f"{first} comes first on your PATH" if first else "it is not on your PATH"
    print(f'{reason}; add this line to ~/.bashrc:\n  export PATH={shlex.quote(str(command.parent))}:"$PATH"')


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("--delete-old", action="store_true")
    arguments = parser.parse_args()
    command, versions = arguments.folder / "bin/hpcenv", arguments.new.parent
    try:
        is_changed = make_current(arguments.new)
        point(command, versions / "current/hpcenv")
    except OSError as error:
        sys.exit(f"error: cannot finish the install: {error}\nfix: check your quota and that path, and run it again")
    try:
        retire_old_versions(versions, at_once=arguments.delete_old)
    except OSError as error:
        print(f"warning: cannot delete an old version: {error}", file=sys.stderr)
    number = arguments.new.name.rsplit("-", 2)[0]
    print(f"installed hpcenv {number} as {command}" if is_changed else f"hpcenv {number} is already at {command}")
    print_path_advice(command)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
