"""Lines and tables of text."""

from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

Lines = Iterator[str | Text]


def table(rows: Iterable[Sequence[object]], heading: Sequence[str] = ()) -> Lines:
    cells = [["-" if cell is None else str(cell) for cell in row] for row in ([heading, *rows] if heading else rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for index, row in enumerate(cells):
        line = "  ".join(map(str.ljust, row, widths)).rstrip()
        yield Text(line, style="bold") if heading and index == 0 else line
