import subprocess
import sys

import pytest

import hpcenv


@pytest.mark.parametrize(
    ("arguments", "message", "fix"),
    [
        ("creat", "no such command 'creat'", "did you mean 'create'"),
        ("create", "missing argument", "hpcenv create --help"),
        ("create tf2.0_cuda", "there is no recipe 'tf2.0_cuda'", "tf2.0_cuda10"),
        ("create nowhere/environment.yml", "there is no file", "check the path"),
        ("create tf20_gpu", "container image", "hpcenv pull-container tf20_gpu"),
        ("create tf2.0_cpu --name ../up", "cannot be the name", "letters"),
        ("create tf2.0_cpu --dryrun", "has no option --dryrun", "--dry-run"),
        ("create tf2.0_cpu --mem 4G", "would submit none", "--as-job"),
        ("create tf2.0_cpu --as-job", "needs Slurm", "leave out"),
        ("create tf2.0_cpu --module gcc", "neither Lmod nor Environment Modules", "modules.init"),
        ("create tf2.0_cpu --cuda conda", "does not use CUDA", "GPU recipe"),
        ("create tf2.0_cpu --site fasrc", "no site profile 'fasrc'", "fasrc-2019"),
        ("pull-container tf2.0_cpu", "not an image", "hpcenv create tf2.0_cpu"),
        ("pull-container owner/image:1", "neither a recipe nor a URI", "docker://owner/image:1"),
        ("verify", "no environment to verify", "hpcenv create"),
        ("verify tf20_cpu", "only a recipe of that name", "hpcenv pull-container tf20_cpu"),
        ("verify --time soon", "--time: 'soon' should look like", "sbatch"),
        ("verify --exclude n1", "has no option --exclude", "--sbatch='--exclude=VALUE'"),
        ("repair x --exclude n1", "has no option --exclude", "--sbatch='--exclude=VALUE'"),
        ("submit classify --set STEPS", "--set STEPS has no value", "--set STEPS=VALUE"),
        ("serve notebook x", "': 'notebook' is not one of", "hpcenv serve --help"),
        ("jobs --last -1", "'--last': it should be greater", "hpcenv jobs --help"),
        ("info nothing", "there is no environment 'nothing'", "hpcenv create"),
        ("remove ../x", "there is no environment", "hpcenv create"),
        ("gpus --from nothing.txt", "No such file", "check the path"),
    ],
)
def test_a_mistake_gets_one_error_with_a_fix(cli, home, arguments, message, fix):
    answer = cli(*arguments.split(), "--json")
    error = answer.json["error"]
    assert answer.status == 2
    assert message in error["message"]
    assert fix in error["fix"]
    assert answer.err == f"error: {error['message']}\n  fix: {error['fix']}\n"
    assert not home.exists()


def test_a_store_that_cannot_be_written_is_an_error_not_a_traceback(cli, home):
    home.write_text("")
    answer = cli("create", "tf2.0_cpu")
    assert answer.status == 1
    assert "HPCENV_HOME" in answer.err


def test_a_dry_run_changes_nothing(cli, tmp_path):
    plan = cli("create", "tf2.0_cuda10", "--dry-run", "--json").json
    assert {"name": "cudatoolkit", "version": "10.0.130", "manager": "conda"} in plan["packages"]
    assert "tensorflow-gpu" in cli("create", "tf2.0_cuda10", "--dry-run").out
    assert list(tmp_path.iterdir()) == []


def test_gpus_reads_a_file_and_fails_where_there_is_no_driver(cli, write):
    saved = write("gpus.csv", "name, memory.total [MiB], driver_version\nTesla V100, 32480 MiB, 418.87.00\n")
    found = cli("gpus", "--from", saved, "--json").json
    assert (found["driver_version"], found["gpus"][0]["memory_total_mib"], found["problems"]) == (
        "418.87.00",
        32480,
        [],
    )
    assert "Tesla V100  32480 MiB" in cli("gpus", "--from", saved).out
    here = cli("gpus")
    assert here.status == 1
    assert "not installed" in here.out


def test_every_shipped_recipe_loads(cli):
    listing = cli("recipes", "--json").json
    assert {one["name"] for one in listing["recipes"]} > {"tf2.0_cuda10", "tf20_gpu", "jax_gpu", "pytorch_image"}
    assert listing["problems"] == []


def test_the_entry_point_and_help_import_nothing_heavy():
    program = "import sys, hpcenv.cli.{}; print([name for name in {} if name in sys.modules])"
    for module, heavy in (("entry", ["typer", "pydantic", "rich"]), ("dispatch", ["rattler", "conda_lock", "jinja2"])):
        assert subprocess.check_output([sys.executable, "-c", program.format(module, heavy)]) == b"[]\n"


def test_every_exported_name_is_what_it_says():
    assert [getattr(hpcenv, name).__name__ for name in hpcenv.__all__] == hpcenv.__all__
