"""The models' sizes, worked out from their published descriptions."""

import pytest

from hpcenv.bench import plans
from hpcenv.bench.architectures import MODELS
from hpcenv.errors import InputError
from hpcenv.spec.bench import Case
from tests.model_sizes import PARAMETERS


def count(layers):
    total = 0
    for layer in layers:
        total += sum(map(count, layer.get("branches", ()))) + 2 * layer["inputs"] * (layer["op"] == "norm")
        total += layer.get("size", 0) * (layer["inputs"] * layer.get("kernel", 1) ** 2 + layer.get("bias", True))
    return total


def layers_of(model, data=None):
    return plans.work_of(Case(model=model, batch_size=2, data=data or MODELS[model].data), None)["layers"]


@pytest.mark.parametrize("model", MODELS)
def test_parameter_counts(model):
    assert count(layers_of(model)) == PARAMETERS[model]


def test_vgg16_layer_for_layer():
    def block(size, *rates):
        return "".join(f"conv{size} norm relu {f'dropout{rate} ' if rate else ''}" for rate in rates) + "pool "

    expected = block(64, 0.3, 0) + block(128, 0.4, 0) + block(256, 0.4, 0.4, 0) + 2 * block(512, 0.4, 0.4, 0)
    expected += "dropout0.5 flatten dense512 norm relu dropout0.5 dense512 dense102"
    layers = layers_of("vgg16", "flowers")
    assert " ".join(f"{one['op']}{one.get('size', one.get('rate', ''))}" for one in layers) == expected
    assert layers[-6]["inputs"] == 512 * 7 * 7


def test_small_images_are_padded_or_refused():
    assert layers_of("vgg16", "mnist")[-6]["inputs"] == 512
    with pytest.raises(InputError, match="alexnet needs images of at least"):
        layers_of("alexnet", "cifar10")
