"""Probes of TensorFlow."""

import contextlib
import ctypes
import os
import sys
import tempfile
import time
from typing import Any, Dict, Iterator, List

import loaded

Facts = Dict[str, Any]

# DsoLoader::MaybeTryDlopenGPULibraries, in the namespaces that it has had.
_LOADERS = (
    "_ZN15stream_executor8internal9DsoLoader26MaybeTryDlopenGPULibrariesEv",
    "_ZN3tsl8internal9DsoLoader26MaybeTryDlopenGPULibrariesEv",
)


def framework(options: Facts) -> Iterator[Facts]:
    yield {"python": sys.executable, "python_version": sys.version.split()[0], "prefix": sys.prefix}
    import tensorflow as tf

    yield {
        "version": tf.__version__,
        "origin": os.path.realpath(os.path.dirname(tf.__file__)),
        "built_with_cuda": bool(tf.test.is_built_with_cuda()),
    }


def libraries(options: Facts) -> Iterator[Facts]:
    import tensorflow  # noqa: F401

    # TensorFlow and Python search different paths, so only what TensorFlow itself can open counts.
    mode = os.RTLD_NOLOAD if _open_as_tensorflow_does() else 0
    found: Facts = {}
    for soname in options["libraries"]:
        try:
            library = ctypes.CDLL(soname, mode=mode)
        except OSError:
            found[soname] = {"error": _why_not(soname)}
            continue
        found[soname] = {"path": loaded.path_of(library)}
        if soname.startswith("libcudnn"):
            library.cudnnGetVersion.restype = ctypes.c_size_t
            found[soname]["version"] = library.cudnnGetVersion()
    yield {"libraries": found, "library_path": os.environ.get("LD_LIBRARY_PATH", "")}


def _open_as_tensorflow_does() -> bool:
    """Have TensorFlow's loader try every CUDA library. Its public calls stop at a missing driver."""
    with open("/proc/self/maps") as maps:
        paths = {line.split(None, 5)[-1].strip() for line in maps if "libtensorflow_framework" in line}
    for path in paths:
        for symbol in _LOADERS:
            with contextlib.suppress(AttributeError):
                # It returns a C++ Status, through a pointer that the caller passes unseen.
                getattr(ctypes.CDLL(path), symbol)(ctypes.create_string_buffer(256))
                return True
    return False


def _why_not(soname: str) -> str:
    try:
        return "it is at {}, where TensorFlow does not look".format(loaded.path_of(ctypes.CDLL(soname)))
    except OSError as error:
        return str(error)


def _devices(tf: Any, options: Facts) -> List[str]:
    """Where to compute. With GPUs wanted and none found, nowhere: the CPU must not stand in."""
    if not tf.executing_eagerly():
        tf.compat.v1.enable_eager_execution()
    if not options["gpu"]:
        return ["/CPU:0"]
    gpus = tf.config.experimental.list_physical_devices("GPU")
    for gpu in gpus:
        tf.config.experimental.set_memory_growth(gpu, True)
    return ["/GPU:{}".format(index) for index in range(len(gpus))]


def compute(options: Facts) -> Iterator[Facts]:
    import reference
    import tensorflow as tf

    devices = _devices(tf, options)
    yield {"devices": devices}
    tf.config.set_soft_device_placement(False)
    operations = (
        ("matmul", reference.matmul(), tf.matmul),
        ("convolution", reference.convolution(), lambda images, kernel: tf.nn.conv2d(images, kernel, 1, "VALID")),
    )
    for name, (first, second, expected), operation in operations:
        results: Facts = {}
        for device in devices:
            try:
                with tf.device(device):
                    value = operation(tf.constant(first), tf.constant(second))
                results[device] = {
                    "ran_on": value.device,
                    "difference": reference.relative_error(value.numpy(), expected),
                }
            except (tf.errors.OpError, RuntimeError) as error:
                results[device] = {"error": "{}: {}".format(type(error).__name__, error)}
            yield {name: results}


def training(options: Facts) -> Iterator[Facts]:
    import fashion_mnist
    import reference
    import tensorflow as tf

    devices = _devices(tf, options)
    if not devices:
        raise RuntimeError("TensorFlow lists no GPU")
    train_images, train_labels = fashion_mnist.load(options["data"], "train")
    test_images, test_labels = fashion_mnist.load(options["data"], "t10k")
    keras = tf.keras
    # Left to itself, TensorFlow takes the first GPU if it can, as it will for the user's own model.
    model = keras.Sequential(
        [
            keras.layers.Flatten(input_shape=(28, 28)),
            keras.layers.Dense(128, activation="relu"),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(optimizer="adam", loss="sparse_categorical_crossentropy", metrics=["accuracy"])
    started = time.monotonic()
    model.fit(train_images, train_labels, epochs=options["epochs"], batch_size=options["batch_size"], verbose=2)
    seconds = time.monotonic() - started
    predictions = model.predict(test_images, verbose=0)
    yield {
        "accuracy": float((predictions.argmax(axis=1) == test_labels).mean()),
        "seconds": seconds,
        "images": len(train_images),
        "epochs": options["epochs"],
        "ran_on": model(test_images[:1]).device,
    }
    with tempfile.TemporaryDirectory(dir=options["scratch"]) as folder:
        path = os.path.join(folder, "model.h5")
        model.save(path)
        again = keras.models.load_model(path).predict(test_images, verbose=0)
    yield {"reload_difference": reference.relative_error(again, predictions)}
