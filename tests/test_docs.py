"""The manual keeps up with the product."""

import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import jinja2
import jsonschema
import pytest
import typer
import yaml
from jinja2 import meta, nodes

import hpcenv
from hpcenv.cli.commands import app_for
from tools.schemas import FOLDER, schemas

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
TEMPLATES = sorted(path.name for path in (ROOT / "templates").iterdir())
# A site's copy can use these, although the original template does not.
PASSED_BUT_UNUSED = {"conda_deactivate.sh.j2": {"build"}, "module.tcl.j2": {"enter"}}


def names_in(schema):
    return {name: set(part.get("properties", ())) for name, part in (schema.get("$defs", {}) | {"": schema}).items()}


def test_the_schemas_are_current():
    saved = {path.stem: names_in(json.loads(path.read_text())) for path in FOLDER.iterdir()}
    assert saved == {name: names_in(schema) for name, schema in schemas().items()}, "run tools/schemas.py"


@pytest.mark.parametrize(
    ("name", "folder"), [("recipe", "recipes"), ("site", "recipes/sites"), ("job", "recipes/jobs")]
)
def test_shipped_files_fit_their_schema(name, folder):
    validator = jsonschema.Draft202012Validator(json.loads((FOLDER / f"{name}.json").read_text()))
    for path in (ROOT / folder).glob("*.yaml"):
        validator.validate(yaml.safe_load(path.read_text()))
    assert not validator.is_valid({"misspelt": 1})


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], (
                    page,
                    anchor,
                )


def test_every_command_and_function_is_in_the_reference():
    words = set(re.findall(r"`([\w-]+)", (ROOT / "docs/commands.md").read_text()))
    commands = typer.main.get_command(app_for("")).commands
    assert {*commands, *(name for name in hpcenv.__all__ if name.islower())} <= words


def parse_template(name):
    return jinja2.Environment().parse((ROOT / "templates" / name).read_text())


def variables_used_by(name):
    """The variables that a template reads and does not set itself."""
    tree = parse_template(name)
    # jinja2.meta compiles the template, so each of its filters must exist.
    for node in tree.find_all(nodes.Filter):
        tree.environment.filters.setdefault(node.name, str)
    # It also reports a variable that is set inside an `if`.
    assigned = {node.target.name for node in tree.find_all(nodes.Assign)}
    return meta.find_undeclared_variables(tree) - assigned


def template_table():
    """The table in templates.md: for each template and column, the names in backticks."""
    table = {}
    page = (ROOT / "docs/templates.md").read_text()
    for name, includers, variables in re.findall(r"^\| `(\S+\.j2)` \|.+\|(.+)\|(.+)\|$", page, re.MULTILINE):
        table[name] = {"included by": quoted_names(includers), "variables": quoted_names(variables)}
    return table


def quoted_names(text):
    return set(re.findall(r"`([^`]+)`", text))


def test_every_template_has_a_row():
    assert sorted(template_table()) == TEMPLATES


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_templates_row_lists_the_variables_that_it_uses(name):
    assert variables_used_by(name) <= template_table()[name]["variables"]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_templates_row_lists_the_templates_that_include_it(name):
    includers = {other for other in TEMPLATES if name in meta.find_referenced_templates(parse_template(other))}
    assert template_table()[name]["included by"] == includers


def variables_used_with_includes(name):
    variables = variables_used_by(name)
    for included in meta.find_referenced_templates(parse_template(name)):
        variables |= variables_used_with_includes(included)
    return variables


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_templates_row_lists_no_other_variables(name):
    unused = template_table()[name]["variables"] - variables_used_with_includes(name)
    assert unused == PASSED_BUT_UNUSED.get(name, set())


def test_every_template_variable_is_described():
    section = (ROOT / "docs/templates.md").read_text().partition("## Variables and their attributes")[2]
    first_column = "".join(re.findall(r"^\| (.+?) \|", section, re.MULTILINE))
    for row in template_table().values():
        assert row["variables"] <= quoted_names(first_column)


def test_the_example_of_an_overridden_template(mirror, tmp_path):
    hpcenv.create("tool.yml", name="my-project")
    (tmp_path / "templates").symlink_to(ROOT / "templates")
    (tmp_path / ".config").symlink_to(os.environ["XDG_CONFIG_HOME"])
    (example,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/templates.md").read_text(), re.DOTALL)
    variables = os.environ | {"HOME": str(tmp_path), "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    output = subprocess.check_output(["bash", "-ec", example], env=variables, text=True)
    assert output == "environment my-project\n"


def test_the_files_and_names_that_the_development_page_gives_exist():
    root = Path(__file__).parents[1]
    text = (root / "docs/development.md").read_text().partition("## Architecture")[2].partition("## Glossary")[0]
    paths = [
        path for path in re.findall(r"`([\w/.]+\.(?:py|toml|j2|txt))`", text) if "/" in path and "NAME" not in path
    ]
    assert len(paths) > 20
    assert [path for path in paths if not (root / path).exists() and not (root / "hpcenv" / path).exists()] == []
    for name, path in re.findall(r"`(\w+)` in `([\w/]+\.py)`", text):
        assert name in (root / "hpcenv" / path).read_text()
