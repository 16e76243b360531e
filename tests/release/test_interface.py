"""The names, arguments, commands, flags and JSON keys of the release are all still there."""

import enum
import json
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest
import typer

from tests.release.interface import breaks, describe, describe_command, describe_function, describe_name

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())


def test_nothing_of_the_release_is_gone_or_changed():
    problems = breaks(RELEASED, describe())
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    "key",
    [
        "function create",
        "class InputError",
        "function Progress.note",
        "attribute InputError: exit_status",
        "command hpcenv bench run",
        "argument hpcenv create: 0",
        "flag hpcenv submit: --partition",
        "json Listing: .environments[].verdict.ok",
    ],
)
def test_a_removal_is_reported(key):
    current = {other: facts for other, facts in RELEASED.items() if other != key}
    assert breaks(RELEASED, current) == [f"{key} is gone"]


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda name, size=1, *, force=False, extra=None: None, True),
        (lambda name="", size=1, force=False: None, True),
        (lambda name, size=1: None, False),
        (lambda title, size=1, *, force=False: None, False),
        (lambda name, size=2, *, force=False: None, False),
        (lambda name, size, *, force=False: None, False),
        (lambda name, *, size=1, force=False: None, False),
        (lambda name, extra=None, size=1, *, force=False: None, False),
        (lambda name, size=1, *, force=False, extra: None, False),
    ],
)
def test_functions_are_compared(function, is_compatible):
    released = describe_function("make", lambda name, size=1, *, force=False: None)
    assert (breaks(released, describe_function("make", function)) == []) == is_compatible


def test_an_exception_must_keep_its_bases():
    released = describe_name("Error", type("Error", (KeyError,), {}))
    (problem,) = breaks(released, describe_name("Error", type("Error", (Exception,), {})))
    assert "changed its bases" in problem


def command_with(kind=Literal["a", "b"], flags=("--mode", "-m"), default="a"):
    def command(mode: Annotated[kind, typer.Option(*flags)] = default):
        pass

    app = typer.Typer()
    app.command()(command)
    return describe_command("tool", typer.main.get_command(app))


@pytest.mark.parametrize(
    ("change", "is_compatible"),
    [
        ({"flags": ("--mode", "-m", "--style")}, True),
        ({"kind": Literal["a", "b", "c"]}, True),
        ({"kind": Literal["a", "c"]}, False),
        ({"flags": ("--mode",)}, False),
        ({"default": "b"}, False),
        ({"kind": int}, False),
        ({"kind": list[str]}, False),
    ],
)
def test_flags_are_compared(change, is_compatible):
    assert (breaks(command_with(), command_with(**change)) == []) == is_compatible


def result_with(class_name, **fields):
    inner = pydantic.create_model(class_name, **fields)
    return describe_name("Result", pydantic.create_model("Result", jobs=tuple[inner, ...]))


@pytest.mark.parametrize(
    ("fields", "is_compatible"),
    [
        ({"state": str, "extra": int}, True),
        ({"state": enum.StrEnum("State", ["running", "failed"])}, True),
        ({"status": str}, False),
        ({"state": int}, False),
        ({"state": str | None}, False),
        ({"state": list[str]}, False),
    ],
)
def test_json_is_compared_by_path(fields, is_compatible):
    assert (breaks(result_with("Old", state=str), result_with("Renamed", **fields)) == []) == is_compatible
