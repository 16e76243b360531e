"""A tiny mirror of conda and pip packages, for the release's tests and for the script that writes their data."""

import os
import sys

from tests.channel import write_channel, write_wheel

_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
# With pyvenv.cfg beside it, this Python takes the build for its prefix, so pip packages go into the build.
_PYTHON = {
    "bin/python": f'#!/bin/bash\nexec -a "$0" {os.path.realpath(sys.executable)} "$@"\n',
    "pyvenv.cfg": f"home = {os.path.dirname(os.path.realpath(sys.executable))}\n",
    f"lib/python{_VERSION}/site-packages/README": "",
}
_PACKAGES = {
    "greeter 1.0": ([], {"bin/greet": "#!/bin/sh\necho hello\n"}),
    "ipykernel 1.0": ([], {"share/ipykernel": ""}),
    "pip 1.0": ([], {"share/pip": ""}),
    f"python {_VERSION}": ([], _PYTHON),
}


def write_mirror(folder):
    write_channel(folder / "conda-forge", _PACKAGES)
    write_wheel(folder / "simple", "tiny", {"tiny.py": ""})


def profile(url):
    return f"mirrors: {{conda: '{url}', pypi: '{url}/simple'}}\n"
