"""Numbers, names and tables as text for people."""

import shlex
import unicodedata
from collections.abc import Collection, Sequence

WIDTH = 80
_READABLE_WIDTH = 24


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a file cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shell_word(text: str) -> str:
    """Text as one word of a command that is shown for pasting into a shell."""
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in text.encode(errors="surrogateescape")) + "'"


def size(count: float) -> str:
    """A number of bytes in decimal units, to three digits."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB" if count < 999.5 else f"{count:,.0f} TB"


def duration(seconds: float) -> str:
    """A time with its unit, to three digits, or two below a microsecond."""
    for unit, scale, limit in (("µs", 1e-6, 999.5), ("ms", 1e-3, 999.5), ("s", 1, 999.5), ("min", 60, 179.5)):
        if seconds / scale < limit:
            return f"{round(seconds / scale, 2):.3g} {unit}"
    return f"{seconds / 3600:,.1f} h"


def counted(count: int, noun: str) -> str:
    """A count with its noun: "1 row", "2,000 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def table(
    rows: Sequence[Sequence[str]],
    right: Collection[int] = (),
    width: int = WIDTH,
    uncut: Collection[int] = (),
) -> str:
    """Align cells in columns, cutting the middle from the widest text until the lines fit `width`.

    The columns whose indices are in `right` are aligned to the right. Those in `uncut` are shown whole, and
    may make the lines longer, since the others then keep a readable width.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells)]
    excess = sum(widths) + 2 * (len(widths) - 1) - width
    cuttable = [i for i in range(len(widths)) if i not in uncut]
    for _ in range(excess):
        widest = max(cuttable, key=widths.__getitem__)
        if widths[widest] <= (_READABLE_WIDTH if uncut else 0):
            break
        widths[widest] -= 1
    return "\n".join(
        "  ".join(_fit(cell, limit, i in right) for i, (cell, limit) in enumerate(zip(row, widths))).rstrip()
        for row in cells
    )


def _width(text: str) -> int:
    """The number of columns that text takes in a terminal."""
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 0 if unicodedata.combining(c) else 1 for c in text
    )


def _fit(text: str, width: int, right: bool) -> str:
    shown, keep = text, width
    while _width(shown) > width and keep > 0:
        keep -= 1
        shown = text[: keep // 2] + "…" + text[len(text) - (keep - keep // 2) :]
    padding = " " * (width - _width(shown))
    return padding + shown if right else shown + padding
