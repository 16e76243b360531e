"""Build a SIF file from a definition file."""

import os
import re
from pathlib import Path
from typing import Any

from hpcenv import process
from hpcenv.errors import HpcenvError, InputError
from hpcenv.provision import space
from hpcenv.provision.container import references
from hpcenv.provision.container.pull import is_image
from hpcenv.provision.container.runtime import runtime_variables, with_modules
from hpcenv.provision.context import InstallContext, WorkerError
from hpcenv.redact import without_credentials
from hpcenv.spec.build import ModuleSetup, Runtime
from hpcenv.spec.text import read_text

_WORKER = "hpcenv.provision.container.worker"
_STAGE = re.compile(
    r"^(Bootstrap: *(docker|oras)[ \t]*\n(?:(?!From:|%).*\n)*From: *)(\S+)", re.IGNORECASE | re.MULTILINE
)


def is_definition(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > 1 << 20:
        return False
    return path.suffix == ".def" or bool(re.search(r"(?im)^bootstrap:", read_text(path, max_bytes=1 << 20)))


def read_definition(path: Path, context: InstallContext) -> tuple[str, bool]:
    """A user's definition, sent through the site's mirrors; and whether one of those speaks plain HTTP."""
    text, plain = re.sub(r"\r\n?", "\n", read_text(path, max_bytes=1 << 20)), []
    if not re.search(r"(?im)^bootstrap:", text):
        raise InputError(f"{path}:1: a definition file starts with `Bootstrap:`", fix="add that line, and `From:`")

    def mirrored(stage: re.Match[str]) -> str:
        asked = None if "{{" in stage[3] else references.parse(f"{stage[2].lower()}://{stage[3]}")
        if (
            asked is None
            or re.search(r"(?im)^registry:", text)
            or (found := asked.through(context.mirrors.registries)) == asked
        ):
            return stage[0]
        context.progress.note(f"using the site's mirror: {found}")
        plain.append(found.plain_http)
        return stage[1] + str(found).partition("://")[2]

    return _STAGE.sub(mirrored, text), any(plain)


def build_sif(
    text: str,
    folder: Path,
    target: Path,
    runtime: Runtime,
    modules: ModuleSetup | None,
    context: InstallContext,
    *,
    plain_http: bool,
) -> None:
    """`folder` is where the definition's own relative paths start."""
    with context.scratch(context.cache / "pulls") as cache, context.scratch() as scratch:
        (scratch / "container.def").write_text(text)
        variables = runtime_variables(
            CACHEDIR=str(cache), TMPDIR=str(scratch), DISABLE_CACHE=None, BIND=None, BINDPATH=None
        )
        variables |= runtime_variables(NOHTTPS="true") if plain_http else {}
        variables |= {"PATH": f"{os.environ.get('PATH', os.defpath)}:{runtime.program.parent}"}
        # Apptainer finds its own way to build without root. Singularity has to be told.
        options = ["--fakeroot"] if os.geteuid() and "apptainer" not in runtime.version else []
        program = ["env", f"--chdir={folder}", *with_modules(modules, *_own_namespace(), str(runtime.program))]
        request = {"definition": scratch / "container.def", "target": target, "runtime": program}
        with context.progress.task("building the image") as task:

            def watch(state: dict[str, Any]) -> None:
                task.update(detail=state.get("line", "").removeprefix("INFO:").strip()[:50])

            for extra in ([], ["--ignore-fakeroot-command"]):
                try:
                    context.ask_worker(
                        _WORKER, request | {"options": options + extra}, variables=variables, watch=watch
                    )
                    break
                except WorkerError as error:
                    if extra or not re.search(r"libs/fake(root|d)|libfakeroot", error.message):
                        raise _explain(error.message) from None
                    context.progress.note("trying again without this machine's fakeroot, which the image cannot run")
    if not target.is_file() or not is_image(target):
        raise HpcenvError(f"{runtime.program.name} ended well and left no image", fix="try again")


def _own_namespace() -> list[str]:
    """Root that lacks some capability, as in another container, has them all in a user namespace."""
    held = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    lacking = held and "0" in f"{int(held[1], 16):b}"
    return ["unshare", "--map-root-user"] if os.geteuid() == 0 and lacking else []


def _explain(output: str) -> HpcenvError:
    if re.search(r"subuid|fakeroot|user namespace|must be (the )?root", output.rpartition("FATAL")[2], re.IGNORECASE):
        fix = "this machine lets no user build images: try --as-job, or build elsewhere and use `hpcenv export`"
    else:
        fix = "correct the step of the definition file that failed"
    said = without_credentials(process.tail(output))
    return space.shortage_in(output) or HpcenvError(f"cannot build the image:\n{said}", fix=fix)
