"""Test problems with answers worked out on the CPU by NumPy, in double precision, apart from any framework."""

from typing import Any, Callable, Dict, Iterator, List, Tuple

import numpy as np


def _random(seed: int, *shape: int) -> Any:
    return np.random.RandomState(seed).standard_normal(shape).astype("float32")


def matmul() -> Tuple[Any, Any, Any]:
    left, right = _random(1, 512, 384), _random(2, 384, 256)
    return left, right, np.dot(left.astype("float64"), right)


def convolution() -> Tuple[Any, Any, Any]:
    """NHWC images, a 3x3 HWIO kernel, and their unpadded convolution at stride 1."""
    images, kernel = _random(3, 8, 32, 32, 16), _random(4, 3, 3, 16, 32)
    exact = images.astype("float64")
    answer = sum(np.dot(exact[:, y : y + 30, x : x + 30], kernel[y, x]) for y in range(3) for x in range(3))
    return images, kernel, answer


def relative_error(found: Any, expected: Any) -> float:
    """The largest difference, as a share of the largest expected value. NaN if any result is."""
    return float(np.max(np.abs(found - expected)) / np.max(np.abs(expected)))


def summands(count: int) -> Tuple[List[Any], Any]:
    """One array for each GPU, and their sum."""
    parts = [_random(10 + index, 1024, 1024) for index in range(count)]
    return parts, sum(part.astype("float64") for part in parts)


def first(devices: List[str]) -> str:
    if not devices:
        raise RuntimeError("the framework lists no GPU")
    return devices[0]


def compare(devices: List[str], run: Callable[[str, str, Any, Any], Tuple[str, Any]]) -> Iterator[Dict[str, Any]]:
    """The facts of both problems on each device. `run` returns where it really ran, and its answer."""
    yield {"devices": devices}
    for name, (left, right, expected) in (("matmul", matmul()), ("convolution", convolution())):
        results: Dict[str, Any] = {}
        for device in devices:
            try:
                ran_on, answer = run(name, device, left, right)
                results[device] = {"ran_on": ran_on, "difference": relative_error(answer, expected)}
            except Exception as error:
                results[device] = {"error": "{}: {}".format(type(error).__name__, error)}
            yield {name: results}
