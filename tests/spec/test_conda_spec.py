import pytest

from hpcenv.spec.conda_spec import CondaSpec, is_conda_spec, with_channel
from hpcenv.spec.recipe import load_recipe


@pytest.mark.parametrize(
    ("text", "channel", "name", "version", "build", "versions", "named_version"),
    [
        ("numpy", "", "numpy", "", "", "", ""),
        ("PyYAML=5.1", "", "pyyaml", "5.1", "", "=5.1", "5.1"),
        ("numpy == 1.19.2", "", "numpy", "1.19.2", "", "== 1.19.2", "1.19.2"),
        ("numpy 1.19.2 py37_0", "", "numpy", "1.19.2", "py37_0", "1.19.2", "1.19.2"),
        ("lab/label/dev::numpy=1.19.2=py37_0", "lab/label/dev", "numpy", "1.19.2", "py37_0", "=1.19.2", "1.19.2"),
        ("http://[::1]:80/lab::numpy", "http://[::1]:80/lab", "numpy", "", "", "", ""),
        ("python=3.7.*", "", "python", "", "", "=3.7.*", "3.7"),
        ("pytorch=*=cuda*", "", "pytorch", "", "", "=*", ""),
        ("numpy>=1.19.2", "", "numpy", "", "", ">=1.19.2", ""),
        ("numpy!=1.19.2", "", "numpy", "", "", "!=1.19.2", ""),
        ("numpy >=1.19,<2", "", "numpy", "", "", ">=1.19,<2", ""),
    ],
)
def test_the_parts_of_a_spec(text, channel, name, version, build, versions, named_version):
    spec = CondaSpec.parse(text)
    assert is_conda_spec(text)
    assert (spec.channel, spec.name, spec.version, spec.build) == (channel, name, version, build)
    assert spec.versions == versions
    assert spec.named_version == named_version


@pytest.mark.parametrize("text", ["", "-e .", "torch[cuda]", "six; os_name == 'nt'", "lab @ file:///lab"])
def test_a_line_for_pip_is_not_a_conda_spec(text):
    assert not is_conda_spec(text)


def test_changing_a_spec_keeps_its_other_parts():
    assert CondaSpec.parse("lab::numpy=1.19.2=py37_0").at_version("1.19") == "lab::numpy=1.19"
    assert with_channel("lab::numpy >=1.19", "other") == "other::numpy >=1.19"
    assert with_channel("lab::numpy", "") == "numpy"


@pytest.mark.parametrize(("operator", "exported"), [("=", True), (">=", False), ("<=", False)])
def test_only_pinned_versions_make_a_file_an_export(tmp_path, operator, exported):
    # The versions of an export may be loosened, which must not happen to limits that a person wrote.
    path = tmp_path / "environment.yml"
    path.write_text("dependencies:\n" + "".join(f"  - package{number}{operator}1.2.3\n" for number in range(12)))
    assert load_recipe(path).request.exported is exported
