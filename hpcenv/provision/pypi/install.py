"""Install exact PyPI files with uv."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from hpcenv.errors import HpcenvError, InputError
from hpcenv.provision import downloads
from hpcenv.provision.prefix import distributions, package_cache
from hpcenv.provision.pypi.uv import Uv
from hpcenv.provision.pypi.wheels import with_wheel
from hpcenv.spec.packages import Artifact


def install_pypi(packages: Sequence[Artifact], uv: Uv) -> list[Artifact]:
    """Returns the packages with the wheels that were built for them, and the versions that editable ones have."""
    context = uv.context
    package_cache.require_room(packages, uv.prefix, context)
    packages = [_ready(package, uv) for package in packages]
    if wheels := [package for package in packages if not package.editable]:
        _install_wheels(wheels, uv)
    if editable := [downloads.local_path(package.url or "") for package in packages if package.editable]:
        if not uv.python_runs:
            raise InputError(
                f"{editable[0]} cannot be editable, since this environment's Python does not run here",
                fix="leave out -e, to install a fixed copy",
            )
        with context.scratch() as scratch, context.progress.task("installing what is editable"):
            options = ["--no-deps", "--no-sources", *(f"--editable={folder}" for folder in editable)]
            uv.run("pip", "install", *options, f"--python={uv.interpreter}", scratch=scratch)
        found = distributions.installed(uv.prefix)
        versions = {one.name: found[one.name].version for one in packages if one.editable and one.name in found}
        packages = [one.model_copy(update={"version": versions.get(one.name, one.version)}) for one in packages]
    return packages


def _ready(package: Artifact, uv: Uv) -> Artifact:
    path = downloads.local_path(package.url) if package.url and package.url.startswith("file:") else None
    if path and not path.exists() and not uv.context.find_cached(package.installed_file):
        raise HpcenvError(
            f"{package.name} came from {path}, which is not there",
            fix="bring the environment over with `hpcenv export`, or create it from its recipe with --solve",
        )
    if package.editable:
        return package
    if not (package.sha256 or package.commit):
        package = package.model_copy(update={"sha256": downloads.fetch(package, uv.context).parent.name})
    return package if package.file.endswith(".whl") else with_wheel(package, uv)


def _index_of(package: Artifact) -> str:
    """A made-up index. uv never asks it, but files its cache by it: so by hash, wherever the file came from."""
    assert package.installed_file is not None
    return f"https://hpcenv.invalid/{package.installed_file.sha256}"


def _entry(package: Artifact, uv: Uv) -> str:
    file = package.installed_file
    assert file is not None
    path = uv.context.find_cached(file)
    fields = {"name": file.file, "url": path.as_uri() if path else package.url}
    wheel = ", ".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in fields.items())
    return (
        f'[[packages]]\nname = "{package.name}"\nindex = "{_index_of(package)}"\n'
        f'wheels = [{{{wheel}, hashes = {{sha256 = "{file.sha256}"}}}}]\n'
    )


def _install_wheels(packages: Sequence[Artifact], uv: Uv) -> None:
    context = uv.context
    with context.scratch() as scratch, context.progress.task(f"installing {len(packages)} PyPI packages") as task:

        def watch(output: str) -> None:
            # uv announces only its larger downloads.
            begun = re.findall(r"^ *Downloading ([\w.-]+)", output, re.MULTILINE)
            ended = re.findall(r"^ *Downloaded ([\w.-]+)", output, re.MULTILINE)
            if begun:
                waiting = ", ".join(name for name in begun if name not in ended)
                task.update(done=len(ended), total=len(begun) + 1, detail=waiting[:50])

        entries = "".join(_entry(package, uv) for package in packages)
        (scratch / "pylock.toml").write_text(f'lock-version = "1.0"\ncreated-by = "hpcenv"\n{entries}')
        arguments = ["pip", "install", "--link-mode=hardlink", "--requirements=pylock.toml", *uv.machine_options()]
        arguments += [] if uv.python_runs else [f"--target={uv.site}"]
        arguments += [f"--index={_index_of(package)}" for package in packages]
        done = uv.attempt(*arguments, scratch=scratch, watch=watch, exact=True)
    if done.returncode != 0:
        if "Failed to install" in done.stderr and "archive-v" in done.stderr and "os error 2" in done.stderr:
            package_cache.evict_wheels({(one.name, one.version) for one in packages}, context)
            raise package_cache.CorruptCacheError(["some PyPI packages"])
        raise uv.explain(done.stderr)
    if not uv.python_runs:
        _move_scripts(uv.site / "bin", uv.prefix)


def _move_scripts(folder: Path, prefix: Path) -> None:
    """With --target, uv leaves scripts beside the packages, and points them at its own Python."""
    for script in list(folder.glob("*")):
        body = re.sub(
            rb"\A#!(/bin/sh\n'''exec'.*\n' '''|.*python.*)\n", b"#!/usr/bin/env python3\n", script.read_bytes()
        )
        # Never written through: a file that is there already belongs to conda, and to the cache.
        if not (target := prefix / "bin" / script.name).exists():
            target.parent.mkdir(exist_ok=True)
            target.write_bytes(body)
            target.chmod(0o755)
        script.unlink()
