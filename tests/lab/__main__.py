"""python -m tests.lab COMMAND"""

import argparse
import sys

from . import checkout
from .errors import LabError
from .install import install


def up() -> None:
    """Start this checkout's cluster and registry."""
    checkout.up()
    print(f"The lab is up. To use it: . {checkout.ENV_SCRIPT}")


def down() -> None:
    """Stop this checkout's cluster and registry."""
    checkout.down()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description="The test cluster of hpcenv.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (install, up, down):
        commands.add_parser(command.__name__, help=command.__doc__).set_defaults(command=command)
    try:
        parser.parse_args().command()
    except LabError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
