"""Format descriptions of variables as text. `print(store)` and the command line show the same table."""

from typing import Any

from reshape_store import display


def variable_table(entries: list[dict[str, Any]], max_lines: int | None = 30) -> str:
    """Format variables as a table, in their order. Only the `max_lines` largest are shown."""
    shown = sorted(sorted(range(len(entries)), key=lambda i: -entries[i]["bytes"])[:max_lines])
    lines = [["variable", "layout", "rows", "size", "was"]]
    for entry in (entries[i] for i in shown):
        rows = "" if entry["rows"] is None else f"{entry['rows']:,}"
        lines.append(
            [
                entry["path"] or "/",
                entry["layout"],
                rows,
                display.size(entry["bytes"]),
                _truncated(entry["type"]),
            ]
        )
    if any("value" in entries[i] for i in shown):
        values = ["value", *(_truncated(entries[i].get("value", "")) for i in shown)]
        lines = [[*line, value] for line, value in zip(lines, values)]
    notes = [
        f"{each['path']}: {' by '.join(f'{n:,}' for n in each['shape'])} takes {display.size(each['bytes'])} "
        f"in memory, and {display.size(each['dense_bytes'])} if made dense"
        for each in (entries[i] for i in shown)
        if "dense_bytes" in each and each["shape"]
    ]
    if hidden := len(entries) - len(shown):
        notes.insert(0, f"... and {hidden:,} smaller ones")
    # Paths stay whole, because people copy them into lookups and options.
    return "\n".join([display.table(lines, right={2, 3}, uncut={0}), *map(display.printable, notes)])


def variable_line(entry: dict[str, Any], layout: str) -> str:
    """Format one variable, as in `<csr: 10 rows, 328 B, Vector{Vector{Float64}}>`."""
    shape = f" of shape {tuple(entry['shape'])}" if entry["shape"] else ""
    rows = display.counted(entry["rows"] or 0, "row") + shape
    facts = [rows, display.size(entry["bytes"]), _truncated(entry["type"])]
    return display.printable(f"<{layout}: {', '.join(filter(None, facts))}>")


def _truncated(text: str) -> str:
    return text if len(text) <= 36 else f"{text[:35]}…"
