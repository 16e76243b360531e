"""Cut the shipped subset from the full Fashion-MNIST: python tools/make_subset.py FOLDER"""

import gzip
import sys
from pathlib import Path

from hpcenv.verify.data import FILES, SUBSET

COUNTS = {"train": 4000, "t10k": 1000}


def first_items(idx: bytes, count: int) -> bytes:
    """An IDX file is four bytes of type, four for each dimension, then its items."""
    header = 4 + 4 * idx[3]
    item_size = (len(idx) - header) // int.from_bytes(idx[4:8])
    return idx[:4] + count.to_bytes(4) + idx[8 : header + count * item_size]


if __name__ == "__main__":
    for name in FILES:
        whole = gzip.decompress(Path(sys.argv[1], name).read_bytes())
        part = first_items(whole, COUNTS[name.partition("-")[0]])
        (SUBSET.folder / name).write_bytes(gzip.compress(part, mtime=0))
