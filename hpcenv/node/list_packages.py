"""Print this Python's path and packages as JSON. On one older than 3.6, the annotations are a syntax error."""

import glob
import json
import os
import re
import sys
from typing import Dict, Iterator


def packages() -> Iterator[Dict[str, str]]:
    """Read from the names of the metadata folders, since an image may have neither pip nor setuptools."""
    for folder in filter(os.path.isdir, sys.path):
        for entry in sorted(os.listdir(folder)):
            match = re.fullmatch(r"([^-]+)-(\d[^-]*)(-py.*)?\.(dist|egg)-info", entry)
            if match:
                yield {
                    "name": re.sub(r"[_.]+", "-", match.group(1)).lower(),
                    "version": match.group(2),
                    "manager": "pip",
                }


if __name__ == "__main__":
    # The first on the path is the one that is imported.
    winners: Dict[str, Dict[str, str]] = {}
    for package in packages():
        winners.setdefault(package["name"], package)
    cuda = bool(glob.glob("/usr/local/cuda*/lib64/libcudart.so*"))
    print(json.dumps({"python": sys.executable, "cuda": cuda, "packages": [winners[name] for name in sorted(winners)]}))
