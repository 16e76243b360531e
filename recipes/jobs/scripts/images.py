"""The examples' data, from $HPCENV_DATA: Fashion-MNIST's four files, or TFRecords of CIFAR-10 or ImageNet.

It needs only NumPy and, for encoded images, Pillow. Images are flattened, because the model has only dense layers.
"""

import glob
import gzip
import io
import itertools
import os
import struct
import sys
from typing import Any, Dict, Iterator, List, Tuple

import numpy as np

FOLDER = os.environ["HPCENV_DATA"]
STEPS = int(os.environ.get("STEPS", "300"))
BATCH = 64
Batch = Tuple[Any, Any]


def _files(*patterns: str) -> List[str]:
    return sorted({path for one in patterns for path in glob.glob(os.path.join(glob.escape(FOLDER), one))})


IS_FASHION = bool(_files("train-images-idx3-ubyte.gz"))
IS_IMAGENET = not IS_FASHION and not _files("*cifar*", "train.tfrecords")
SIDE = 64 if IS_IMAGENET else 32
FEATURES = 28 * 28 if IS_FASHION else SIDE * SIDE * 3
# ImageNet's labels start at 1.
CLASSES = 1001 if IS_IMAGENET else 10


def _varint(stream: io.BytesIO) -> int:
    value = shift = 0
    while True:
        byte = stream.read(1)[0]
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            return value


def _fields(message: bytes) -> List[Tuple[int, Any]]:
    """Parse a protocol buffer message into its numbered fields."""
    stream, found = io.BytesIO(message), []
    while stream.tell() < len(message):
        number, kind = divmod(_varint(stream), 8)
        found.append((number, _varint(stream) if kind == 0 else stream.read(_varint(stream) if kind == 2 else 4)))
    return found


def _records(path: str) -> Iterator[Dict[bytes, Any]]:
    """The first value of each feature of each tf.train.Example."""
    with open(path, "rb") as stream:
        for head in iter(lambda: stream.read(12), b""):
            example = stream.read(struct.unpack("<Q", head[:8])[0] + 4)[:-4]
            entries = (dict(_fields(entry)) for _, entry in _fields(_fields(example)[0][1]))
            lists = {
                entry[1]: _fields(feature[0][1]) for entry in entries for feature in [_fields(entry[2])] if feature
            }
            yield {name: values[0][1] for name, values in lists.items() if values}


def _decoded(record: Dict[bytes, Any]) -> Batch:
    label = record[b"image/class/label" if b"image/class/label" in record else b"label"]
    label = label if isinstance(label, int) else _varint(io.BytesIO(label))
    if b"image/encoded" not in record:
        return np.frombuffer(record[b"image"], np.uint8), label
    from PIL import Image

    image = Image.open(io.BytesIO(record[b"image/encoded"])).convert("RGB").resize((SIDE, SIDE))
    return np.asarray(image).reshape(-1), label


def _examples(training: bool) -> Iterator[Batch]:
    if IS_FASHION:
        start = os.path.join(FOLDER, "train" if training else "t10k")
        with gzip.open(start + "-images-idx3-ubyte.gz") as pixels, gzip.open(start + "-labels-idx1-ubyte.gz") as labels:
            images = np.frombuffer(pixels.read(), np.uint8, offset=16).reshape(-1, FEATURES)
            return zip(images, np.frombuffer(labels.read(), np.uint8, offset=8))
    files = _files("*train*") if training else _files("*test*", "*validation*", "*eval*")
    if not files:
        sys.exit(FOLDER + " has no Fashion-MNIST files, and no TFRecords named train and test or validation")
    return (_decoded(record) for path in files for record in _records(path))


def _stacked(examples: Iterator[Batch], count: int) -> Batch:
    images, labels = zip(*itertools.islice(examples, count))
    return np.stack(images).astype("float32") / 255, np.array(labels, "int64")


def batches(rank: int = 0, size: int = 1) -> Iterator[Batch]:
    """STEPS batches from this worker's share of the training set."""
    endless = itertools.chain.from_iterable(_examples(True) for _ in itertools.count())
    share = itertools.islice(endless, rank, None, size)
    return (_stacked(share, BATCH) for _ in range(STEPS))


def test_set() -> Batch:
    return _stacked(_examples(False), 2000)


def conclude(scores: Any, labels: Any) -> None:
    """Print the accuracy. With the included data, fail if it is below the minimum that `hpcenv verify` uses."""
    accuracy = float((scores.argmax(axis=1) == labels).mean())
    print("accuracy {:.3f}".format(accuracy))
    if IS_FASHION and accuracy < 0.7:
        sys.exit("this accuracy is too low for Fashion-MNIST")
