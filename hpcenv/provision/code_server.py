"""Get code-server, which is VS Code for a browser: conda-forge's as one archive, or else the site's own."""

import contextlib
import os
import shutil
import tarfile
from pathlib import Path

from hpcenv.errors import HpcenvError, InputError
from hpcenv.provision import space
from hpcenv.provision.conda.install import install_conda
from hpcenv.provision.conda.solve import CondaSolver
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import squashfs
from hpcenv.spec.build import Pack
from hpcenv.spec.editor import CodeServer
from hpcenv.spec.packages import Request, SolveTarget

_ENTRY = "out/node/entry.js"
# The first release with every option that hpcenv gives it.
_REQUEST = Request(conda=("code-server >=4.16",))
_FOLDERS_TO_RUN = ("bin", "lib", "share/code-server", "ssl")


def from_conda(target: SolveTarget, folder: Path, node_local: Path, context: InstallContext) -> CodeServer:
    """Return the archive for this target, and make it first if `folder` lacks it."""
    archive = folder / f"{target.platform}-glibc{target.glibc}.tar.gz"
    if not archive.exists():
        folder.mkdir(parents=True, exist_ok=True)
        _make_archive(archive, target, node_local, context)
    return CodeServer(archive=archive, node=Path("bin/node"), entry=Path("share/code-server", _ENTRY))


def _make_archive(archive: Path, target: SolveTarget, node_local: Path, context: InstallContext) -> None:
    try:
        packages = CondaSolver(_REQUEST, target, context, (), {}).solve()
    except InputError as error:
        raise HpcenvError(
            f"conda-forge has no code-server for {target.platform} with glibc {target.glibc}:\n{error.message}",
            fix="choose other nodes with -p, or use `hpcenv serve jupyter`",
        ) from None
    version = next(package.version for package in packages if package.name == "code-server")
    context.progress.note(f"installing code-server {version} once, as {archive}")
    # OpenSSL keeps the path that it was installed at, and looks for settings there. So no other user may ever own it.
    parent = archive.parent
    with contextlib.suppress(HpcenvError):
        parent = squashfs.private_folder(Pack(image=archive, root=node_local, uid=os.geteuid()))
    with context.scratch(parent) as prefix, squashfs.node_local_context(parent, context) as local:
        install_conda(packages, prefix, target.platform, local)
        space.require([space.Need(archive.parent, space.folder_size(prefix) // 3, "code-server", "HPCENV_HOME")])
        with context.progress.task("packing it into one file"), context.scratch(archive.parent) as drafts:
            with tarfile.open(drafts / archive.name, "w:gz", compresslevel=1) as tar:
                for name in _FOLDERS_TO_RUN:
                    if (prefix / name).exists():
                        tar.add(prefix / name, name)
            (drafts / archive.name).replace(archive)


def from_path() -> CodeServer:
    """Find the files of the code-server on PATH: a standalone release, or a package of npm, conda or the system."""
    program = shutil.which("code-server")
    if program is None:
        raise InputError(
            "this site does not allow conda, so hpcenv cannot install code-server, and there is none on PATH",
            fix="load a module with code-server, or unpack its standalone release and add its bin/ to PATH",
        )
    root = Path(program).resolve().parent.parent
    for application in (root, root / "lib/code-server", root / "share/code-server", root.parent):
        if (application / _ENTRY).is_file():
            nodes = f"{application}/lib:{root}/bin:{os.environ.get('PATH', os.defpath)}"
            if node := shutil.which("node", path=nodes):
                return CodeServer(node=Path(node).absolute(), entry=application / _ENTRY)
    raise InputError(
        f"cannot find Node.js and {_ENTRY} beside {program}",
        fix="put the bin/ of code-server's standalone release first on PATH",
    )
