"""Install exact PyPI files with uv."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from hpcenv.errors import HpcenvError, InputError
from hpcenv.provision import downloads
from hpcenv.provision.prefix import contents, package_cache
from hpcenv.provision.pypi.uv import PYLOCK_HEADER, Uv
from hpcenv.provision.pypi.wheels import with_wheel
from hpcenv.spec.packages import Artifact


def install_pypi(packages: Sequence[Artifact], uv: Uv) -> list[Artifact]:
    """Install packages. Returns them with the wheels that were built, and the versions of the editable ones."""
    package_cache.require_room(packages, uv.prefix, uv.context)
    packages = [_prepare(package, uv) for package in packages]
    if wheels := [package for package in packages if not package.editable]:
        _install_wheels(wheels, uv)
    editable = [downloads.local_path(package.url or "") for package in packages if package.editable]
    if not editable:
        return packages
    if not uv.python_runs:
        message = f"{editable[0]} cannot be editable, since this environment's Python does not run here"
        raise InputError(message, fix="leave out -e, to install a fixed copy")
    with uv.context.scratch() as scratch, uv.context.progress.task("installing the editable packages"):
        options = ["--no-deps", "--no-sources", *(f"--editable={folder}" for folder in editable)]
        uv.run("pip", "install", *options, f"--python={uv.interpreter}", scratch=scratch)
    installed = contents.python_distributions(uv.prefix)
    for index, package in enumerate(packages):
        if package.editable and package.name in installed:
            packages[index] = package.replace(version=installed[package.name].version)
    return packages


def _prepare(package: Artifact, uv: Uv) -> Artifact:
    """Give a package a hash and a wheel, unless it is editable."""
    path = downloads.local_path(package.url) if package.url and package.url.startswith("file:") else None
    if path and not path.exists() and not uv.context.find_cached(package.installed_file):
        fix = "copy the environment here with `hpcenv export`, or create it from its recipe with --solve"
        raise HpcenvError(f"{package.name} came from {path}, which is not there", fix=fix)
    if package.editable:
        return package
    if not (package.sha256 or package.commit):
        package = package.replace(sha256=downloads.fetch(package, uv.context).parent.name)
    return package if package.file.endswith(".whl") else with_wheel(package, uv)


def _lock_entry(package: Artifact, uv: Uv) -> tuple[str, str]:
    """A package's entry in pylock.toml, and its index.

    The index is made up. uv never contacts it, but uses it as the cache key, which then depends only on the hash.
    """
    file = package.installed_file
    assert file is not None
    index = f"https://hpcenv.invalid/{file.sha256}"
    path = uv.context.find_cached(file)
    name, url = (json.dumps(text, ensure_ascii=False) for text in (file.file, path.as_uri() if path else package.url))
    wheel = f'{{name = {name}, url = {url}, hashes = {{sha256 = "{file.sha256}"}}}}'
    return f'[[packages]]\nname = "{package.name}"\nindex = "{index}"\nwheels = [{wheel}]\n', index


def _install_wheels(packages: Sequence[Artifact], uv: Uv) -> None:
    context = uv.context
    with context.scratch() as scratch, context.progress.task(f"installing {len(packages)} PyPI packages") as task:

        def watch(output: str) -> None:
            # uv announces only its larger downloads.
            started = re.findall(r"^ *Downloading ([\w.-]+)", output, re.MULTILINE)
            finished = re.findall(r"^ *Downloaded ([\w.-]+)", output, re.MULTILINE)
            if started:
                waiting = ", ".join(name for name in started if name not in finished)
                task.update(done=len(finished), total=len(started) + 1, detail=waiting[:50])

        entries, indexes = zip(*(_lock_entry(package, uv) for package in packages), strict=True)
        (scratch / "pylock.toml").write_text(PYLOCK_HEADER + "".join(entries))
        arguments = ["pip", "install", "--link-mode=hardlink", "--requirements=pylock.toml", *uv.machine_options()]
        arguments += [] if uv.python_runs else [f"--target={uv.site}"]
        arguments += [f"--index={index}" for index in indexes]
        result = uv.run(*arguments, scratch=scratch, watch=watch, exact=True, check=False)
    if result.returncode != 0:
        if "Failed to install" in result.stderr and "archive-v" in result.stderr and "os error 2" in result.stderr:
            package_cache.evict_wheels({(package.name, package.version) for package in packages}, context)
            raise package_cache.CorruptCacheError(["some PyPI packages"])
        raise uv.explain(result.stderr)
    if not uv.python_runs:
        _move_scripts(uv.site / "bin", uv.prefix)


def _move_scripts(folder: Path, prefix: Path) -> None:
    """Move scripts to bin/. With --target, uv leaves them beside the packages, and points them at its own Python."""
    for script in list(folder.glob("*")):
        shebang = rb"\A#!(/bin/sh\n'''exec'.*\n' '''|.*python.*)\n"
        target = prefix / "bin" / script.name
        # A file that is there already belongs to conda, and is a link into the cache.
        if not target.exists():
            target.parent.mkdir(exist_ok=True)
            target.write_bytes(re.sub(shebang, b"#!/usr/bin/env python3\n", script.read_bytes()))
            target.chmod(0o755)
        script.unlink()
