"""Run uv with the indexes, proxies and certificates that the request, the profile and pip's settings give."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from hpcenv import process
from hpcenv.errors import HpcenvError, InputError, VersionsError
from hpcenv.provision import failures, git, space
from hpcenv.provision.conda.platforms import architecture_of, this_platform
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import contents
from hpcenv.provision.pypi import build_errors
from hpcenv.provision.pypi.source_facts import Metadata
from hpcenv.redact import without_credentials
from hpcenv.spec import torch_indexes
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.packages import Indexes, Request, SolveTarget
from hpcenv.spec.site import PYTORCH_INDEXES
from hpcenv.spec.versions import numbers

PYLOCK_HEADER = 'lock-version = "1.0"\ncreated-by = "hpcenv"\n'
# Meant for the user's own Python, these would send packages elsewhere or break source builds.
_REMOVED_VARIABLES = (
    "PYTHONHOME", "PYTHONPATH", "VIRTUAL_ENV", "UV_SYSTEM_PYTHON", "UV_PYTHON", "UV_COMPILE_BYTECODE", "UV_NO_CACHE",
    "UV_NO_INSTALLER_METADATA", "UV_NO_VERIFY_HASHES",
)  # fmt: skip
_NETWORK_FIX = "check the network, your proxy and pip's `cert`; behind a firewall, set mirrors.pypi in the profile"
_PYTORCH_FIX = "PyTorch's index cannot be reached: set mirrors.pytorch in the profile to a mirror of it, or to false"
_NO_TORCH_FILE = "no-torch.txt"
# The versions of glibc that uv has a platform for.
_MANYLINUX = (17, 28, *range(31, 41))


class SourceBuildError(VersionsError):
    """A package that comes as source could not be built, or could not tell its requirements."""

    package: str | None = None
    """NAME==VERSION or NAME @ URL, if its own build failed and uv named it."""


class NeedsTorchError(SourceBuildError):
    """An isolated build wanted torch. It is given none, since that would not be the environment's."""


@dataclass(frozen=True)
class Uv:
    prefix: Path
    request: Request
    target: SolveTarget
    context: InstallContext
    origins: Mapping[str, str] = field(default_factory=dict)
    stand_in: str | None = None
    """A Python to run source packages' scripts with, where the prefix has none. By default it is hpcenv's own."""
    python: str | None = None
    """The full version of a Python that is not installed yet."""
    metadata: dict[str, Metadata] = field(default_factory=dict)
    """What is known of the sources that uv cannot ask, by their URL or as NAME==VERSION."""
    build_variables: Mapping[str, str] = field(default_factory=dict)
    """The recipe's variables, which builds against the environment get too."""

    def is_not_isolated(self, name: str) -> bool:
        """Whether the request says that a package's build needs more than it declares."""
        named = (*self.request.no_isolation, *self.request.build_requires)
        return ":all:" in named or canonicalize_name(name) in map(canonicalize_name, named)

    def build_requires(self, name: str) -> list[str]:
        """What the request adds to the requirements of a package's build."""
        wanted = self.request.build_requires
        return [line for key in wanted if canonicalize_name(key) == canonicalize_name(name) for line in wanted[key]]

    @property
    def python_runs(self) -> bool:
        """False for another architecture, and for a folder that is to go on top of an image's own Python."""
        return self.target.platform == this_platform() and (self.prefix / "bin/python").exists()

    @property
    def site(self) -> Path:
        return contents.site_packages(self.prefix)[0]

    @property
    def interpreter(self) -> str:
        return str(self.prefix / "bin/python") if self.python_runs else self.stand_in or sys.executable

    @property
    def indexes(self) -> Indexes:
        """The indexes to use. The default is the project file's, or else the site profile's, or else pip's."""
        own, pip = self.request.indexes, self.context.network.indexes
        is_public = torch_indexes.is_pypi(own.default or "")
        lists = {key: getattr(own, key) + getattr(pip, key) for key in ("extra", "find_links", "trusted_hosts")}
        default = (None if is_public else own.default) or self.context.mirrors.pypi or pip.default
        lists = {key: tuple(map(self.mirrored, urls)) for key, urls in lists.items()}
        return Indexes(default=default and self.mirrored(default), no_index=own.no_index or pip.no_index, **lists)

    @property
    def pytorch_index(self) -> str | None:
        """The URL of the PyTorch index that hpcenv chose, unless this site has switched those off."""
        mirror, variant = self.context.mirrors.pytorch, self.request.indexes.pytorch
        return f"{mirror}/{variant}" if mirror and variant else None

    def require_pytorch_index(self) -> str:
        if self.pytorch_index is None:
            message = f"PyTorch must come from its index {self.request.indexes.pytorch}, and mirrors.pytorch is false"
            raise InputError(message, fix="set mirrors.pytorch in the profile, or create it again from its recipe")
        return self.pytorch_index

    def mirrored(self, text: str) -> str:
        """A URL or a requirement, with the site's mirror in place of PyTorch's public address."""
        return torch_indexes.mirrored(text, self.context.mirrors.pytorch)

    def machine_options(self) -> list[str]:
        options = [f"--python={self.interpreter}"]
        if not self.python_runs:
            options.append(f"--python-version={self.python or self.site.parent.name.removeprefix('python')}")
        if self.target.platform != this_platform():
            options.append("--only-binary=:all:")
        if self.target.glibc:
            supported = [minor for minor in _MANYLINUX if minor <= numbers(self.target.glibc)[1]]
            minor = max(supported, default=_MANYLINUX[0])
            options.append(f"--python-platform={architecture_of(self.target.platform)}-manylinux_2_{minor}")
        return options

    def run(
        self,
        *arguments: str | Path,
        scratch: Path,
        check: bool = True,
        exact: bool = False,
        any_torch: bool = False,
        **options: Any,
    ) -> subprocess.CompletedProcess[str]:
        """Run uv. With `exact`, every file is given by its URL, and the indexes serve only for their passwords.

        An isolated build cannot install a torch of its own, except with `any_torch`.
        """
        indexes = self.indexes
        if exact:
            own = [*self.request.indexes.only.values(), self.pytorch_index or ""]
            indexes = indexes.replace(extra=(*indexes.extra, *(self.mirrored(url) for url in own if url)))
        variables: dict[str, str | None] = {**self.context.variables, **dict.fromkeys(_REMOVED_VARIABLES)}
        variables |= git.network_variables(self.context.network.general(scratch).ca_path, self.context)
        variables |= {"UV_CACHE_DIR": str(self.context.cache / "uv"), "TMPDIR": str(scratch), "NO_COLOR": "1"}
        if not any_torch:
            (scratch / _NO_TORCH_FILE).write_text(build_errors.NO_TORCH)
            variables["UV_BUILD_CONSTRAINT"] = f"{_NO_TORCH_FILE} {os.environ.get('UV_BUILD_CONSTRAINT', '')}".strip()
        # A package that is built from source finds conda's compilers and tools.
        path = self.context.variables.get("PATH") or os.environ.get("PATH", os.defpath)
        variables["PATH"] = f"{self.prefix}/bin:{path}" if self.python_runs else path
        # Not flags: a URL may hold a password, and other users can read command lines.
        variables |= {"UV_DEFAULT_INDEX": expand_variables(indexes.default)} if indexes.default else {}
        for name, places, separator in (
            ("UV_EXTRA_INDEX_URL", indexes.extra, " "),
            ("UV_FIND_LINKS", () if exact else indexes.find_links, ","),
            ("UV_INSECURE_HOST", indexes.trusted_hosts, " "),
        ):
            if places:
                variables[name] = separator.join(filter(None, [*map(expand_variables, places), os.environ.get(name)]))
        # Whoever lists extra indexes for pip expects the best version of any; uv would stop at the first to have one.
        if indexes.extra and "UV_INDEX_STRATEGY" not in os.environ:
            variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
        # A site's proxy has its own certificate authority, which only the system's store knows.
        # Imported late, so that commands that install nothing work without it, as `make test-gpu` needs.
        import uv

        command = [uv.find_uv_bin(), *arguments, "--system-certs", "--no-python-downloads"]
        command += ["--no-index"] if indexes.no_index and not exact else []
        # In a folder of its own, uv finds no settings of whatever project the user is in.
        result = self.context.run(command, variables=variables, cwd=scratch, **options)
        if check and result.returncode != 0:
            raise self.explain(result.stderr)
        return result

    def explain(self, output: str) -> HpcenvError:
        output = without_credentials(output)
        reason = process.tail(output[max(output.find("error:"), 0) :].removeprefix("error: "), lines=20)
        reason = re.sub(r"there is no version of (\S+)", lambda match: self._absent(match[1]), reason)
        if build_errors.wants_torch(output):
            name = build_errors.failed_package(output) or "a package"
            message = f"{name} must be built against the environment's torch, which cannot be done here"
            fix = "install it in an environment that hpcenv makes, with torch, on a machine where its Python runs"
            return NeedsTorchError(message, fix=fix)
        if "No solution found" in output:
            return self._conflict(reason)
        kind = HpcenvError
        if re.search(r"Git operation failed|git executable not found", output, re.IGNORECASE):
            fix = "check the repository's URL and revision, and that `git clone` works for it here"
        elif "Failed to build" in output or "The build backend returned an error" in output:
            kind = SourceBuildError
            fix = "take that package from conda, or choose a version or a --python that has a wheel"
            if module := build_errors.missing_module(output):
                fix = f"{build_errors.fix_for_module(module)}; or {fix}"
        elif re.search(r"\b40[13]\b", reason):
            fix = "the index needs a password: put it in ~/.netrc"
        elif "Hash mismatch" in output:
            fix = "the file is not the one in the lock: try again; if it fails again, tell the mirror's owner"
        else:
            missing = "check the file or URL that the message names; if a pinned file is gone, add --solve"
            mirror = without_credentials(self.context.mirrors.pytorch or PYTORCH_INDEXES)
            fix = failures.fix_for(output, network=_PYTORCH_FIX if mirror in output else _NETWORK_FIX, missing=missing)
        error = kind(f"cannot install the PyPI packages:\n{reason}", fix=fix)
        if isinstance(error, SourceBuildError):
            error.package = build_errors.failed_package(output)
        return space.shortage_in(output) or error

    def _absent(self, requirement: str) -> str:
        """Say why uv found no version. Of an installed package, it is shown only the installed version."""
        installed = contents.python_distributions(self.prefix).get(canonicalize_name(spec_name(requirement)))
        if installed:
            return f"conda provides {installed.name} {installed.version}, not {requirement}"
        return f"there is no version of {requirement}"

    def _conflict(self, reason: str) -> InputError:
        words = {canonicalize_name(word) for word in re.findall(r"\w[\w.-]*\w", reason)}
        lines = [f"{where}: asks for {name}" for name, where in self.origins.items() if name in words - {"python"}]
        fix = "check their spelling and versions"
        if re.search(r"Python (ABI|implementation|version)|requires Python|depends on Python", reason):
            fix += ", or choose another Python, as with --python 3.9"
        if torch_indexes.variant_at(self.request.indexes.default):
            fix += "; with --index-url only PyTorch's index is used, so write --extra-index-url to use PyPI too"
        elif (tag := torch_indexes.tagged_variant(self.request)) and f"+{tag}" in reason and not self.pytorch_index:
            fix += f"; PyPI has no +{tag} builds, so add `--extra-index-url {PYTORCH_INDEXES}/{tag}`"
        if self.request.as_of:
            fix += f"; only files published by {self.request.as_of} are used"
        if (self.prefix / "conda-meta").is_dir():
            fix += ". PyPI never replaces a conda package: if one conflicts, change its version in the conda packages"
        return InputError("\n".join(["the PyPI packages cannot be installed:", reason, *lines[:8]]), fix=fix)


def expand_variables(url: str) -> str:
    for name in re.findall(r"\$\{(\w+)\}", url):
        if name not in os.environ:
            raise InputError(f"{without_credentials(url)} uses ${{{name}}}, which is not set", fix="export it first")
    return re.sub(r"\$\{(\w+)\}", lambda match: os.environ[match[1]], url)
