"""Where a build is made, and which Slurm flags that gives a use."""

import pytest

from hpcenv import InputError, Resources
from hpcenv.builder.pipeline import InstallOptions, Place, choose_place
from hpcenv.spec.packages import SolveTarget
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.site import Site
from hpcenv.spec.source import SourceBuild

PLAIN = Recipe(name="tool")
WITH_MODULES = Recipe(name="tool", modules=("gcc",))
FOREIGN = Recipe(name="tool", aim=SolveTarget(platform="linux-riscv64"))
COMPILED = Recipe(name="tool", sources=(SourceBuild(name="part", path="part", job=Resources(mem="2G")),))
LENIENT, STRICT = Site(), Site(install_as_job=True)
NO_MODULES = Site(modules={"on_login_node": False})
ACCOUNT = Resources(account="lab")


@pytest.fixture(autouse=True)
def login_node(monkeypatch):
    monkeypatch.setattr("hpcenv.launch.slurm.on_login_node", lambda: True)


@pytest.mark.parametrize(
    ("recipe", "site", "options", "place"),
    [
        (PLAIN, LENIENT, InstallOptions(Resources()), Place.HERE),
        (PLAIN, LENIENT, InstallOptions(ACCOUNT, as_job=True), Place.JOB),
        (PLAIN, LENIENT, InstallOptions(ACCOUNT, verifies=True), Place.HERE),
        (PLAIN, LENIENT, InstallOptions(Resources(partition="gpu"), flags_name_targets=True), Place.HERE),
        (PLAIN, STRICT, InstallOptions(ACCOUNT), Place.JOB),
        (PLAIN, NO_MODULES, InstallOptions(Resources()), Place.HERE),
        (WITH_MODULES, LENIENT, InstallOptions(Resources()), Place.HERE),
        (WITH_MODULES, NO_MODULES, InstallOptions(ACCOUNT), Place.JOB),
        (COMPILED, LENIENT, InstallOptions(ACCOUNT), Place.SOURCES_IN_JOBS),
        (COMPILED, STRICT, InstallOptions(ACCOUNT), Place.JOB),
        (FOREIGN, STRICT, InstallOptions(ACCOUNT, as_job=True), Place.FINISH_IN_JOB),
    ],
)
def test_where_a_build_is_made(recipe, site, options, place):
    assert choose_place(recipe, site, options)[0] is place


@pytest.mark.parametrize(
    ("recipe", "site", "resources", "message"),
    [
        (PLAIN, LENIENT, ACCOUNT, "--account would have no effect"),
        (PLAIN, NO_MODULES, ACCOUNT, "--account would have no effect"),
        (PLAIN, LENIENT, Resources(partition="gpu"), "--partition would have no effect"),
        (COMPILED, LENIENT, Resources(account="lab", mem="9G"), "^--mem would have no effect.*`job:`"),
    ],
)
def test_a_flag_with_no_use_is_refused(recipe, site, resources, message):
    with pytest.raises(InputError, match=message):
        choose_place(recipe, site, InstallOptions(resources))


@pytest.mark.parametrize(("recipe", "site"), [(PLAIN, STRICT), (WITH_MODULES, NO_MODULES), (COMPILED, LENIENT)])
def test_inside_a_job_the_same_command_installs_there(monkeypatch, recipe, site):
    monkeypatch.setattr("hpcenv.launch.slurm.on_login_node", lambda: False)
    assert choose_place(recipe, site, InstallOptions(ACCOUNT))[0] is Place.HERE
