"""Write the installer for this machine's architecture: python -m tools.installer FOLDER"""

import argparse
import platform
import sys
import tempfile
from pathlib import Path

import hpcenv
from hpcenv import folders, process
from hpcenv.errors import HpcenvError
from hpcenv.provision.context import InstallContext
from hpcenv.provision.network import read_network_settings

from . import archive, contents

CHECKOUT = Path(__file__).parents[2]


def build(folder: Path) -> Path:
    version, architecture = hpcenv.__version__, platform.machine()
    target = folder / f"hpcenv-{version}-{architecture}.sh"
    tmp = Path(tempfile.gettempdir())
    context = InstallContext(cache=folders.cache(None), tmp=tmp, network=read_network_settings())
    with context.scratch() as tree:
        contents.assemble(tree, CHECKOUT, architecture, context)
        print("packing", flush=True)
        archive.write_installer(tree, target, version=version, architecture=architecture, glibc=contents.GLIBC)
    return target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    process.interrupt_on_termination()
    try:
        installer = build(parser.parse_args().folder)
    except HpcenvError as error:
        sys.exit(f"error: {error.message}\nfix: {error.fix}")
    print(f"wrote {installer} ({installer.stat().st_size / 1e6:.0f} MB)")
