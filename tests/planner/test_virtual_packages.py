"""The real solver, on a tiny channel whose framework has a build for each kind of machine."""

import pytest

import hpcenv
from hpcenv import imagined_target
from tests.channel import write_channel

PACKAGES = {
    "pytorch 2.9 cpu 0": ([], {"share/build": "cpu"}),
    "pytorch 2.9 cuda12 12": (["__cuda", "cuda-version 12.*", "cudnn"], {"share/build": "cuda12"}),
    "pytorch 2.9 cuda13 13": (["__cuda", "cuda-version 13.*", "cudnn", "__glibc >=2.28"], {"share/build": "cuda13"}),
    "cuda-version 12.9": ([], {}),
    "cuda-version 13.0": ([], {}),
    "cudnn 9.10": ([], {}),
    "cudnn 9.20": ([], {}),
}


@pytest.mark.parametrize(
    ("facts", "build", "cudnn"),
    [
        (None, "cpu", None),
        ({"gpu": "h100", "driver": "580.65.06"}, "cuda13", "9.20"),
        ({"gpu": "h100", "driver": "535"}, "cuda12", "9.20"),
        ({"gpu": "h100"}, "cuda12", "9.20"),
        ({"gpu": "h100", "driver": "590", "glibc": "2.17"}, "cuda12", "9.20"),
        ({"gpu": "v100", "driver": "580.65.06"}, "cuda12", "9.10"),
    ],
)
def test_a_machine_with_no_gpu_solves_for_the_target(home, tmp_path, write, facts, build, cudnn):
    write_channel(tmp_path / "channel", PACKAGES)
    file = write("mine.yml", f"channels: ['{(tmp_path / 'channel').as_uri()}']\ndependencies: [pytorch]\n")
    made = hpcenv.create(file, target=facts and imagined_target(**facts))
    assert (made.path / "share/build").read_text() == build
    assert {package.name: package.version for package in made.packages}.get("cudnn") == cudnn
    assert made.gpu == bool(facts)
