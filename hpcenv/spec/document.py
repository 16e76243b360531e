"""Read a user's YAML file into a model, with errors that name the file, the line and the fix."""

import re
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from hpcenv.errors import InputError, suggest
from hpcenv.spec.text import CHECK_FILE

MAX_VALUES = 50_000
MAX_DEPTH = 20

M = TypeVar("M", bound=BaseModel)
Location = tuple[str | int, ...]

_EXPECTED = {
    "string_type": "one value",
    "tuple_type": "a list, such as [a, b]",
    "dict_type": "lines of the form `key: value`",
    "model_type": "lines of the form `key: value`",
    "int_parsing": "a whole number",
    "bool_parsing": "true or false",
}

# Mistakes that are hard to see. They come from pasting from a web page, or from an editor's settings.
_HIDDEN_MISTAKES = (
    (r"^```", "a Markdown fence", "delete the lines that start with ```"),
    (r"^ *\t", "a tab in the indentation", "indent with spaces"),
    (r"^[^#\n]*\xa0", "a non-breaking space", "type that line's spaces again"),
)


@dataclass
class Document:
    """A YAML mapping in which every scalar is the text that was typed: `3.10` and `1:30:00` are not numbers."""

    path: Path
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[Location, int] = field(default_factory=dict)
    max_values: int = MAX_VALUES

    @classmethod
    def parse(cls, path: Path, text: str, *, generated: bool = False) -> "Document":
        """Parse YAML. A `generated` file, such as a lock, may be far longer, and is read with libyaml for speed."""
        document = cls(path, max_values=MAX_VALUES * (20 if generated else 1))
        # libyaml recurses in C, so deep nesting would crash it.
        shallow = generated and text.count("[") + text.count("{") < 5000 and not re.search(r"(- ){50}| {200}", text)
        try:
            root = yaml.compose(text, Loader=yaml.CSafeLoader if shallow and yaml.__with_libyaml__ else yaml.SafeLoader)
        except yaml.YAMLError as error:
            mark, problem = getattr(error, "problem_mark", None), str(getattr(error, "problem", error))
            fix = "check the indentation; put quotes around a value that has ': ' or starts with a symbol"
            raise syntax_error(path, text, "YAML", mark.line + 1 if mark else 1, problem, fix) from None
        except RecursionError:
            raise document._too_large() from None
        data = document._convert(root, ()) if root else {}
        if not isinstance(data, dict):
            raise document.error((), "expected lines of the form `key: value`", fix=CHECK_FILE)
        document.data = data
        return document

    def where(self, location: Location) -> str:
        """FILE:LINE of a key or item, or of its nearest parent."""
        while location and location not in self.lines:
            location = location[:-1]
        return f"{self.path}:{self.lines.get(location, 1)}"

    def error(self, location: Location, message: str, *, fix: str) -> InputError:
        return InputError(f"{self.where(location)}: {message}", fix=fix)

    def validate(self, model: type[M]) -> M:
        try:
            return model.model_validate(self.data)
        except ValidationError as error:
            # A newer format explains its unknown keys, and a misspelled key explains a missing one.
            first = min(error.errors(), key=lambda e: (e["loc"] != ("format",), e["type"] != "extra_forbidden"))
            raise self._validation_error(model, first) from None

    def _validation_error(self, model: type[BaseModel], problem: ErrorDetails) -> InputError:
        location = problem["loc"]
        if problem["type"] == "extra_forbidden":
            key, known = str(location[-1]), _keys_at(model, location[:-1])
            fix = suggest(key, known, otherwise=f"the keys allowed here are {', '.join(known)}")
            return self.error(location, f"unknown key {key!r}", fix=fix)
        key = ".".join(part for part in location if isinstance(part, str) and part != "[key]")
        if problem["type"] == "missing":
            return self.error(location, f"{key} is missing", fix=f"add `{location[-1]}:` with a value")
        what = f"expected {_EXPECTED[problem['type']]}" if problem["type"] in _EXPECTED else plain_message(problem)
        return self.error(location, f"{key}: {what}" if key else what, fix="correct that line")

    def _too_large(self) -> InputError:
        return InputError(f"{self.path} has over {self.max_values} values or {MAX_DEPTH} nested levels", fix=CHECK_FILE)

    def _convert(self, node: yaml.Node, location: Location) -> Any:
        self.lines.setdefault(location, node.start_mark.line + 1)
        if len(location) > MAX_DEPTH or len(self.lines) > self.max_values:
            raise self._too_large()
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else _join_surrogates(node.value)
        if isinstance(node, yaml.SequenceNode):
            items = (self._convert(item, (*location, index)) for index, item in enumerate(node.value))
            return [item for item in items if item is not None]
        mapping = {}
        for key, value in node.value:
            here = (*location, str(key.value))
            repeated = here in self.lines
            self.lines[here] = key.start_mark.line + 1
            if repeated:
                raise self.error(here, f"{key.value!r} is given twice", fix="merge the two into one")
            if (converted := self._convert(value, here)) is not None:
                mapping[str(key.value)] = converted
        return mapping


def _join_surrogates(text: str) -> str:
    """Join the two escapes that JSON writes for a character such as an emoji. YAML leaves them apart."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def syntax_error(path: Path, text: str, language: str, line: int, problem: str, fix: str) -> InputError:
    """Report a parser's problem, unless the text has a hidden mistake that is the more likely cause."""
    for pattern, mistake, its_fix in _HIDDEN_MISTAKES:
        if match := re.search(pattern, text, re.MULTILINE):
            line, problem, fix = text.count("\n", 0, match.start()) + 1, mistake, its_fix
            break
    return InputError(f"{path}:{line}: not valid {language}: {problem}", fix=fix)


def plain_message(problem: ErrorDetails) -> str:
    """Reword one of pydantic's messages for a user."""
    return problem["msg"].removeprefix("Value error, ").replace("Input should be", "expected")


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            annotation = model.model_fields[part].annotation
            for option in (annotation, *typing.get_args(annotation)):
                if isinstance(option, type) and issubclass(option, BaseModel):
                    model = option
    return list(model.model_fields)
