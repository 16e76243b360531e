"""Keep a small store as this version writes it: python -m tests.stores.make NUMBER

Do so once for each release that changes a format. Its own folder is written as @ROOT@, for the test to fill in.
"""

import os
import re
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import hpcenv
from hpcenv.provision import tarball
from tests.channel import write_channel
from tests.serving import serving

PACKAGES = {
    "greeter 1.0": ([], {"bin/greet": "#!/bin/sh\necho one\n"}),
    "greeter 2.0": ([], {"bin/greet": "#!/bin/sh\necho two\n"}),
    "python 3.0": ([], {"bin/python": '#!/bin/sh\nexec /usr/bin/python3 "$@"\n'}),
}


def fill(root: Path, url: str) -> None:
    Path("site.yaml").write_text(f"mirrors: {{conda: '{url}'}}\nvariables: {{PLACE: here}}\n")
    os.environ.update(HPCENV_HOME=f"{root}/home", HPCENV_CACHE=f"{root}/cache", HPCENV_SITE=f"{root}/site.yaml")
    for version in (1, 2):
        Path("tool.yaml").write_text(f"conda: [python, greeter={version}]\nvariables: {{MOOD: good}}\n")
        hpcenv.create("tool.yaml")
    hpcenv.verify_environments(["tool"], local=True)
    hpcenv.submit("tool", ["sh", "-c", "greet; exit 3"], local=True, wait=True)
    Path("own.py").write_text("def make_step(batch_size, device):\n    return lambda: sum(range(batch_size))\n")
    hpcenv.run_benchmark(["tool"], script="own.py", num_batches=3, local=True)
    hpcenv.export_benchmarks("pool.json")
    hpcenv.export_environment("tool", "tool.tar")


def without_paths(export: Path, scratch: str) -> None:
    """An import reads none of the paths that its description holds."""
    with tarball.open_export(export) as reader:
        texts = {name: reader.text(name).replace(scratch, "/root-of-store") for name in reader.sums if "/" not in name}
        files = {name: Path(scratch, "cache", Path(name).name) for name in reader.sums if "/" in name}
        for name, path in files.items():
            reader.copy(name, path)
    tarball.write(export, texts, files, hpcenv.Progress())


def main(number: str) -> None:
    target = Path(__file__).parent / number
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(root := Path(scratch))
        write_channel(root / "mirror/conda-forge", PACKAGES)
        with serving(root / "mirror") as url:
            fill(root, url)
        without_paths(root / "tool.tar", scratch)
        shutil.copytree(root, target, ignore=shutil.ignore_patterns("cache", "mirror", "*.py", ".salt"))
    for path in (path for path in target.rglob("*") if path.is_file() and path.suffix != ".tar"):
        text = path.read_text().replace(scratch, "@ROOT@")
        path.chmod(path.stat().st_mode | 0o644)
        path.write_text(re.sub(rf"\b{re.escape(socket.gethostname())}\b", "login1", text))
    for path in target.glob("home/nodes/*"):
        path.rename(path.with_stem("login1"))


if __name__ == "__main__":
    main(sys.argv[1])
