"""The example profiles load by name, and say what their names promise."""

import pytest

from hpcenv.spec.resources import Resources
from hpcenv.spec.site import load_site


@pytest.mark.parametrize(("name", "has_conda"), [("example-conda", True), ("example-no-conda", False)])
def test_an_example_profile_loads(home, monkeypatch, name, has_conda):
    monkeypatch.setenv("SCRATCH", "/scratch/me")
    site = load_site(name)
    assert site.conda == has_conda
    assert str(site.storage.builds) == "/scratch/me/hpcenv/builds"
    assert str(site.apply(Resources(gpus="1"))) == "--partition=gpu --gres=gpu:1"
    # An install job needs a network on the compute nodes.
    assert not (site.offline and site.install_as_job)
