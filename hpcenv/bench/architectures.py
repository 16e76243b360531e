"""The models as lists of layers, from which every framework builds the same network on the node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Layer = dict[str, Any]
Shape = tuple[int, int]
"""The number of channels, and the side of the square image, which is 0 once it is flat."""

_RELU: Layer = {"op": "relu"}
_NORM: Layer = {"op": "norm"}
_FLATTEN: Layer = {"op": "flatten"}
_MEAN: Layer = {"op": "mean"}


def _conv(size: int, kernel: int, stride: int = 1, *, same: bool = True, bias: bool = True) -> Layer:
    pad = kernel // 2 if same else 0
    return {"op": "conv", "size": size, "kernel": kernel, "stride": stride, "pad": pad, "bias": bias}


def _pool(kernel: int, stride: int, *, same: bool = False) -> Layer:
    return {"op": "pool", "kernel": kernel, "stride": stride, "pad": kernel // 2 if same else 0}


def _dense(size: int) -> Layer:
    return {"op": "dense", "size": size}


def _dropout(rate: float) -> Layer:
    return {"op": "dropout", "rate": rate}


def _head(first: int, second: int) -> list[Layer]:
    return [_FLATTEN, _dense(first), _RELU, _dropout(0.5), _dense(second), _RELU, _dropout(0.5)]


def _inception(size1: int, reduce3: int, size3: int, reduce5: int, size5: int, pooled: int) -> Layer:
    branches = [
        [_conv(size1, 1), _RELU],
        [_conv(reduce3, 1), _RELU, _conv(size3, 3), _RELU],
        [_conv(reduce5, 1), _RELU, _conv(size5, 5), _RELU],
        [_pool(3, 1, same=True), _conv(pooled, 1), _RELU],
    ]
    return {"op": "concat", "branches": branches}


def _resnet(depths: Sequence[int], *, bottleneck: bool) -> list[Layer]:
    """He and others, 2015, with a bottleneck's stride on its 3x3 convolution."""

    def normed(size: int, kernel: int, stride: int = 1) -> list[Layer]:
        return [_conv(size, kernel, stride, bias=False), _NORM]

    layers = [*normed(64, 7, 2), _RELU, _pool(3, 2, same=True)]
    channels = 64
    for stage, depth in enumerate(depths):
        width = 64 * 2**stage
        size = width * 4 if bottleneck else width
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            if bottleneck:
                main = [*normed(width, 1), _RELU, *normed(width, 3, stride), _RELU, *normed(size, 1)]
            else:
                main = [*normed(width, 3, stride), _RELU, *normed(size, 3)]
            shortcut = normed(size, 1, stride) if size != channels else []
            layers += [{"op": "add", "branches": [main, shortcut]}, _RELU]
            channels = size
    return [*layers, _MEAN]


def _vgg16() -> list[Layer]:
    """With batch normalisation and dropout, as in Paddle's Fluid benchmark. Nothing follows the second dense layer."""
    layers: list[Layer] = []
    for size, rates in ((64, [0.3]), (128, [0.4]), (256, [0.4, 0.4]), (512, [0.4, 0.4]), (512, [0.4, 0.4])):
        for rate in rates:
            layers += [_conv(size, 3), _NORM, _RELU, _dropout(rate)]
        layers += [_conv(size, 3), _NORM, _RELU, _pool(2, 2)]
    return [*layers, _dropout(0.5), _FLATTEN, _dense(512), _NORM, _RELU, _dropout(0.5), _dense(512)]


_DENSE = [_FLATTEN, _dense(512), _RELU, _dense(256), _RELU, _dense(128), _RELU]
# As in TensorFlow's "Deep MNIST" tutorial.
_LENET = [_conv(32, 5), _RELU, _pool(2, 2), _conv(64, 5), _RELU, _pool(2, 2)]
_LENET += [_FLATTEN, _dense(1024), _RELU, _dropout(0.5)]
# The single-tower version of Krizhevsky, 2014.
_ALEXNET = [_conv(64, 11, 4), _RELU, _pool(3, 2), _conv(192, 5), _RELU, _pool(3, 2)]
_ALEXNET += [_conv(384, 3), _RELU, _conv(256, 3), _RELU, _conv(256, 3), _RELU, _pool(3, 2), *_head(4096, 4096)]
# The "fast" version of Sermanet and others, 2013.
_OVERFEAT = [_conv(96, 11, 4, same=False), _RELU, _pool(2, 2), _conv(256, 5, same=False), _RELU, _pool(2, 2)]
_OVERFEAT += [_conv(512, 3), _RELU, _conv(1024, 3), _RELU, _conv(1024, 3), _RELU, _pool(2, 2), *_head(3072, 4096)]
# Szegedy and others, 2014, with no auxiliary heads and no local response normalisation.
_HALVE = _pool(3, 2, same=True)
_GOOGLENET = [_conv(64, 7, 2), _RELU, _HALVE, _conv(64, 1), _RELU, _conv(192, 3), _RELU, _HALVE]
_GOOGLENET += [_inception(64, 96, 128, 16, 32, 32), _inception(128, 128, 192, 32, 96, 64), _HALVE]
_GOOGLENET += [_inception(192, 96, 208, 16, 48, 64), _inception(160, 112, 224, 24, 64, 64)]
_GOOGLENET += [_inception(128, 128, 256, 24, 64, 64), _inception(112, 144, 288, 32, 64, 64)]
_GOOGLENET += [_inception(256, 160, 320, 32, 128, 128), _HALVE]
_GOOGLENET += [_inception(256, 160, 320, 32, 128, 128), _inception(384, 192, 384, 48, 128, 128), _MEAN, _dropout(0.4)]


@dataclass(frozen=True)
class Architecture:
    body: list[Layer]
    data: str
    """The data set that it uses by default."""
    min_side: int = 1
    """The side of the smallest image that it accepts."""
    crop: int = 224
    """The side to which photographs are cropped."""

    def layers(self, shape: Shape, classes: int) -> list[Layer]:
        return _sized([*self.body, _dense(classes)], shape)[0]


MODELS = {
    "dense": Architecture(_DENSE, "mnist"),
    "lenet": Architecture(_LENET, "mnist"),
    "alexnet": Architecture(_ALEXNET, "imagenet", min_side=57),
    "googlenet": Architecture(_GOOGLENET, "imagenet"),
    "overfeat": Architecture(_OVERFEAT, "imagenet", min_side=71, crop=231),
    "resnet": Architecture(_resnet((2, 2, 2, 2), bottleneck=False), "imagenet"),
    "resnet50": Architecture(_resnet((3, 4, 6, 3), bottleneck=True), "imagenet"),
    "vgg16": Architecture(_vgg16(), "cifar10", min_side=32),
}


def _sized(layers: Sequence[Layer], shape: Shape) -> tuple[list[Layer], Shape]:
    """Add to each layer its number of inputs and whether they are flat. Return the layers and the output's shape."""
    sized = []
    channels, side = shape
    for layer in layers:
        sized.append(layer | {"inputs": channels, "flat": not side})
        if "branches" in layer:
            branches, shapes = zip(*(_sized(branch, (channels, side)) for branch in layer["branches"]), strict=True)
            sized[-1]["branches"] = branches
            channels, side = shapes[0]
            if layer["op"] == "concat":
                channels = sum(size for size, _ in shapes)
        elif "kernel" in layer:
            side = (side + 2 * layer["pad"] - layer["kernel"]) // layer["stride"] + 1
        elif layer["op"] == "flatten":
            channels, side = channels * side * side, 0
        elif layer["op"] in ("mean", "dense"):
            side = 0
        channels = layer.get("size", channels)
    return sized, (channels, side)
