"""Turn a source archive, a commit or a folder into a wheel, so that every PyPI package is one file with a hash."""

import shutil
import tarfile
from pathlib import Path
from urllib.parse import parse_qs

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from hpcenv.errors import HpcenvError
from hpcenv.provision import downloads, git
from hpcenv.provision.context import InstallContext
from hpcenv.provision.file_cache import key_of
from hpcenv.provision.pypi.uv import Uv
from hpcenv.spec.packages import Artifact, File


def stored_wheel(file: File, context: InstallContext, built_from: str) -> Artifact:
    """A wheel that is locked as itself, since its source may change or cannot be built by other tools."""
    try:
        name, version, _, _ = parse_wheel_filename(file.file)
    except InvalidWheelFilename:
        raise HpcenvError(f"{file.file} is not the name of a wheel", fix="leave it as the build named it") from None
    url = context.wheel_cache.path(file).as_uri()
    return Artifact(name=name, version=str(version), manager="pip", url=url, built_from=built_from, **file.model_dump())


def _key(source: str, uv: Uv) -> str:
    python = uv.site.parent.name if uv.python_runs else "any"
    return key_of(source, python, uv.aim.platform, uv.context.modules)


def _build(source: Path, scratch: Path, uv: Uv) -> Path:
    dated = [f"--exclude-newer={uv.request.as_of}T23:59:59Z"] if uv.request.as_of and uv.python_runs else []
    options = ["--wheel", "--no-sources", f"--python={uv.interpreter}", f"--out-dir={scratch / 'out'}"]
    done = uv.attempt("build", *options, *dated, source, scratch=scratch)
    if done.returncode != 0:
        # The cause is in the build's own output, which comes before uv's summary.
        said = done.stderr.replace("error:", "Error:")
        raise uv.explain(f"{said}\nFailed to build {source.name}")
    return next((scratch / "out").glob("*.whl"))


def wheel_from_folder(folder: Path, uv: Uv) -> Artifact:
    context, fingerprint = uv.context, git.fingerprint(folder)
    key = _key(fingerprint, uv)
    if not (file := context.wheel_cache.recall(key)):
        with context.scratch() as scratch, context.progress.task(f"building {folder}"):
            git.copy(folder, scratch / "source")
            file = context.wheel_cache.put(_build(scratch / "source", scratch, uv), key=key)
    return stored_wheel(file, context, f"{folder}, contents {fingerprint[:12]}")


def with_wheel(package: Artifact, uv: Uv) -> Artifact:
    """A package that comes as source, with the wheel that has been built from it."""
    context, (url, _, fragment) = uv.context, (package.url or "").partition("#")
    if context.find_cached(package.wheel):
        return package
    below = parse_qs(fragment).get("subdirectory", [""])[0]
    key = _key(f"{package.commit or package.sha256} {below}", uv)
    if not (file := context.file_cache.recall(key)):
        with context.scratch() as scratch, context.progress.task(f"building {package.name} from source"):
            if package.commit:
                repository = url.removeprefix("git+").removesuffix(f"@{package.commit}")
                git.clone(repository, package.commit, scratch / package.name, context, history=True)
                source = scratch / package.name / below
            else:
                source = _unpacked(downloads.fetch(package, context), scratch / package.name) / below
            file = context.file_cache.put(_build(source, scratch, uv), key=key)
    return package.model_copy(update={"wheel": file})


def _unpacked(archive: Path, folder: Path) -> Path:
    """uv builds an archive only if its name is a release's, which a repository's snapshot lacks."""
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                _extract(tar, folder)
        else:
            shutil.unpack_archive(archive, folder, "zip")
    except (tarfile.TarError, shutil.ReadError) as error:
        raise HpcenvError(f"cannot unpack {archive.name}: {error}", fix="give a wheel, .tar.gz or .zip") from None
    tops = list(folder.iterdir())
    return tops[0] if len(tops) == 1 and tops[0].is_dir() else folder


def _extract(tar: tarfile.TarFile, folder: Path) -> None:
    if hasattr(tarfile, "data_filter"):
        tar.extractall(folder, filter="data")
        return
    # Python has that filter only from 3.11.4. With no links, a name that stays inside cannot lead out.
    plain = [
        one for one in tar if (one.isfile() or one.isdir()) and one.name[0] != "/" and ".." not in one.name.split("/")
    ]
    tar.extractall(folder, members=plain)
