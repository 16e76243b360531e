"""Jinja, set up so that a template cannot forget to quote."""

import traceback
from typing import Any

from hpcenv import folders
from hpcenv.errors import InputError
from hpcenv.redact import credentials_among
from hpcenv.render import quoting


class _Verbatim(str):
    """Text that is already fit for the place where it goes."""

    __slots__ = ()


class _Compiled:
    """The templates that this process has compiled. Jinja compiles one again if its source has changed."""

    def __init__(self) -> None:
        self._code: dict[str, bytes] = {}

    def get(self, key: str) -> bytes:
        return self._code.get(key, b"")

    def set(self, key: str, value: bytes, timeout: int | None = None) -> None:
        self._code[key] = value


_compiled = _Compiled()


def _finalize(value: object) -> str:
    return value if isinstance(value, _Verbatim) else quoting.shell(str(value))


def render(template: str, **values: Any) -> str:
    """Fill in a template. Every `{{ value }}` becomes one quoted shell word, unless a filter says otherwise."""
    return _render(template, values, finalize=_finalize)


def render_html(template: str, **values: Any) -> str:
    return _render(template, values, autoescape=True)


def _render(template: str, values: dict[str, Any], **escaping: Any) -> str:
    # Imported late, for the commands that render nothing.
    import jinja2

    environment = jinja2.Environment(
        bytecode_cache=jinja2.MemcachedBytecodeCache(_compiled, prefix=repr(escaping)),
        loader=jinja2.FileSystemLoader([folder / "templates" for folder in folders.search_path()]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **escaping,
    )
    environment.filters.update(
        words=lambda items: _Verbatim(" ".join(quoting.shell(str(item)) for item in items)),
        directive=lambda text: _Verbatim(quoting.directive(text)),
        code=_Verbatim,
        credentials=credentials_among,
        options=lambda resources: resources.options(),
        lua=lambda text: _Verbatim(quoting.lua(str(text))),
        tcl=lambda text: _Verbatim(quoting.tcl(str(text))),
        comment=lambda text: _Verbatim(" ".join(str(text).split())),
    )
    try:
        return environment.get_template(template).render(values)
    except jinja2.TemplateError as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(".j2")]
        where = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else template
        raise InputError(
            f"{where}: {error.message}", fix="correct your own copy of the template, or delete it to use hpcenv's"
        ) from None
