"""The lab's container images, built with no Docker engine and no public registry."""

import hashlib
import tempfile
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from . import cache, conda, layers, oci
from .errors import LabError
from .process import run
from .registry import Registry
from .tools import CACHE

LAYERS = {
    "shell": layers.shell,
    "python": layers.python,
    "tensorflow": partial(layers.tensorflow, requirement="tensorflow==2.0.0"),
    "tensorflow-gpu": partial(layers.tensorflow, requirement="tensorflow-gpu==2.0.0"),
    "cuda": layers.cuda,
}

IMAGES = {
    "lab/shell:1": ("shell",),
    "lab/python:1": ("shell", "python"),
    "tensorflow/tensorflow:2.0.0-py3": ("shell", "python", "tensorflow"),
    "tensorflow/tensorflow:2.0.0-gpu-py3": ("shell", "python", "tensorflow-gpu", "cuda"),
}


def publish(registry: Registry, name: str) -> str:
    """Push one of IMAGES, building the layers that are not cached. Return its manifest's digest."""
    if name not in IMAGES:
        raise LabError(f"the lab has no image {name}; it has {', '.join(IMAGES)}")
    address = registry.address
    env = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
    if "cuda" in IMAGES[name]:
        env["LD_LIBRARY_PATH"] = f"/{layers.CUDA_LIBRARIES}"
    if any(layer.startswith("tensorflow") for layer in IMAGES[name]):
        env["NO_GCE_CHECK"] = "true"  # Or TensorFlow may probe a cloud's metadata address.
    return oci.push(address, name, [layer(part) for part in IMAGES[name]], env)


def publish_framework(registry: Registry, name: str, packages: list[str], wheels: list[str], scratch: Path) -> str:
    """Push an image with today's Python and these conda and PyPI packages. Nothing of it is cached."""
    prefix = scratch / "root" / layers.PREFIX
    conda.create(prefix, ["python 3.12.*", "libstdcxx", *packages], runs_at=f"/{layers.PREFIX}")
    if wheels:
        site = prefix / "lib/python3.12/site-packages"
        run(find_uv_bin(), "pip", "install", "--no-cache", "--python", prefix / "bin/python", "--target", site, *wheels)
    own = oci.pack(scratch / "root", scratch / "layer.tar")
    env = {"PATH": "/usr/local/bin:/usr/bin", "LD_LIBRARY_PATH": "/usr/local/lib", "NO_GCE_CHECK": "true"}
    return oci.push(registry.address, name, [layer("shell"), own], env)


def layer(name: str) -> oci.Layer:
    def build(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            root = Path(scratch, "root")
            root.mkdir()
            LAYERS[name](root)
            (folder / "digest").write_text(oci.pack(root, folder / "layer.tar").digest)

    folder = CACHE / "layers" / f"{name}-layer"
    # Any edit to the layers' definitions rebuilds them.
    cache.ensure(folder, hashlib.sha256(Path(layers.__file__).read_bytes()).hexdigest(), build)
    return oci.Layer(folder / "layer.tar", (folder / "digest").read_text())
