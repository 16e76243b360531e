"""Parse a conda spec, such as `conda-forge::numpy=1.19.2=py37_0`.

rattler has a parser too, but importing it would slow every command, and it does not keep the user's spelling.
"""

import re
from dataclasses import dataclass

_VALID = re.compile(r"(\S+::)?\w[\w.-]*(\s*\[[^\]]*=[^\]]*\]|(\s*[=<>!~]|\s+[\d*])[\w\s.*+=<>!~,|()-]*)?")
_PIN = re.compile(r"(?:==?)?\s*(?P<version>\d[\w.+!]*)(?:[=\s]\s*(?P<build>\S+))?")


@dataclass(frozen=True)
class CondaSpec:
    channel: str = ""
    name: str = ""
    """In lower case."""
    constraint: str = ""
    """All that follows the name, such as `>=1.19` or `=1.19.2=py37_0`."""
    version: str = ""
    """The one version that the spec pins. It is empty for a range or a wildcard."""
    build: str = ""
    """The build string of a pinned version."""

    @classmethod
    def parse(cls, text: str) -> "CondaSpec":
        """Split any text into its parts. The name and constraint of a PyPI requirement are found in the same way."""
        channel, _, package = text.strip().rpartition("::")
        name = re.split(r"[^\w.-]", package, maxsplit=1)[0]
        constraint = package.removeprefix(name).strip()
        pin = _PIN.fullmatch(constraint)
        if pin is None:
            return cls(channel, name.lower(), constraint)
        return cls(channel, name.lower(), constraint, pin["version"], pin["build"] or "")

    @property
    def versions(self) -> str:
        """The constraint without its build string."""
        return re.sub(r"(?<=[\w*])[= ][^=<>!,|]\S*$", "", self.constraint)

    @property
    def named_version(self) -> str:
        """The numbers of the version that is asked for: 3.7 for `=3.7.*` and `[extra]==3.7rc1`, none for `>=3.7`."""
        match = re.match(r"(?:\[.*\])? *(?:==?)? *(\d+(?:\.\d+)*)", self.constraint)
        return match[1] if match else ""

    def at_version(self, version: str) -> str:
        """A spec for any build of this package at `version`, or at any version if that is empty."""
        package = f"{self.name}={version}" if version else self.name
        return f"{self.channel}::{package}" if self.channel else package


def is_conda_spec(text: str) -> bool:
    return text.isprintable() and _VALID.fullmatch(text) is not None


def spec_name(text: str) -> str:
    """The package that a conda spec or a PyPI requirement is about."""
    return CondaSpec.parse(text).name


def with_channel(text: str, channel: str) -> str:
    """The spec with its channel replaced, or removed if `channel` is empty."""
    package = text.rpartition("::")[2]
    return f"{channel}::{package}" if channel else package
