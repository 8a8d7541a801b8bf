"""Tables in which no cell is folded or cut. One too wide for the terminal goes on below, with its names repeated."""

import re
from collections.abc import Iterator, Sequence

_FIGURE = re.compile(r"-?\$?[\d,]+(\.\d+)?%?")
_GAP = "  "


def table_lines(headings: Sequence[str], rows: Sequence[Sequence[str]], width: int | None, names: int) -> Iterator[str]:
    from rich.cells import cell_len

    columns = []
    for index, heading in enumerate(headings):
        cells = [row[index] for row in rows]
        if rows and not any(cells):
            continue
        is_figures = index >= names and all(_FIGURE.fullmatch(cell) for cell in cells if cell)
        cells = [heading, *(_on_the_point(cells) if is_figures else cells)]
        size = max(map(cell_len, cells))
        padding = [" " * (size - cell_len(cell)) for cell in cells]
        cells = [pad + cell if is_figures else cell + pad for cell, pad in zip(cells, padding, strict=True)]
        columns.append([cells[0], "─" * size, *cells[1:]])

    def fits(part: list[list[str]]) -> bool:
        return width is None or cell_len(_GAP.join(column[0] for column in part)) <= width

    parts = [columns[:names]]
    for column in columns[names:]:
        if not fits([*parts[-1], column]):
            parts.append(columns[:names])
        parts[-1].append(column)
    if not all(map(fits, parts)):
        yield from _records(headings, rows)
        return
    for index, part in enumerate(parts):
        yield from [""] * bool(index)
        yield from (_GAP.join(cells).rstrip() for cells in zip(*part, strict=True))


def _on_the_point(figures: list[str]) -> list[str]:
    decimals = [len(figure) - len(figure.partition(".")[0]) for figure in figures]
    most = max(decimals, default=0)
    return [figure + " " * (most - count) for figure, count in zip(figures, decimals, strict=True)]


def _records(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """For names so long that no column fits beside them."""
    size = max(map(len, headings))
    for index, row in enumerate(rows):
        yield from [""] * bool(index)
        yield from (f"{heading:<{size}}{_GAP}{cell}" for heading, cell in zip(headings, row, strict=True) if cell)
