"""`create` reuses a build only if it computes the same `inputs` hash as the release that made the build."""

import json
import platform
from pathlib import Path

import pytest

import hpcenv

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the platform is part of the hash")

CASES = {
    "plain": ("tool.yaml", "conda: [greeter]", {}),
    "variables": ("tool.yaml", "conda: [greeter]\nvariables: {MOOD: good, COLOUR: red}", {}),
    "pip": ("tool.yaml", "conda: [python, greeter=1]\npip: [tiny>=1]", {}),
    "as_of": ("tool.yaml", "conda: [greeter]", {"as_of": "2020-01-02"}),
    "environment.yml": ("environment.yml", "name: tool\ndependencies: [python, pip, {pip: [tiny==1.0]}]", {}),
    "older glibc": (
        "tool.yaml",
        "conda: [greeter]",
        {"target": hpcenv.Target(name="old", glibc="2.12", has_gpu=False)},
    ),
}
HASHES = {
    "plain": "b47ecc0e550e7eba9a1ca48bdbac1a9d12fa0c0ccf08b3c35c2bf0a24e074268",
    "variables": "8e2b4ef56244cdd6b96729d0e0aa06392afe42419e7011d3974c2cd5282d8182",
    "pip": "81a56ae0eb4bc0689b85b80483f167573c2c95831ad71aadc89641d8f7cad498",
    "as_of": "7ac4f975459b88f013e17f09a8fdfc40f4dec60fb09f9aad633d4b6bcec0f69a",
    "environment.yml": "6d4f66c8bf1b2605978450c1645372f0beb96e512b412b0be0d2f8a1f3d8530e",
    "older glibc": "7c915a2439005dc98ee0937e524e69e81da996c2f9f66e8e8cfc466a60542d2c",
    "lock": "23a7caf5bbbe745fe68a9592a5884f32b5ea9fdc6b34506255dc0f9c54e691d6",
}


def inputs(home):
    build = json.loads((home / "environments/tool.json").read_text())["build"]
    return json.loads((home / "records" / build / "build.json").read_text())["inputs"]


@pytest.mark.parametrize("case", CASES)
def test_the_hash_of_a_recipe(mirror, home, write, case):
    file, text, options = CASES[case]
    hpcenv.create(write(file, text), **options)
    assert inputs(home) == HASHES[case]


def test_the_hash_of_a_lock(mirror, home):
    hpcenv.create(Path(__file__).with_name("tool.conda-lock.yml"))
    assert inputs(home) == HASHES["lock"]
