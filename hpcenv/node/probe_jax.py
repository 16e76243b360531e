"""Probes of JAX."""

import importlib
import os
import pkgutil
import tempfile
from typing import Any, Dict, Iterator, Optional

import cuda_libraries
import probe_python

Facts = Dict[str, Any]


def _plugin() -> Optional[str]:
    """The package that gives JAX its CUDA back end."""
    try:
        folders = importlib.import_module("jax_plugins").__path__
    except ImportError:
        return None
    return next(("jax_plugins." + found[1] for found in pkgutil.iter_modules(folders) if "cuda" in found[1]), None)


def framework(options: Facts) -> Iterator[Facts]:
    yield probe_python.identity()
    import jax

    # Before the plugins, CUDA was built into jaxlib.
    built_in = os.path.isdir(os.path.join(importlib.import_module("jaxlib").__path__[0], "cuda"))
    yield {
        "version": jax.__version__,
        "origin": os.path.realpath(os.path.dirname(jax.__file__)),
        "built_with_cuda": _plugin() is not None or (built_in and jax.__version_info__ < (0, 4, 30)),
    }


def libraries(options: Facts) -> Iterator[Facts]:
    plugin = _plugin()
    load = getattr(importlib.import_module(plugin), "_load_nvidia_libraries", None) if plugin else None
    if load:
        load()
    yield cuda_libraries.report(options["libraries"] if load else [], already_open=False)


def _devices(jax: Any, options: Facts) -> Dict[str, Any]:
    import reference

    if not reference.wants_gpu(options):
        return {"/CPU:0": jax.devices("cpu")[0]}
    try:
        return {"/GPU:{}".format(index): device for index, device in enumerate(jax.devices("gpu"))}
    except RuntimeError as error:
        print(error)
        return {}


def _place(array: Any) -> str:
    (device,) = array.devices()
    return "device:{}:{}".format(device.platform.upper(), device.id)


def _backend(options: Facts) -> Any:
    import arithmetic
    import jax

    devices = _devices(jax, options)

    def convolve(images: Any, kernel: Any) -> Any:
        layouts = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(images, kernel, (1, 1), "VALID", dimension_numbers=layouts)

    def backward(images: Any, kernel: Any, upstream: Any) -> Any:
        _, gradients = jax.vjp(convolve, images, kernel)
        return gradients(upstream)

    def fused(left: Any, right: Any) -> Any:
        return [(jax.numpy.tanh(left) * right).sum(axis=1)]

    return arithmetic.Backend(
        devices=list(devices),
        use=lambda device: jax.default_matmul_precision("highest"),
        put=lambda array, device, dtype: jax.device_put(array, devices[device]).astype(getattr(jax.numpy, dtype)),
        operations={
            "matmul": lambda left, right: [jax.numpy.matmul(left, right)],
            "convolution": lambda images, kernel: [convolve(images, kernel)],
            "backward": backward,
            # Unlike a plain call, this compiles even under JAX_DISABLE_JIT.
            "compiled": lambda left, right: jax.jit(fused).lower(left, right).compile()(left, right),
        },
        place=_place,
        fetch=lambda array: jax.device_get(array).astype("float32"),
    )


def compute(options: Facts) -> Iterator[Facts]:
    import arithmetic

    if os.environ.get("JAX_PLATFORMS") == "cpu":
        yield {"cpu_setting": "JAX_PLATFORMS=cpu"}
    yield from arithmetic.compute(_backend(options), options)


def compiled(options: Facts) -> Iterator[Facts]:
    import arithmetic

    yield from arithmetic.compiled(_backend(options))


def all_reduce(options: Facts) -> Iterator[Facts]:
    import jax
    import numpy as np
    import reference

    devices = list(_devices(jax, options).values())
    parts, expected = reference.summands(len(devices))
    sums = jax.pmap(lambda part: jax.lax.psum(part, "gpus"), "gpus", devices=devices)(np.stack(parts))
    yield {"differences": [reference.relative_error(one, expected) for one in jax.device_get(sums)]}


def between_nodes(options: Facts) -> Iterator[Facts]:
    import collective
    import jax

    yield {"library": "NCCL" if options["gpu"] else "Gloo"}
    if not options["gpu"]:
        # In older releases, processes on the CPU cannot communicate unless this is chosen.
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
    endpoints = options["endpoints"]
    jax.distributed.initialize(endpoints[0], len(endpoints), options["rank"], local_device_ids=[options["local_rank"]])
    # With its backend named, JAX cannot fall back to the CPU.
    backend = "gpu" if options["gpu"] else "cpu"
    copy = jax.pmap(lambda part: part, backend=backend)
    total = jax.pmap(lambda part: jax.lax.psum(part, "ranks"), "ranks", backend=backend)
    yield from collective.measure(
        options,
        lambda array: copy(array[None]).block_until_ready(),
        lambda part: total(part).block_until_ready(),
        lambda sums: jax.device_get(sums)[0],
    )


def training(options: Facts) -> Iterator[Facts]:
    import fashion_mnist
    import jax
    import numpy as np
    import reference

    devices = _devices(jax, options)
    device = devices[reference.first(list(devices))]
    images, labels = fashion_mnist.load(options["data"], "train")
    test_images, test_labels = fashion_mnist.load(options["data"], "t10k")

    def glorot(rows: int, columns: int) -> Any:
        return (np.random.uniform(-1, 1, (rows, columns)) * (6 / (rows + columns)) ** 0.5).astype("float32")

    def predict(weights: Any, batch: Any) -> Any:
        return jax.nn.relu(batch.reshape(-1, 784) @ weights[0] + weights[1]) @ weights[2] + weights[3]

    def loss_of(weights: Any, batch: Any, answers: Any) -> Any:
        return -(jax.nn.log_softmax(predict(weights, batch)) * jax.nn.one_hot(answers, 10)).sum(axis=1).mean()

    def adam(state: Any, count: Any, batch: Any, answers: Any) -> Any:
        weights, means, squares = state
        loss, slopes = jax.value_and_grad(loss_of)(weights, batch, answers)
        each = jax.tree_util.tree_map
        means = each(lambda mean, slope: 0.9 * mean + 0.1 * slope, means, slopes)
        squares = each(lambda square, slope: 0.999 * square + 0.001 * slope**2, squares, slopes)
        rate = 0.001 * (1 - 0.999**count) ** 0.5 / (1 - 0.9**count)
        weights = each(
            lambda weight, mean, square: weight - rate * mean / (square**0.5 + 1e-7), weights, means, squares
        )
        return (weights, means, squares), loss

    start = [glorot(784, 128), np.zeros(128, "float32"), glorot(128, 10), np.zeros(10, "float32")]
    zeros = [np.zeros_like(array) for array in start]
    state, step, steps = jax.device_put((start, zeros, zeros), device), jax.jit(adam), 0.0

    def train(count: int, epochs: int) -> None:
        nonlocal state, steps
        for epoch in range(epochs):
            order = np.random.permutation(count)
            for batch in np.split(order, range(options["batch_size"], count, options["batch_size"])):
                steps += 1
                state, loss = step(state, steps, images[batch], labels[batch])
            print("epoch {}: loss {:.4f}".format(epoch + 1, float(loss)), flush=True)

    seconds = fashion_mnist.time_training(train, len(images), options)
    scores = jax.jit(predict)(state[0], test_images)
    predictions = jax.device_get(scores)
    yield fashion_mnist.score(predictions, test_labels, len(images), options, seconds, _place(scores))
    with tempfile.TemporaryDirectory(dir=options["scratch"]) as folder:
        path = os.path.join(folder, "model.npz")
        np.savez(path, *jax.device_get(state[0]))
        with np.load(path) as saved:
            weights = jax.device_put([saved[name] for name in saved.files], device)
    again = jax.device_get(jax.jit(predict)(weights, test_images))
    yield {"reload_difference": reference.relative_error(again, predictions)}
