"""python -m tests.lab COMMAND"""

import argparse
import sys

from . import checkout
from .errors import LabError
from .install import install
from .registry import Registry


def up() -> None:
    """Start this checkout's cluster and registry."""
    checkout.up()
    print(f"The lab is up. To use it: . {checkout.ENV_SCRIPT}")


def down() -> None:
    """Stop this checkout's cluster and registry."""
    checkout.down()


def images() -> None:
    """Publish every image to this checkout's registry."""
    # Imported late, so that the other commands start at once.
    from .images import IMAGES, publish

    registry = Registry(checkout.STATE)
    if not registry.running:
        raise LabError("the lab is not up; run 'python -m tests.lab up'")
    for name in IMAGES:
        print(f"{registry.address}/{name} {publish(registry, name)}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description="The test cluster of hpcenv.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (install, up, down, images):
        commands.add_parser(command.__name__, help=command.__doc__).set_defaults(command=command)
    try:
        parser.parse_args().command()
    except LabError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
