"""A pinned torch whose wheel on PyPI does not fit, at a site that does not use PyTorch's indexes."""

import pytest

A100 = ("--gpu=a100", "--driver=550.90.07")


@pytest.fixture
def plan(cli, write):
    def call(lines, *flags):
        return cli("create", write("study.txt", "\n".join(lines.split())), "--dry-run", "--json", *flags)

    return call


@pytest.mark.parametrize(
    ("lines", "conda"),
    [
        ("torch==1.11.0", "python=3.9 pytorch=1.11.0=*cuda112*"),
        ("torch==1.11.0 torchvision>=0.9.1", "python=3.7 pytorch=1.11.0=*cuda112* torchvision=0.12.0=*cuda112*"),
        ("torch==1.10.* torchvision", "python=3.9 pytorch=1.10.2=*cuda112* torchvision=0.11.3=*cuda112*"),
    ],
)
def test_the_same_version_comes_from_conda(plan, lines, conda):
    answer = plan(f"{lines} tqdm", *A100)
    assert answer.json["request"]["conda"] == conda.split()
    assert answer.json["request"]["pip"] == ["tqdm"]
    assert "too new for CUDA 10.2" in answer.err


@pytest.mark.parametrize(
    ("lines", "flags"),
    [
        ("torch==1.10.1", A100),
        ("torch==1.10.2 torchvision==0.11.2", A100),
        ("torch==1.11.0 torchaudio", A100),
        ("torch==1.11.0", (*A100, "--python=3.10")),
        ("torch==1.11.0", ("--gpu=h100", "--driver=550.90.07")),
    ],
)
def test_it_is_refused_if_conda_has_no_build_of_the_pins_that_fits(plan, lines, flags):
    answer = plan(lines, *flags)
    assert answer.status == 1
    assert "too new for CUDA 10.2" in answer.out + answer.err


def test_a_wheel_that_fits_is_kept(plan):
    assert plan("torch==1.11.0", "--gpu=v100", "--driver=550.90.07").json["request"]["pip"] == ["torch==1.11.0"]


def test_pytorchs_index_comes_first(plan, monkeypatch):
    monkeypatch.setenv("HPCENV_PYTORCH_MIRROR", "http://127.0.0.1:1/whl")
    assert plan("torch==1.11.0", *A100).json["request"]["indexes"]["pytorch"] == "cu113"


def test_a_site_may_ban_conda(plan, write):
    write("config/hpcenv/site.yaml", "conda: false\n")
    answer = plan("torch==1.11.0", *A100)
    assert answer.status == 1
    assert "too new for CUDA 10.2" in answer.out + answer.err
