import pytest

import hpcenv
from hpcenv import InputError
from hpcenv.cuda.module_names import module_misfits
from hpcenv.cuda.tables import stack_for
from tests.builds import TENSORFLOW

pytestmark = pytest.mark.usefixtures("home")
FITTING = ("cuda/10.0.130-fasrc01", "cudnn/7.4.1.5_cuda10.0-fasrc01")


@pytest.mark.parametrize(
    ("options", "cuda", "modules"),
    [
        ({}, "conda", ()),
        ({"modules": ["gcc/9"]}, "conda", ("gcc/9",)),
        ({"site": "fasrc-2019"}, "modules", FITTING),
        ({"site": "fasrc-2019", "cuda": "conda"}, "conda", ()),
        ({"site": "fasrc-2019", "modules": ["cudnn/7.4"]}, "modules", FITTING),
        ({"modules": ["CUDA/10.0.130"]}, "modules", ("CUDA/10.0.130",)),
        ({"cuda": "modules"}, "modules", ("cuda/10.0", "cudnn")),
    ],
)
def test_where_cuda_comes_from(options, cuda, modules):
    plan = hpcenv.plan("tf2.0_cuda10", **options)
    assert (plan.cuda, plan.modules, plan.pinned) == (cuda, modules, True)
    assert ("cudatoolkit" in [package.name for package in plan.packages]) == (cuda == "conda")


def test_cuda_10_1_is_refused_with_the_reason_and_the_modules_that_fit(home):
    modules = ["python/3.6.3-fasrc02", "cuda/10.1.243-fasrc01", "cudnn/7.6.5.32_cuda10.1-fasrc01"]
    with pytest.raises(InputError, match=r"needs CUDA 10\.0 .* is CUDA 10\.1 .* libcudart\.so\.10\.0") as caught:
        hpcenv.create("tf2.0_cuda10", modules=modules, site="fasrc-2019")
    assert all(module in caught.value.fix for module in FITTING)
    assert not home.exists()
    assert hpcenv.plan("tf2.0_cpu", modules=modules).cuda is None


@pytest.mark.parametrize(
    ("module", "fits"),
    [
        ("cuda/10.0", True),
        ("cuda", True),
        ("libs/CUDA/9.2.88", False),
        ("cuda10.1/toolkit/10.1.243", False),
        ("cuDNN/7.6.4.38-CUDA-10.0.130", True),
        ("cudnn/7.3.1", False),
        ("cudnn/8.0.5", False),
        ("barracuda/11.2", True),
    ],
)
def test_what_a_modules_name_gives_away(module, fits):
    assert (module_misfits(stack_for(TENSORFLOW), [module]) == []) == fits


def test_pins_are_dropped_when_the_request_differs(write):
    plan = hpcenv.plan(write("more.yaml", "environment: tf2.0_cpu\nconda: [tqdm >=4]\n"))
    versions = {package.name: package.version for package in plan.packages}
    assert not plan.pinned
    assert (versions["tqdm"], versions["tensorflow"], versions["six"]) == (">=4", "==2.0", "*")
