"""Read conda's environment.yml."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from hpcenv.spec.document import Document, Location, plain_message
from hpcenv.spec.model import Line, Model, VariableName
from hpcenv.spec.packages import PipRequirement, Request


class EnvironmentFile(Model):
    name: Line | None = None
    prefix: str | None = None
    channels: tuple[Line, ...] = ()
    dependencies: tuple[Any, ...]
    variables: dict[VariableName, Line] = {}


def read_environment(document: Document) -> tuple[EnvironmentFile, Request]:
    file = document.validate(EnvironmentFile)
    conda: list[str] = []
    pip: list[str] = []
    for index, entry in enumerate(file.dependencies):
        location: Location = ("dependencies", index)
        if isinstance(entry, str):
            conda.append(_checked(document, location, Line, entry))
        elif isinstance(entry, dict) and set(entry) <= {"pip"} and isinstance(entry.get("pip", []), list):
            for position, line in enumerate(entry.get("pip", [])):
                pip.append(_checked(document, (*location, "pip", position), PipRequirement, line))
        else:
            raise document.error(
                location, "expected a conda package, or `pip:` with a list", fix="write a package as `- numpy=1.19`"
            )
    channels = tuple(channel for channel in file.channels if channel != "nodefaults")
    return file, Request(channels=channels or Request().channels, conda=tuple(conda), pip=tuple(pip))


def _checked(document: Document, location: Location, kind: Any, value: object) -> str:
    try:
        return str(TypeAdapter(kind).validate_python(value))
    except ValidationError as error:
        raise document.error(
            location, plain_message(error.errors()[0]), fix="name one package on each line, with no options"
        ) from None
