"""An export lists every package of one machine. Remove those that only that machine needed."""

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
_LINUX_NAMES = {"tensorflow-macos": "tensorflow"}
# Libraries that other packages bring with them, and whose versions differ by platform and by channel.
_SYSTEM_LIBRARY = re.compile(
    r"_.*|ca-certificates|certifi|openssl|bzip2|xz(-.*)?|zlib|zstd|lz4-c|tk|sqlite|readline|ncurses|tzdata|expat|icu|dbus"
    r"|pcre2?|glib(-tools)?|gettext|gstreamer|gst-plugins-.*|fontconfig|freetype|jpeg|giflib|lcms2|openjpeg|lerc|krb5"
    r"|hdf5|fftw|gmp|gnutls|nettle|lame|openh264|zeromq|yaml|qt(-main|-webengine)?|sip|python_abi|ld_impl_.*|xorg-.*"
    r"|blas|mkl|mkl[-_](service|fft|random)|(intel|llvm)-openmp|tbb|numpy-base|ninja-base|brotli-bin|c-ares"
    r"|lib(blas|cblas|lapack|openblas|ffi|gcc.*|gomp|stdcxx.*|gfortran.*|zlib|sqlite|expat|uuid|png|tiff|webp.*|xcb|xml2"
    r"|xslt|iconv|uv|sodium|edit|nsl|xcrypt|deflate|lzma|mpdec|glib|jpeg-turbo|brotli.*|idn2|tasn1|unistring|curl|ssh2)"
)
_MIN_EXPORT_SIZE = 10


def portable(specs: Sequence[str], why: str) -> tuple[list[str], list[str]]:
    """Remove what ties an export's specs to one platform or channel. Returns the specs, and notes for the user."""
    kept, libraries, builds = [], [], 0
    for text in specs:
        spec = CondaSpec.parse(text)
        if spec.version and _SYSTEM_LIBRARY.fullmatch(spec.name):
            libraries.append(spec.name)
        elif spec.build:
            kept.append(spec.at_version(spec.version))
            builds += 1
        else:
            kept.append(text)
    changes = [f"dropped the build strings of {builds} packages, which are {why}"] if builds else []
    if libraries:
        changes.append(f"left out these system libraries, because their versions are {why}: {', '.join(libraries)}")
    return kept, changes


def adapt_to_linux(project: Project) -> None:
    """Leave out or rename the packages that are only for Windows or macOS."""
    if project.locks:
        return
    exact = [spec for spec in map(CondaSpec.parse, project.conda) if spec.version]
    # People write a short version, such as 1.19. An export has the full one.
    full = [spec for spec in exact if spec.build or spec.version.count(".") > 1]
    project.exported = len(exact) >= max(_MIN_EXPORT_SIZE, 0.9 * len(project.conda)) and len(full) > len(exact) / 2
    for system, pattern in _ONLY_ON.items():
        conda = [spec for spec in project.conda if pattern.fullmatch(spec_name(spec))]
        pip = [line for line in project.pip if pattern.fullmatch(_unconditional_name(line))]
        # Linux has a libcxx too, which is a sign of macOS only in an export.
        conda = [spec for spec in conda if project.exported or not spec.startswith("libcxx")]
        for spec in (*conda, *pip):
            project.note(f"left out {spec_name(spec)}, which is only for {system}", project.origin_of(spec))
        project.conda = [spec for spec in project.conda if spec not in conda]
        project.pip = [line for line in project.pip if line not in pip]
        if conda and not project.made_on:
            project.made_on = system
    for index, line in enumerate(project.pip):
        if linux_name := _LINUX_NAMES.get(_unconditional_name(line)):
            project.pip[index] = linux_name + line[len(spec_name(line)) :]
            project.note(f"using {project.pip[index]} instead of macOS's {spec_name(line)}", project.origin_of(line))
    if project.made_on and (project.exported or any(spec.build for spec in exact)):
        project.conda, changes = portable(project.conda, f"for {project.made_on}")
        project.notes += [f"{project.path}: {change}" for change in changes]


def _unconditional_name(line: str) -> str:
    """The name of a PyPI requirement, or "" if it has a marker, which already says where it is needed."""
    return "" if Requirement(line).marker else canonicalize_name(spec_name(line))
