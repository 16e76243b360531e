"""`check` and solving for a target, from the tables alone."""

import pytest

import hpcenv
from hpcenv import HpcenvError, imagined_target
from hpcenv.cuda import tables
from hpcenv.cuda.targets import join
from hpcenv.spec.target import NodeKind

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def recipe(write):
    """A shipped recipe by its name, or a file with these conda packages and, after a semicolon, PyPI ones."""

    def named(text):
        if ";" not in text:
            return text
        conda, pip = (part.split() for part in text.split(";"))
        return write("mine.yaml", f"conda: {['python', *conda]}\npip: {pip}\n")

    return named


@pytest.mark.parametrize(
    ("subject", "gpu", "driver", "failed", "warned"),
    [
        ("tf2.0_cuda10", "v100", "418.87", "", ""),
        ("tf2.0_cuda10", "a100", "535", "gpu-cuda gpu-cudnn", ""),
        ("tf2.0_cuda10", "v100", "396.26", "driver", ""),
        ("tf2.0_cuda10", "k10", "418.87", "gpu-kernels", ""),
        ("tf2.0_cuda10", "v100", None, "", "driver"),
        ("tf2.0_cuda10", "rtx6000", "535", "", "gpu-cuda gpu-cudnn"),
        ("tf2.0_cuda10", "mi250x", None, "vendor", ""),
        ("tf2.0_cpu", "v100", "418.87", "gpu-build", ""),
        ("tf20_gpu", "a100", "535", "gpu-cuda gpu-cudnn", ""),
        ("pytorch_image", "p100", "535", "gpu-kernels", ""),
        (";torch==2.11.0", "v100", "580", "gpu-cuda gpu-cudnn gpu-kernels", ""),
        (";torch==2.11.0", "h100", "535", "driver", ""),
        (";torch==2.11.0", "h100", "580.65.06", "", ""),
        ("cudatoolkit=11.8;torch==2.11.0", "h100", "590", "", ""),
        (";torch==2.10.0", "a100", "525.60.13", "", ""),
        (";torch==2.11.0+cu126", "v100", "535", "", ""),
        (";torch==2.11.0+cu128", "v100", "570", "gpu-cudnn gpu-kernels", ""),
        (";torch==2.7.1+cu118", "a100", "470", "", ""),
        (";torch==2.7.1+cu121", "a100", "470", "driver", "gpu-cudnn gpu-kernels"),
        (";torch==2.10.0+cpu", "a100", "570", "gpu-build", ""),
        (";torch==9.0", "h100", "590", "", "driver gpu-cuda gpu-cudnn gpu-kernels"),
        (";jax[cuda13]", "v100", "535", "driver gpu-cuda gpu-cudnn gpu-kernels", ""),
        (";jax[cpu]", "v100", "535", "gpu-build", ""),
        ("pytorch-gpu cuda-version=13;", "v100", "535", "driver gpu-cuda", "gpu-cudnn gpu-kernels"),
        ("cudatoolkit=10.1 cudnn=7.6;tensorflow-gpu==2.0", "v100", "440", "cuda", ""),
        ("cudatoolkit=11.8 cudnn=8.1;tensorflow==2.12", "v100", "535", "cudnn", ""),
        (";tensorflow-gpu==2.0", "v100", "440", "cuda", "gpu-cudnn"),
        (";tensorflow[and-cuda]==2.21 nvidia-cudnn-cu12>=9.11", "v100", "535", "gpu-cudnn", ""),
        ("cudatoolkit=10.0 cudnn=7.6;tensorflow==2.0", "v100", "440", "gpu-build", ""),
        ("cudatoolkit=11.8 cudnn=8.9;tensorflow-cpu==2.13.0", "a100", "535", "gpu-build", ""),
        ("cuda-version=12.9 cudnn=9.10;jax[cpu]", "a100", "580", "gpu-build", ""),
        ("cuda-version=12.9 cudnn=9.10;tensorflow==2.20.0", "a100", "580", "cuda", ""),
        ("cuda-toolkit cuda-version=12.6 cudnn=9.10;jax[cuda12-local]", "a100", "580", "", "cuda"),
        ("python=3.8;torch", "b200", "595", "gpu-cuda gpu-kernels", "gpu-cudnn"),
        ("tensorflow-gpu=2.0;", "a100", "535", "gpu-cuda", "gpu-cudnn gpu-kernels"),
        (";tensorflow[and-cuda]==2.20.0 torch==2.11.0", "a100", "535", "driver:pytorch", ""),
        (";tensorflow-cpu==2.20.0 torch==2.11.0", "a100", "535", "driver", ""),
        (";torchvision lightning", "v100", "535", "", ""),
        (";transformers", "v100", "535", "", "gpu-build"),
        # Wheels that hold CUDA themselves, and wheels with none.
        (";torch==1.11.0", "v100", "470", "", ""),
        (";torch==1.11.0", "t4", "470", "", ""),
        (";torch==1.11.0", "a100", "535", "gpu-cuda gpu-cudnn gpu-kernels", ""),
        (";torch==1.11.0+cu113", "a100", "535", "", ""),
        (";torch==1.13.1", "h100", "535", "gpu-cuda gpu-kernels", "gpu-cudnn"),
        (";torch==2.9.1", "gb200", "580", "gpu-build", ""),
        (";torch==2.9.1+cu128", "gh200", "570", "", ""),
        (";torch==2.12.1", "gb10", "580", "", ""),
        (";jax[cuda12]==0.8.0", "gh200", "570", "", ""),
        (";tensorflow[and-cuda]==2.19.0", "gh200", "570", "gpu-build", ""),
        # Extras that a release lacks, or that bring the wrong cuDNN.
        (";jax[cuda13]==0.6.2", "h100", "580", "gpu-build", ""),
        (";tensorflow[and-cuda]==2.12.0", "a100", "535", "", ""),
        (";jax[cuda12]==0.4.23", "a100", "535", "cudnn", ""),
        (";jax[cuda12]==0.4.23 nvidia-cudnn-cu12<9", "a100", "535", "", ""),
        (";jax[cuda12]==0.4.35", "v100", "535", "", ""),
        (";jax[cuda12]==0.11.2 nvidia-cudnn-cu12==9.8.0.87", "a100", "535", "cudnn", ""),
        # PTX, and crashes despite it.
        (";tensorflow[and-cuda]==2.15.1", "h100", "535.183", "", "gpu-kernels"),
        (";jax[cuda12]==0.5.3", "b200", "570.124", "", "gpu-kernels"),
        ("tf2.18_gpu", "5080", "580", "gpu-kernels", "gpu-cuda gpu-cudnn"),
        ("tf2.22_gpu", "5080", "580", "", "gpu-kernels"),
        # Drivers that do not know the card.
        (";torch==2.7.1", "p100", "590.48", "driver", ""),
        (";torch==2.0.1", "k80", "535", "driver", ""),
        (";torch==2.9.1", "b200", "550", "driver", ""),
        # Releases that are newer than the tables, and other people's builds.
        (";torch==2.16.99", "h100", "595", "", "gpu-kernels"),
        (";torch==2.16.99", "v100", "580", "gpu-cuda gpu-cudnn gpu-kernels", ""),
        (";tensorflow[and-cuda]==2.21 nvidia-cudnn-cu12==9.99.0.1", "t4", "580", "", "gpu-cudnn"),
        (";torch==2.11.0+site", "v100", "535", "", "driver gpu-cuda gpu-cudnn gpu-kernels"),
        ("pytorch=2.9=cuda130*;", "v100", "580", "gpu-cuda", "gpu-cudnn gpu-kernels"),
        ("pytorch-gpu=1.12;", "a100", "535", "", "driver gpu-cuda gpu-cudnn gpu-kernels"),
        ("cudatoolkit=11.8 cudnn=8.9;paddlepaddle-gpu==2.6.2", "a100", "535", "", "gpu-kernels"),
        ("cudatoolkit=10.2 cudnn=7.6;paddlepaddle-gpu==2.4.2", "a100", "535", "gpu-cuda gpu-cudnn", "gpu-kernels"),
        # Other packages with a CUDA or a torch of their own.
        (";cupy-cuda13x", "v100", "580", "gpu-cuda:cupy-cuda13x", "gpu-build"),
        (";torch==2.10.0 cupy-cuda12x", "a100", "535", "", ""),
        (";torch==2.10.0 cupy-cuda13x", "a100", "580", "", "companion:cupy-cuda13x"),
        (";torch==2.9.1 onnxruntime-gpu==1.28.0", "a100", "535", "driver:onnxruntime-gpu", "companion:onnxruntime-gpu"),
        (";torch==2.9.1 torchvision==0.25.0", "a100", "535", "companion:torchvision", ""),
        (";torch==2.1.2 numpy==2.1.0", "a100", "535", "", "companion:numpy"),
        (";torch==2.3.0 numpy==2.1.0", "a100", "535", "", ""),
        (";tensorflow[and-cuda]==2.21.0 numpy==2.6.0", "a100", "580", "", "companion:numpy"),
        (";tensorflow[and-cuda]==2.21.0 numpy==2.5.5", "a100", "580", "", ""),
        (";torch==2.9.1+cu126 torchaudio==2.9.1", "p100", "535", "", ""),
        (";torch==1.12.1+cu113 torchvision==0.13.1+cu116", "a100", "535", "companion:torchvision", ""),
        (";torch==1.12.1+cu113 torchvision==0.13.1+cu113", "a100", "535", "", ""),
        (";torch==2.5.1+cu121 torchvision==0.20.1+cu124", "a100", "550", "", ""),
        (";torch==2.5.1+cu121 torchvision==0.20.1+cu118", "a100", "550", "companion:torchvision", ""),
        (";torch==2.5.1+cu121 torchaudio==2.5.1+cu124", "a100", "550", "companion:torchaudio", ""),
        ("cudatoolkit=11.8 cudnn=8.8;jax==0.4.13 jaxlib==0.4.13+cuda11.cudnn86", "a100", "535", "", "gpu-kernels"),
        ("cudatoolkit=11.8 cudnn=8.8;jax==0.4.8 jaxlib==0.4.7+cuda12", "t4", "535", "companion:jaxlib", "gpu-kernels"),
        (";torch torchvision==0.20.1", "a100", "535", "", ""),
        (";torch torchvision==0.20.1", "b200", "580", "gpu-cuda gpu-kernels", "gpu-cudnn"),
        # Forward-compatibility libraries.
        ("cuda-compat=13.0;torch==2.12.1", "l40s", "550.144", "", ""),
        ("cuda-compat=13.0;torch==2.12.1", "l40s", "595", "", ""),
        ("cuda-compat=13.0;torch==2.12.1", "rtx4090", "550.144", "driver", ""),
        ("cuda-compat=13.0;torch==2.12.1", "a6000", "550.144", "driver", ""),
        ("cuda-compat=13.0;torch==2.12.1", "a100", "470.256", "driver", ""),
        ("cuda-compat=13.0;torch==2.12.1", "8.0", "550.144", "", "driver"),
        ("cuda-compat=12.9;torch==2.12.1", "a100", "535", "driver", ""),
        ("cuda-compat;torch==2.12.1", "a100", "535", "", "driver"),
        ("cuda-compat=13.1;torch==2.10.0", "v100", "535", "driver", ""),
        ("cuda-compat=12.4;torch==2.6.0", "a100", "470.256", "", ""),
        ("cuda-compat=12.4;tensorflow[and-cuda]==2.15.1", "h100", "525.147", "", "gpu-kernels"),
        # An image's tag passes nothing.
        ("tensorflow_gpu_image", "a100", "550", "", "cuda"),
        ("pytorch_image", "a100", "550", "", "cuda"),
        ("tf2.4_gpu", "a40", "450.80.02", "", ""),
        ("tf2.11_gpu", "h100", "535", "", "gpu-cuda gpu-cudnn gpu-kernels"),
        ("tf2.19_gpu", "b200", "535", "driver", "gpu-cuda gpu-cudnn gpu-kernels"),
        ("tf2.15_gpu", "k80", "470", "driver gpu-cuda gpu-cudnn gpu-kernels", ""),
    ],
)
def test_a_stack_against_a_card_and_driver(recipe, subject, gpu, driver, failed, warned):
    result = hpcenv.check(recipe(subject), target=imagined_target(gpu=gpu, driver=driver))
    checks = result.reports[0].checks
    assert [check.id for check in checks if check.status == "fail"] == failed.split()
    assert [check.id for check in checks if check.status == "warn"] == warned.split()
    assert result.ok == (not failed)
    assert all(check.fix for check in checks if check.status in ("warn", "fail"))


def test_the_command_exits_1_on_a_misfit_of_modules_or_glibc(cli):
    for flags, id in ((["--module", "cuda/10.1.243-fasrc01"], "cuda"), (["--glibc", "2.5"], "glibc")):
        answer = cli("check", "tf2.0_cuda10", "--gpu", "v100", "--driver", "418.87", *flags, "--json")
        assert answer.status == 1
        assert [check["id"] for check in answer.json["reports"][0]["checks"] if check["status"] == "fail"] == [id]
    assert cli("check", "tf2.0_cuda10", "--driver", "new").status == 2


@pytest.mark.parametrize(
    ("name", "facts", "added"),
    [
        ("pytorch_gpu", {"gpu": "h100", "driver": "595"}, []),
        ("pytorch_gpu", {"gpu": "h100", "driver": "535"}, ["torch==2.10.*"]),
        ("pytorch_gpu", {"gpu": "v100"}, ["torch==2.10.*"]),
        ("pytorch_gpu", {"gpu": "p100", "driver": "535"}, ["torch==2.7.*"]),
        ("pytorch_gpu", {"gpu": "a100", "driver": "470"}, ["torch==2.0.*", "numpy<2"]),
        ("tensorflow_gpu", {"gpu": "a100"}, []),
        ("tensorflow_gpu", {"gpu": "v100"}, ["nvidia-cudnn-cu12<9.11"]),
        ("tensorflow_gpu", {"gpu": "a100", "glibc": "2.17"}, ["tensorflow==2.20.*"]),
        ("jax_gpu", {"gpu": "p100"}, ["nvidia-cudnn-cu12<9.11"]),
    ],
)
def test_create_chooses_what_the_target_can_run_and_says_so(cli, name, facts, added):
    answer = cli("create", name, "--dry-run", "--json", *(f"--{key}={value}" for key, value in facts.items()))
    assert answer.json["request"]["pip"] == [*hpcenv.plan(name).request.pip, *added]
    assert ("chose " in answer.err or "added " in answer.err) == bool(added)


def test_plain_tensorflow_takes_cuda_from_modules(recipe):
    modules, target = ["cuda/12.3", "cudnn/8.9"], imagined_target(gpu="a100", driver="550")
    assert hpcenv.check(recipe(";tensorflow==2.16.1"), target=target, modules=modules).ok
    assert hpcenv.plan(recipe(";tensorflow==2.16.1"), modules=modules).cuda == "modules"


@pytest.mark.parametrize("image", ["mine/torch:cuda13.0", "mine/torch:2.10.0-cuda11.8-runtime"])
def test_the_cuda_in_a_tag_neither_passes_nor_refuses_an_image(write, image):
    text = f"image: docker://{image}\nframework: {{name: pytorch, version: 2.10.0}}\ncuda: image\n"
    (report,) = hpcenv.check(write("mine.yaml", text), target=imagined_target(gpu="p100", driver="535")).reports
    assert [(check.id, check.status) for check in report.checks] == [("cuda", "warn"), ("not-judged", "skip")]


def test_a_release_after_the_table_is_said_to_be_so(recipe):
    (report,) = hpcenv.check(recipe(";torch==9.0"), target=imagined_target(gpu="h100", driver="595")).reports
    assert not [check for check in report.checks if check.status == "pass"]
    assert any("PyTorch 9.0 is newer than hpcenv's tables" in check.detail for check in report.checks)


def test_create_refuses_a_misfit_unless_overridden(home):
    with pytest.raises(HpcenvError, match="too new for CUDA 10") as caught:
        hpcenv.create("tf2.0_cuda10", target=imagined_target(gpu="a100"))
    assert "--ignore-misfit" in caught.value.fix
    assert not home.exists()
    assert hpcenv.plan("tf2.0_cuda10", target=imagined_target(gpu="a100"), ignore_misfit=True).pinned


@pytest.mark.parametrize("version", ["1.15", *(f"2.{minor}" for minor in range(23))])
def test_every_tensorflow_by_version_gets_a_cuda_and_cudnn_that_it_accepts(version):
    result = hpcenv.check(f"tensorflow=={version}", target=imagined_target(gpu="v100", driver="580"))
    assert result.ok
    assert {check.id for check in result.reports[0].checks if check.status == "pass"} >= {"cuda", "cudnn", "driver"}


def test_a_release_with_no_recipe_is_refused(cli):
    assert "from 1.15 to" in cli("create", "tf1.4_gpu").err


def test_every_row_has_a_source():
    for name in ("stacks", "toolkits", "pytorch_indexes"):
        table = tables.table(name)
        rows = [row for kind in table.keys() - {"sources"} for row in table[kind]]
        assert {row["source"] for row in rows} == set(table["sources"])
    assert all(row["source"] for row in tables.table("cards")["card"])


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("Tesla V100-PCIE-32GB", "7.0"),
        ("NVIDIA A100-SXM4-80GB", "8.0"),
        ("a100l", "8.0"),
        ("a100_3g.20gb", "8.0"),
        ("nvidia_h100_80gb_hbm3_1g.10gb", "9.0"),
        ("h100mig", "9.0"),
        ("NVIDIA A10", "8.6"),
        ("a6000", "8.6"),
        ("rtx8000", "7.5"),
        ("Quadro RTX 6000", "7.5"),
        ("NVIDIA RTX 6000 Ada Generation", "8.9"),
        ("NVIDIA RTX PRO 6000 Blackwell", "12.0"),
        ("gtx1080ti", "6.1"),
        ("Tesla K40m", "3.5"),
        ("l40s", "8.9"),
        ("5090", "12.0"),
        ("b100", "10.0"),
        ("t1000", "7.5"),
        ("gtx1660", "7.5"),
        ("p100l", "6.0"),
        ("P1000", "6.1"),
        ("NVIDIA GH200 480GB", "9.0"),
        ("rtx6000", None),
        ("TITAN X", None),
        ("milan", None),
    ],
)
def test_cards_by_the_names_that_sites_use(name, capability):
    card = tables.card_named(name)
    assert (card and card.compute_cap) == capability


def test_the_documented_builds_agree_with_the_wheels_that_pypi_also_has():
    compared = 0
    for architecture in ("x86_64", "aarch64"):
        for wheel in tables.stacks_of("pytorch", architecture):
            if build := tables.index_build(wheel.version, "cu" + wheel.cuda.replace(".", ""), architecture):
                assert (build.sass, build.ptx, build.cudnn) == (wheel.sass, wheel.ptx, wheel.cudnn), wheel.version
                compared += 1
    assert compared > 30


def test_a_grace_node_is_arm_by_the_name_of_its_gpu():
    (target,) = join([("g1", NodeKind(partition="gpu", gpu="nvidia_gb200"))], [], {})
    assert target.architecture == "aarch64"
