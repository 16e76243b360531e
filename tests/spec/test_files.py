"""Recipes and profiles, as people write them."""

import pytest

from hpcenv import InputError, Resources
from hpcenv.spec.recipe import load_recipe
from hpcenv.spec.site import load_site

pytestmark = pytest.mark.usefixtures("home")
RECIPE = "conda: [python=3.10]\npip: [tensorflow==2.10]\nmodules: [gcc/9]\nvariables: {LEVEL: 1.10, DEBUG: no}\n"


@pytest.mark.parametrize("name", ["tf2.0_cpu", "tf2.0_cuda10"])
def test_shipped_pins_belong_to_their_request_and_name_no_host(name):
    recipe = load_recipe(name)
    assert recipe.pins.request == recipe.request
    assert all(package.sha256 and not package.url for package in recipe.pins.packages)
    assert "://" not in recipe.pins.model_dump_json()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_means_what_was_typed_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "mine.yaml").write_bytes(RECIPE.replace("\n", "\r\n").encode(encoding))
    recipe = load_recipe("mine.yaml")
    assert (recipe.name, recipe.modules, str(recipe.framework)) == ("mine", ("gcc/9",), "TensorFlow 2.10")
    assert recipe.variables == {"LEVEL": "1.10", "DEBUG": "no"}


def test_a_users_recipe_overrides_and_extends_a_shipped_one(write):
    write("config/hpcenv/recipes/tf2.0_cpu.yaml", "environment: tf2.0_cpu\npip: [tqdm]\n")
    assert load_recipe("tf2.0_cpu").request.pip == ("tensorflow==2.0", "protobuf<3.21", "tqdm")


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        ("conda: [a]\nmoduls: [b]\n", "bad.yaml:2: unknown key 'moduls'", "did you mean 'modules'"),
        ("conda: a\n", "bad.yaml:1: conda: expected a list", "correct"),
        ("conda: [a]\nconda: [b]\n", "bad.yaml:2: 'conda' is given twice", "merge"),
        ("conda:\n\t- a\n", "bad.yaml:2: not valid YAML", "spaces"),
        ("modules: [a]\n", "needs `image`, or packages", "correct"),
        ("", "bad.yaml is empty", "saved"),
        ("conda:\xa0[a]\npip: [b]\n", "bad.yaml:1: .* non-breaking space", "again"),
        ("```yaml\nconda: [a]\n```\n", "Markdown", "delete"),
        ("format: 2\nnovelty: 1\n", "a newer hpcenv", "correct"),
        ("environment: tf2.0_cpy\n", "no environment file", "tf2.0_cpu"),
        ("dependencies:\n  - pip:\n    - numpy scipy\n", "bad.yaml:3", "one package"),
        ("conda: [a]\nvariables: {'A B': c}\n", "not a variable name", "correct"),
        ("a: &a [*a]\n", "20 nested levels", "right file"),
    ],
)
def test_a_bad_recipe_gets_its_line_and_a_fix(write, text, message, fix):
    with pytest.raises(InputError, match=message) as caught:
        load_recipe(write("bad.yaml", text))
    assert fix in caught.value.fix


def test_fasrc_2019_asks_for_gpus_as_that_site_did():
    site = load_site("fasrc-2019")
    assert str(site.apply(Resources(gpus="1"))) == "--partition=gpu --time=0-06:00 --mem=8000 --gres=gpu:1"
    assert str(site.apply(Resources())) == ""


def test_a_profile_keeps_times_and_expands_folders(write, monkeypatch):
    monkeypatch.setenv("SCRATCH", "/scratch/me")
    write("config/hpcenv/site.yaml", "jobs: {time: 1:30:00, account: 007}\nstorage: {builds: $SCRATCH/envs}\n")
    site = load_site(None)
    assert (site.jobs.time, site.jobs.account, str(site.storage.builds)) == ("1:30:00", "007", "/scratch/me/envs")
    monkeypatch.delenv("SCRATCH")
    with pytest.raises(InputError, match=r"site.yaml:2: .*\$SCRATCH, which is not set"):
        load_site(None)
