"""Format the first values of a variable as text or HTML, and read only those."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from reshape_store import display
from reshape_store.columns.arrays import LazyArray, rows_of
from reshape_store.columns.choices import Categorical, Nullable, Union
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.formatting import variable_line, variable_table
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.columns.references import Reference
from reshape_store.columns.sparse import Sparse
from reshape_store.columns.summary import descendants
from reshape_store.errors import Error
from reshape_store.kernels.ranges import Ranges

ROWS = 5
# How much of one value is shown: its first items or fields, its levels of nesting, and its bytes of text.
_ITEMS, _DEPTH, _TEXT_BYTES = 3, 3, 60
# A column that is narrower than this shows too little.
_MIN_WIDTH = 12
_HTML_COLUMNS = 30


def represent(node: Node) -> str:
    """Return a node's `repr`: a record's variables, or a variable's size, type and first values."""
    if isinstance(node, Record):
        return variable_table(variables_with_values(node))
    line = variable_line(node.describe(), node.layout)
    try:
        if isinstance(node, Keyed):
            others = variables_with_values(node)[1:]
            return "\n".join([line, text_rows(node), *([variable_table(others)] if others else [])])
        if isinstance(node, Table) and node.source_shape != ():
            return f"{line}\n{text_rows(node)}".rstrip()
        return f"{line} {first_values(node)}" if isinstance(node, Column) else line
    except (Error, OSError):
        # Debuggers and messages show a variable whose files are damaged or gone, too.
        return f"{line} (its values cannot be read)"


def variables_with_values(root: Node) -> list[dict[str, Any]]:
    """Describe each variable. A single value that needs no reading is given too, as the text `value`."""
    return [
        node.describe(path) | ({"value": first_values(node)} if _is_known_scalar(node) else {})
        for path, node in root.listing()
    ]


def first_values(column: Any) -> str:
    """Format a column on one line, as in `[[1, 2], [3], [4, 5, 6, ...], ...]`."""
    flat = column.flattened()
    if flat.source_shape == ():
        return display.printable(_value(flat, 0, _DEPTH))
    return display.printable(_array(flat, 0, flat.source_shape or (len(flat),), _DEPTH))


def _is_known_scalar(node: Node) -> bool:
    if not (isinstance(node, Column) and node.source_shape == ()):
        return False
    return not any(isinstance(part, LazyArray | Reference) for part in descendants(node))


def text_rows(node: Column | Keyed, count: int = ROWS, width: int = display.WIDTH) -> str:
    """Format the first rows as a table with a line for each, and as many columns as fit."""
    header, rows, notes = _cells(node, count, max(1, width // _MIN_WIDTH))
    return "\n".join([display.table([header, *rows] if any(header) else rows, width=width), *notes])


def html_rows(node: Node) -> str | None:
    """Format the first rows of a table as HTML. Any other node gives None."""
    import html  # Only notebooks need it, and its list of entities is slow to load.

    if not isinstance(node, Table):
        return None
    header, rows, notes = _cells(node, 2 * ROWS, _HTML_COLUMNS)

    def line(tag: str, cells: list[str]) -> str:
        return (
            f"<tr>{''.join(f'<{tag}>{html.escape(display.printable(each))}</{tag}>' for each in cells)}</tr>"
        )

    body = "".join(line("td", each) for each in rows)
    footer = html.escape(" ".join([variable_line(node.describe(), node.layout), *notes]))
    return f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table><p>{footer}</p>"


def _cells(
    node: Column | Keyed, count: int, max_columns: int
) -> tuple[list[str], list[list[str]], list[str]]:
    """Return a header, the first rows, each after its number or key, and notes on what is left out."""
    column = node if isinstance(node, Column) else node.key_column if node.rows is None else node.rows
    column = column.flattened()
    total, *shape = column.source_shape or (len(column),)
    keys = node.key_column if isinstance(node, Keyed) and node.rows is not None else None
    fields = column.fields if isinstance(column, Table) and column.fields and not shape else {"": column}
    shown = dict(islice(fields.items(), max_columns))
    rows = [
        [
            str(row) if keys is None else _value(keys, row, _DEPTH),
            *(_array(each, row * (len(each) // total), shape, _DEPTH) for each in shown.values()),
        ]
        for row in range(min(count, total))
    ]
    notes = ["..."] if total > count else []
    if hidden := len(fields) - len(shown):
        notes.append(f"... and {display.counted(hidden, 'more column')}")
    return ["", *shown], rows, notes


def _listed(items: Iterable[str], total: int, depth: int, brackets: str = "[]") -> str:
    shown = list(islice(items, _ITEMS if depth > 0 else 0))
    return brackets[0] + ", ".join(shown + ["..."] * (total > len(shown))) + brackets[1]


def _array(elements: Column, start: int, shape: Iterable[int], depth: int) -> str:
    """Format the array of this shape whose elements are the rows from `start` on."""
    if not (sizes := list(shape)):
        return _value(elements, start, depth)
    stride = math.prod(sizes[1:])
    items = (_array(elements, start + at * stride, sizes[1:], depth - 1) for at in range(sizes[0]))
    return _listed(items, sizes[0], depth)


def _pairs(keys: Column, values: Column, start: int, stop: int, depth: int) -> str:
    pairs = (f"{_value(keys, at, depth - 1)}: {_value(values, at, depth - 1)}" for at in range(start, stop))
    return _listed(pairs, stop - start, depth, "{}")


def _number(value: Any) -> str:
    # NumPy cannot print a time that has no unit.
    if isinstance(value, np.datetime64) and value.dtype == "M8" and not np.isnat(value):
        return str(value.astype(np.int64))
    return str(value)


def _value(column: Column, row: int, depth: int) -> str:
    match column:
        case Dense() if column.has_array_rows:
            shape = column.array_shape()[1:]
            halves = column.shape[1 + len(shape) :]
            size = math.prod(shape)
            elements = Dense(column.block.reshape((len(column) * size, *halves)), meaning=column.meaning)
            return _array(elements, row * size, shape, depth)
        case Dense():
            return _number(column.row(row))
        case Text():
            start, stop = rows_of(column.offsets, row, row + 2).tolist()
            assert isinstance(column.items, Dense)
            data = rows_of(column.items.block, start, min(stop, start + _TEXT_BYTES)).tobytes()
            text = data if column.kind == "bytes" else data.decode(errors="replace")
            is_number = column.kind in ("bigint", "bigfloat")
            shown = str(text) if is_number else repr(text)
            return f"{shown}..." if stop - start > _TEXT_BYTES else shown
        case Ragged():
            start, stop = rows_of(column.offsets, row, row + 2).tolist()
            if column.role == "dict" and isinstance(pairs := column.items, Table):
                return _pairs(pairs.fields["keys"], pairs.fields["values"], start, stop, depth)
            sizes = [stop - start] if column.shapes is None else column.shapes[row].tolist()
            return _array(column.items, start, sizes, depth)
        case Padded():
            return _value(column.gather(Ranges.span(row, row + 1)).as_ragged(), 0, depth)
        case Sparse():
            start, stop = rows_of(column.indptr, row, row + 2).tolist()
            return _pairs(column.indices, column.data, start, stop, depth)
        case Table():
            fields = (f"{name}: {_value(each, row, depth - 1)}" for name, each in column.fields.items())
            return _listed(fields, len(column.fields), depth, "{}")
        case Nullable():
            return "None" if column.mask[row] else _value(column.slots, row, depth)
        case Union():
            return _value(*column.variant_at(row), depth)
        case Categorical():
            return _value(column.categories, int(column.codes[row]), depth)
        case Reference() if column.targets:
            number, target = (int(each[0]) for each in column.locate(row, row + 1))
            return _value(column.objects[number], target, depth)
    return "..."
