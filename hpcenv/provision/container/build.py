"""Build a SIF file from a definition file."""

import os
import re
from pathlib import Path

from hpcenv import process
from hpcenv.errors import HpcenvError, InputError
from hpcenv.provision import space
from hpcenv.provision.container import references
from hpcenv.provision.container.pull import is_image
from hpcenv.provision.container.runtime import download_variables, runtime_variables, with_modules
from hpcenv.provision.context import InstallContext, WorkerError
from hpcenv.redact import without_credentials
from hpcenv.spec.build import ModuleSetup, Runtime
from hpcenv.spec.text import read_text

_STAGE = re.compile(r"(?im)^(Bootstrap: *(docker|oras)[ \t]*\n(?:(?!From:|%).*\n)*From: *)(\S+)")


def is_definition(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > 1 << 20:
        return False
    return path.suffix == ".def" or bool(re.search(r"(?im)^bootstrap:", read_text(path, max_bytes=1 << 20)))


def read_definition(path: Path, context: InstallContext) -> tuple[str, bool]:
    """Read a definition file, with its base images moved to the site's mirrors. Also says if one uses plain HTTP."""
    text = re.sub(r"\r\n?", "\n", read_text(path, max_bytes=1 << 20))
    if not re.search(r"(?im)^bootstrap:", text):
        raise InputError(f"{path}:1: a definition file starts with `Bootstrap:`", fix="add that line, and `From:`")
    if re.search(r"(?im)^registry:", text):
        return text, False
    mirrors = []

    def use_mirror(stage: re.Match[str]) -> str:
        start, scheme, image = stage.groups()
        requested = None if "{{" in image else references.parse(f"{scheme.lower()}://{image}")
        mirrored = requested and requested.mirrored(context.mirrors.registries)
        if mirrored is None or mirrored == requested:
            return stage[0]
        context.progress.note(f"using the site's mirror: {mirrored}")
        mirrors.append(mirrored)
        return start + str(mirrored).partition("://")[2]

    return _STAGE.sub(use_mirror, text), any(mirror.plain_http for mirror in mirrors)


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
    """Build the definition `text` into `target`. Its relative paths start at `folder`."""
    with context.scratch(context.cache / "pulls") as cache, context.scratch() as scratch:
        (scratch / "container.def").write_text(text)
        variables = download_variables(runtime, cache, scratch, context, plain_http=plain_http)
        variables |= runtime_variables(BIND=None, BINDPATH=None)
        # Apptainer finds its own way to build without root. Singularity has to be told.
        options = ["--fakeroot"] if os.geteuid() and "apptainer" not in runtime.version else []
        program = ["env", f"--chdir={folder}", *with_modules(modules, *_user_namespace(), str(runtime.program))]
        request = {"file": scratch / "container.def", "target": target, "runtime": program}
        with context.progress.task("building the image") as task:

            def watch(state: dict[str, str]) -> None:
                task.update(detail=state.get("detail", "")[:50])

            for extra in ([], ["--ignore-fakeroot-command"]):
                request["options"] = options + extra
                try:
                    context.ask_worker("hpcenv.provision.container.worker", request, variables, watch)
                    break
                except WorkerError as error:
                    if extra or not re.search(r"libs/fake(root|d)|libfakeroot", error.message):
                        raise _build_error(error.message) from None
                    context.progress.note("trying again without this machine's fakeroot, which the image cannot run")
    if not target.is_file() or not is_image(target):
        raise HpcenvError(f"{runtime.program.name} reported success, but wrote no image", fix="try again")


def _user_namespace() -> list[str]:
    """The command that gives root all capabilities, in a user namespace. In a container, root lacks some."""
    capabilities = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    lacks_some = capabilities and "0" in f"{int(capabilities[1], 16):b}"
    return ["unshare", "--map-root-user"] if os.geteuid() == 0 and lacks_some else []


def _build_error(output: str) -> HpcenvError:
    if re.search(r"subuid|fakeroot|user namespace|must be (the )?root", output.rpartition("FATAL")[2], re.IGNORECASE):
        fix = "users cannot build images on this machine: add --as-job, or build on another one and use `hpcenv export`"
    else:
        fix = "correct the step of the definition file that failed"
    reason = without_credentials(process.tail(output))
    return space.shortage_in(output) or HpcenvError(f"cannot build the image:\n{reason}", fix=fix)
