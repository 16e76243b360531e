"""Free TCP ports on loopback."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

LOOPBACK = "127.0.0.1"


@contextmanager
def reserved(count: int) -> Iterator[list[int]]:
    """Ports that the kernel hands to nobody else during the block, in which daemons start on them."""
    with ExitStack() as stack:
        holders = [stack.enter_context(socket.socket()) for _ in range(count)]
        for holder in holders:
            # A daemon that also sets this option can bind the port, as the holder never listens.
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind((LOOPBACK, 0))
        yield [holder.getsockname()[1] for holder in holders]


def listening(port: int, address: str = LOOPBACK) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0
