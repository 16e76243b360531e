"""Turn a source archive, a commit or a folder into a wheel, so that every PyPI package is one file with a hash."""

import shutil
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path
from urllib.parse import parse_qs

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from hpcenv.errors import HpcenvError
from hpcenv.provision import downloads, git
from hpcenv.provision.context import InstallContext
from hpcenv.provision.file_cache import key_of
from hpcenv.provision.pypi.uv import Uv
from hpcenv.spec.packages import Artifact, File


def stored_wheel(file: File, context: InstallContext, built_from: str) -> Artifact:
    """A package that locks the built wheel, since its source may change or cannot be built by other tools."""
    try:
        name, version, _, _ = parse_wheel_filename(file.file)
    except InvalidWheelFilename:
        raise HpcenvError(f"{file.file} is not the name of a wheel", fix="do not rename the wheel") from None
    url = context.wheel_cache.path(file).as_uri()
    return Artifact(name=name, version=str(version), manager="pip", url=url, built_from=built_from, **file.model_dump())


def _cache_key(source: str, uv: Uv) -> str:
    python = uv.site.parent.name if uv.python_runs else "any"
    return key_of(source, python, uv.target.platform, uv.context.modules)


def _build(source: Path, scratch: Path, uv: Uv) -> Path:
    date_limit = [f"--exclude-newer={uv.request.as_of}T23:59:59Z"] if uv.request.as_of and uv.python_runs else []
    options = ["--wheel", "--no-sources", f"--python={uv.interpreter}", f"--out-dir={scratch / 'out'}"]
    result = uv.run("build", *options, *date_limit, source, scratch=scratch, check=False)
    if result.returncode != 0:
        # The cause is in the build's own output, which comes before uv's summary.
        output = result.stderr.replace("error:", "Error:")
        raise uv.explain(f"{output}\nFailed to build {source.name}")
    return next((scratch / "out").glob("*.whl"))


def wheel_from_folder(folder: Path, uv: Uv) -> Artifact:
    context, fingerprint = uv.context, git.fingerprint(folder)
    key = _cache_key(fingerprint, uv)
    file = context.wheel_cache.find_by_key(key)
    if not file:
        with context.scratch() as scratch, context.progress.task(f"building {folder}"):
            git.copy(folder, scratch / "source")
            file = context.wheel_cache.put(_build(scratch / "source", scratch, uv), key=key)
    return stored_wheel(file, context, f"{folder}, contents {fingerprint[:12]}")


def with_wheel(package: Artifact, uv: Uv) -> Artifact:
    """A package that comes as source, with the wheel that has been built from it."""
    context = uv.context
    url, _, fragment = (package.url or "").partition("#")
    if context.find_cached(package.wheel):
        return package
    subdirectory = parse_qs(fragment).get("subdirectory", [""])[0]
    key = _cache_key(f"{package.commit or package.sha256} {subdirectory}", uv)
    file = context.file_cache.find_by_key(key)
    if not file:
        with context.scratch() as scratch, context.progress.task(f"building {package.name} from source"):
            if package.commit:
                repository = url.removeprefix("git+").removesuffix(f"@{package.commit}")
                git.clone(repository, package.commit, scratch / package.name, context, history=True)
                source = scratch / package.name / subdirectory
            else:
                source = _unpacked(downloads.fetch(package, context), scratch / package.name) / subdirectory
            file = context.file_cache.put(_build(source, scratch, uv), key=key)
    return package.replace(wheel=file)


def _unpacked(archive: Path, folder: Path) -> Path:
    """Unpack a source archive. uv builds one only if it is named like a release, and a snapshot is not."""
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                _extract(tar, folder)
        else:
            shutil.unpack_archive(archive, folder, "zip")
    except (tarfile.TarError, shutil.ReadError) as error:
        raise HpcenvError(f"cannot unpack {archive.name}: {error}", fix="give a wheel, .tar.gz or .zip") from None
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def _extract(tar: tarfile.TarFile, folder: Path) -> None:
    if hasattr(tarfile, "data_filter"):
        tar.extractall(folder, filter="data")
        return
    # Python has that filter only from 3.11.4. With no links, a name that stays inside cannot lead out.
    plain = [member for member in tar if member.isfile() or member.isdir()]
    inside = [member for member in plain if member.name[0] != "/" and ".." not in member.name.split("/")]
    tar.extractall(folder, members=inside)


def write_stub(name: str, present: metadata.Distribution | str, folder: Path) -> Path | None:
    """Write an empty wheel that stands for an installed distribution, and requires only what its extras do."""
    try:
        version = Version(present if isinstance(present, str) else present.version)
    except InvalidVersion:
        return None
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    if not isinstance(present, str):
        lines += [f"Provides-Extra: {extra}" for extra in present.metadata.get_all("Provides-Extra") or []]
        lines += [f"Requires-Dist: {line}" for line in present.requires or [] if "extra" in line.partition(";")[2]]
    stem = f"{name.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path
