"""Solve and install PyPI packages with uv, on top of conda's and never in place of them."""

import re
import sys
import tomllib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import uv
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hpcenv import process
from hpcenv.errors import HpcenvError, InputError
from hpcenv.provision import conda, distributions, space
from hpcenv.provision.workshop import Workshop, without_credentials
from hpcenv.spec.packages import Aim, Artifact
from hpcenv.spec.versions import numbers

# Meant for the user's own Python, these would send packages elsewhere or break source builds.
_FOREIGN = ("PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "UV_SYSTEM_PYTHON", "UV_PYTHON", "UV_COMPILE_BYTECODE")
# The versions of glibc that uv has a platform for.
_MANYLINUX = (17, 28, *range(31, 41))


def solve(requirements: Sequence[str], prefix: Path, aim: Aim, workshop: Workshop) -> list[Artifact]:
    """What must be added to the conda packages in `prefix` to satisfy the requirements."""
    for requirement in map(Requirement, requirements):
        if requirement.url:
            raise InputError(
                f"{requirement.name} is given by URL, which hpcenv cannot lock", fix="give it by name and version"
            )
    present = distributions.installed(prefix)
    with workshop.scratch() as scratch, workshop.progress.task("solving PyPI packages"):
        # As plain version constraints, conda's packages would need a twin on PyPI, and uv would backtrack.
        stubs = {name: distributions.write_stub(name, one, scratch) for name, one in present.items()}
        constraints = scratch / "conda.txt"
        constraints.write_text("".join(f"{name} @ {stub.as_uri()}\n" for name, stub in stubs.items() if stub))
        entries = _compile(
            requirements, ["--constraints", constraints.name, *_for_machine(prefix, aim)], workshop, scratch
        )
    return [max(_files(entry), key=_preference) for entry in entries if entry["name"] not in present]


def locate(pins: Sequence[Artifact], prefix: Path, aim: Aim, workshop: Workshop) -> list[Artifact]:
    """Pinned packages, with the URLs that they have at this site."""
    with workshop.scratch() as scratch, workshop.progress.task("looking up the pinned PyPI packages"):
        entries = _compile(
            [f"{pin.name}=={pin.version}" for pin in pins], ["--no-deps", *_for_machine(prefix, aim)], workshop, scratch
        )
    urls = {file.file: file.url for entry in entries for file in _files(entry)}
    if missing := [pin.file for pin in pins if pin.file not in urls]:
        raise HpcenvError(
            f"the package index does not offer {', '.join(missing)} for this machine",
            fix="add --solve to choose among the files that it has",
        )
    return [pin.model_copy(update={"url": urls[pin.file]}) for pin in pins]


def install(packages: Sequence[Artifact], prefix: Path, aim: Aim, workshop: Workshop) -> None:
    lines = [f"{p.name}=={p.version}" + (f" --hash=sha256:{p.sha256}" if p.sha256 else "") for p in packages]
    with workshop.scratch() as scratch, workshop.progress.task(f"installing {len(packages)} PyPI packages") as task:

        def watch(output: str) -> None:
            # uv announces only its larger downloads and its builds.
            begun = re.findall(r"^ *(?:Downloading|Building) ([\w.-]+)", output, re.MULTILINE)
            ended = re.findall(r"^ *(?:Downloaded|Built) ([\w.-]+)", output, re.MULTILINE)
            if begun:
                waiting = ", ".join(name for name in begun if name not in ended)
                task.update(done=len(ended), total=len(begun) + 1, detail=waiting[:50])

        arguments = ["install", "--no-deps", "--link-mode=hardlink", "--requirements=-", *_for_machine(prefix, aim)]
        if aim.platform == conda.this_platform():
            _uv(arguments, lines, workshop, scratch, watch)
        else:
            (site,) = distributions.site_packages(prefix)
            _uv([*arguments, f"--target={site}"], lines, workshop, scratch, watch)
            _move_scripts(site / "bin", prefix)
    distributions.refuse_overwrites(prefix, {package.name for package in packages})


def _for_machine(prefix: Path, aim: Aim) -> list[str]:
    """uv's options for the environment's Python, which for another architecture cannot be run here."""
    options = [f"--python={prefix / 'bin/python'}"]
    if aim.platform != conda.this_platform():
        version = distributions.site_packages(prefix)[0].parent.name.removeprefix("python")
        options = [f"--python={sys.executable}", f"--python-version={version}", "--only-binary=:all:"]
    if aim.glibc:
        minor = max((known for known in _MANYLINUX if known <= numbers(aim.glibc)[1]), default=_MANYLINUX[0])
        options.append(f"--python-platform={conda.architecture_of(aim.platform)}-manylinux_2_{minor}")
    return options


def _move_scripts(folder: Path, prefix: Path) -> None:
    """With --target, uv leaves scripts beside the packages, and points them at its own Python."""
    for script in list(folder.glob("*")):
        body = re.sub(
            rb"\A#!(/bin/sh\n'''exec'.*\n' '''|.*python.*)\n", b"#!/usr/bin/env python\n", script.read_bytes()
        )
        # Never written through: a file that is there already belongs to conda, and to the cache.
        if not (target := prefix / "bin" / script.name).exists():
            target.write_bytes(body)
            target.chmod(0o755)
        script.unlink()


def _compile(lines: Sequence[str], options: Sequence[str], workshop: Workshop, scratch: Path) -> list[dict[str, Any]]:
    lock = _uv(["compile", "-", "--format=pylock.toml", "--no-header", *options], lines, workshop, scratch)
    return list(tomllib.loads(lock).get("packages", []))


def _files(entry: dict[str, Any]) -> Iterator[Artifact]:
    for file in [*entry.get("wheels", []), *filter(None, [entry.get("sdist")])]:
        url = file.get("url") or Path(file["path"]).absolute().as_uri()
        yield Artifact(
            name=canonicalize_name(entry["name"]),
            version=entry["version"],
            manager="pip",
            file=unquote(urlsplit(url).path.rpartition("/")[2]),
            sha256=file.get("hashes", {}).get("sha256"),
            url=url,
        )


def _preference(file: Artifact) -> tuple[bool, bool]:
    """uv lists only the files that fit. Compiled wheels come first, and source last."""
    return file.file.endswith(".whl"), not file.file.endswith("-any.whl")


def _uv(
    arguments: Sequence[str],
    lines: Sequence[str],
    workshop: Workshop,
    scratch: Path,
    watch: Callable[[str], None] | None = None,
) -> str:
    variables: dict[str, str | None] = dict.fromkeys(_FOREIGN)
    variables |= {"UV_CACHE_DIR": str(workshop.cache / "uv"), "TMPDIR": str(scratch), "NO_COLOR": "1"}
    if workshop.mirrors.pypi:
        # Not a flag: a mirror's URL may hold a password, and other users can read command lines.
        variables["UV_DEFAULT_INDEX"] = workshop.mirrors.pypi
    command = [uv.find_uv_bin(), "pip", *arguments]
    # A site's proxy has its own certificate authority, which only the system's store knows.
    command += ["--system-certs", "--no-python-downloads"]
    # In a folder of its own, uv finds no settings of whatever project the user is in.
    done = workshop.run(command, variables=variables, cwd=scratch, stdin="\n".join(lines), watch=watch)
    if done.returncode != 0:
        raise _explain(without_credentials(done.stderr))
    return done.stdout


def _explain(output: str) -> HpcenvError:
    said = process.tail(output[max(output.find("error:"), 0) :].removeprefix("error: "), lines=20)
    if "No solution found" in output:
        return InputError(
            f"the PyPI packages cannot be installed:\n{said}",
            fix="check their spelling and versions. PyPI never replaces a conda package: "
            "if one of those is in the way, give the version that is needed among the conda packages",
        )
    if "Failed to build" in output:
        fix = "take that package from conda, or choose a version that has a wheel"
    elif "Hash mismatch" in output:
        fix = "the file is not the one that was pinned: try again, and tell the mirror's owner if it recurs"
    else:
        fix = "check the network; behind a firewall, set mirrors.pypi in the site profile"
    return space.shortage_in(output) or HpcenvError(f"cannot install the PyPI packages:\n{said}", fix=fix)
