"""What --help prints."""

import re

import pytest
import typer.main

from hpcenv.cli.commands import app_for


def command_paths(group, path=()):
    yield path
    for name, command in getattr(group, "commands", {}).items():
        yield from command_paths(command, (*path, name))


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.mark.parametrize("path", list(command_paths(typer.main.get_command(app_for("")))), ids=" ".join)
def test_help_shows_no_types_and_fits_the_terminal(cli, path):
    answer = cli(*path, "--help")
    assert answer.status == 0
    assert not re.search(r"<\w.*>|[{}]|\bNone\b", answer.out)
    assert max(map(len, answer.out.splitlines())) <= 80
    assert answer.out.count("-v, --verbose") == 1


def test_commands_are_under_headings_in_the_order_of_first_use(cli):
    text = cli("--help").out
    assert re.findall(r"(?m)^(\w.*):$", text)[:4] == ["Create an environment", "Test it", "Use it", "Run jobs"]
    assert "Commands:" not in text


def test_slurm_options_are_together(cli):
    sections = cli("submit", "--help").out.split("\n\n")
    (slurm,) = [section for section in sections if section.startswith("Slurm options")]
    assert "-p, --partition NAME" in slurm
    assert "-a, --array INDEXES" in slurm
    assert "--wait" not in slurm
