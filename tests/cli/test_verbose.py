"""--verbose shows each outside command, and leaves the user's own -v alone."""

import json
import logging
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import hpcenv
from hpcenv import command_log

PROGRAM = str(Path(sys.executable).with_name("hpcenv"))


def program(*arguments):
    return subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=False)


@pytest.fixture
def tool(mirror, write):
    hpcenv.create("tool.yml")
    write("show", '#!/bin/sh\necho "arguments: $*"\n').chmod(0o755)


@pytest.mark.parametrize("arguments", ["-v create tool.yml", "create tool.yml --verbose", "-v create -v tool.yml"])
def test_commands_go_to_stderr_and_the_json_stays_clean(mirror, arguments):
    done = program(*arguments.split(), "--json")
    commands = [line for line in done.stderr.splitlines() if line.startswith("+ ")]
    assert json.loads(done.stdout)["name"] == "tool"
    assert any(line.endswith("-m hpcenv.provision.conda.worker") for line in commands)
    assert "secret" not in done.stderr
    assert "kill -s KILL" not in done.stderr


def test_nothing_is_shown_without_the_flag_even_after_a_command_with_it(cli, mirror):
    assert "\n+ " in cli("create", "tool.yml", "-v").err
    assert "+ " not in cli("create", "tool.yml", "--force").err


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ("run tool ./show -v", 0),
        ("run tool -- ./show -v", 0),
        ("-v run tool ./show -v", 1),
        ("run -v tool ./show -v", 1),
        ("run tool -v ./show -v", 1),
        ("-v run tool --verbose -- ./show -v", 1),
    ],
)
def test_run_passes_on_the_users_own_flag(tool, arguments, count):
    done = program(*arguments.split())
    assert done.stdout == "arguments: -v\n"
    assert done.stderr.count("+ bash -c ") == count


@pytest.mark.parametrize(
    "arguments",
    ["submit --local tool ./show -v", "render tool -t 5 ./show --verbose", "run --bind /tmp tool ./show -vv"],
)
def test_a_flag_that_may_be_the_users_is_refused(cli, arguments):
    answer = cli(*arguments.split())
    assert answer.status == 2
    assert "could be an option of hpcenv or of ./show" in answer.err


def test_a_flag_after_the_value_of_an_option_is_ours(cli, tool):
    answer = cli("submit", "tool", "-t", "5", "-v", "--local", "--wait", "--", "./show", "-v")
    assert answer.out == "arguments: -v\n"
    assert "+ " in answer.err


def test_a_command_can_be_pasted(tool):
    done = program("-v", "run", "tool", "--", "./show", "it's", "$HOME", "a\tb")
    pasted = subprocess.check_output(["bash", "-c", done.stderr.removeprefix("+ ")], text=True)
    assert pasted == done.stdout == "arguments: it's $HOME a\tb\n"


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("uv --index https://me:hunter2@localhost/simple", "uv --index 'https://<hidden>@localhost/simple'"),
        ("tool --password 'two words' file", "tool --password '<hidden>' file"),
        ("tool '--password=two words' file", "tool '--password=<hidden>' file"),
        ("env HF_TOKEN=abc python", "env 'HF_TOKEN=<hidden>' python"),
        ("wandb login abc", "wandb login '<hidden>'"),
        ("tool from-a-variable", "tool '<hidden>'"),
        ("sbatch --mail-user=me@example.org /home/me/job.sh", "sbatch --mail-user=me@example.org /home/me/job.sh"),
    ],
)
def test_credentials_are_hidden_but_not_names_or_paths(monkeypatch, command, shown):
    monkeypatch.setenv("MY_TOKEN", "from-a-variable")
    assert command_log.quote(shlex.split(command)) == shown


def test_python_callers_get_the_commands_of_hpcenv_through_logging(tool, caplog):
    with caplog.at_level(logging.DEBUG, logger="hpcenv.commands"):
        hpcenv.run("tool", ["./show"])
        subprocess.run(["true"], check=True)
    (message,) = caplog.messages
    assert message.endswith(" ./show")
