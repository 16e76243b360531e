"""An export lists all that one machine had. Tell what the project needs from what that machine did."""

import re
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hpcenv.spec.conda_spec import CondaSpec, spec_name
from hpcenv.spec.projects.project import Project

_ONLY_ON = {
    "Windows": re.compile(
        r"vc|vc\d+(_runtime)?|vcomp\d+|vs\d+_.*|ucrt|m2w64-.*|msys2-.*|m2-.*|libwinpthread|pthreads-win32|icc_rt"
        r"|win_inet_pton|wincertstore|winpty|pywinpty|pywin32(-ctypes)?|pypiwin32|pyreadline3?|windows-curses"
        r"|(console|powershell)_shortcut|comtypes|tensorflow-intel|tensorflow-directml-plugin"
    ),
    "macOS": re.compile(
        r"appnope|libcxx(abi)?|python\.app|pyobjc.*|appscript|.*_osx-(64|arm64)|cctools|ld64|tapi|sigtool"
        r"|tensorflow-(metal|deps)"
    ),
}
_RENAMED = {"tensorflow-macos": "tensorflow"}
# Libraries that other packages bring with them, and whose versions differ by platform and by channel.
_PLUMBING = re.compile(
    r"_.*|ca-certificates|certifi|openssl|bzip2|xz(-.*)?|zlib|zstd|lz4-c|tk|sqlite|readline|ncurses|tzdata|expat|icu|dbus"
    r"|pcre2?|glib(-tools)?|gettext|gstreamer|gst-plugins-.*|fontconfig|freetype|jpeg|giflib|lcms2|openjpeg|lerc|krb5"
    r"|hdf5|fftw|gmp|gnutls|nettle|lame|openh264|zeromq|yaml|qt(-main|-webengine)?|sip|python_abi|ld_impl_.*|xorg-.*"
    r"|blas|mkl|mkl[-_](service|fft|random)|(intel|llvm)-openmp|tbb|numpy-base|ninja-base|brotli-bin|c-ares"
    r"|lib(blas|cblas|lapack|openblas|ffi|gcc.*|gomp|stdcxx.*|gfortran.*|zlib|sqlite|expat|uuid|png|tiff|webp.*|xcb|xml2"
    r"|xslt|iconv|uv|sodium|edit|nsl|xcrypt|deflate|lzma|mpdec|glib|jpeg-turbo|brotli.*|idn2|tasn1|unistring|curl|ssh2)"
)
_LEAST = 10


def portable(specs: Sequence[str], why: str) -> tuple[list[str], list[str]]:
    """An export's specs without what ties them to one platform or channel, and those changes in words."""
    kept, libraries, builds = [], [], 0
    for text in specs:
        spec = CondaSpec.parse(text)
        if spec.version and _PLUMBING.fullmatch(spec.name):
            libraries.append(spec.name)
        elif spec.build:
            kept.append(spec.at_version(spec.version))
            builds += 1
        else:
            kept.append(text)
    changes = [f"dropped the build strings of {builds} packages, which are {why}"] if builds else []
    if libraries:
        names = ", ".join(libraries)
        changes.append(f"left these system libraries to the solver, since their versions are {why}: {names}")
    return kept, changes


def leave_platform_behind(project: Project) -> None:
    if project.locks:
        return
    exact = [spec for spec in map(CondaSpec.parse, project.conda) if spec.version]
    # People name a release, such as 1.19; an export names every last part of it.
    full = [spec for spec in exact if spec.build or spec.version.count(".") > 1]
    project.exported = len(exact) >= max(_LEAST, 0.9 * len(project.conda)) and len(full) > len(exact) / 2
    for system, names in _ONLY_ON.items():
        conda = [spec for spec in project.conda if names.fullmatch(spec_name(spec))]
        pip = [line for line in project.pip if names.fullmatch(_name(line)) and not Requirement(line).marker]
        # Linux has a libcxx too, which is a sign of macOS only in an export.
        conda = [spec for spec in conda if project.exported or not spec.startswith("libcxx")]
        for spec in (*conda, *pip):
            project.note_about(spec, f"left out {spec_name(spec)}, which is only for {system}")
        project.conda = [spec for spec in project.conda if spec not in conda]
        project.pip = [line for line in project.pip if line not in pip]
        project.made_on = project.made_on or (system if conda else None)
    for index, line in enumerate(project.pip):
        if _name(line) in _RENAMED and not Requirement(line).marker:
            project.pip[index] = _RENAMED[_name(line)] + line[len(spec_name(line)) :]
            project.note_about(line, f"taking {project.pip[index]} for {spec_name(line)}, which is its name on macOS")
    if project.made_on and (project.exported or any(spec.build for spec in exact)):
        project.conda, changes = portable(project.conda, f"for {project.made_on}")
        project.notes += [f"{project.path}: {change}" for change in changes]


def _name(line: str) -> str:
    return canonicalize_name(spec_name(line))
