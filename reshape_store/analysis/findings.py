"""Turn a plan into findings. Small objects count as slow only if there are also many of them."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from reshape_store import display
from reshape_store.analysis.advice import next_time, why
from reshape_store.analysis.planning import Plan, Variable, innermost, lengths
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import Padded
from reshape_store.columns.ragged import Ragged, Text
from reshape_store.columns.records import Keyed, Names, Table
from reshape_store.io.location import Location
from reshape_store.pipeline.pooling import Pooled

LEVELS = ("info", "warning", "high")

Finding = dict[str, Any]

# For each level: the minimum number of objects, and their maximum mean size.
_OBJECTS = {"high": (100_000, 64 << 10), "warning": (1_000, 1 << 20), "info": (10, 16 << 20)}
# For causes that grow with the size of the data: the minimum bytes.
_BYTES = {"high": 1 << 30, "warning": 1 << 20, "info": 0}


def findings_of(plan: Plan, path: Location) -> list[Finding]:
    """The findings for one source, worst first."""
    # One finding covers a graph with all its parts and its object tables.
    plain = [
        each
        for each in plan.variables
        if not (each.is_object_table or any(_is_within(each.path, pooled.path) for pooled in plan.pooled))
    ]
    found = [finding for variable in plain for finding in _of_variable(variable)]
    named = {each["path"] for each in found if each["level"] != "info"}
    small = [each for each in plain if ("/".join(each.path) or "/") not in named]
    objects, payload, overhead = (
        sum(getattr(each, key) for each in small) for key in ("objects", "payload", "overhead")
    )
    if (level := _level(objects, payload)) in ("warning", "high"):
        estimated = any(each.is_estimate for each in small)
        found.append(_finding("many-datasets", level, "/", objects, payload, overhead, estimated))
    found += map(_of_pooled, plan.pooled)
    found += [{"code": "unreadable", "level": "high", **each} for each in plan.skipped]
    # The default destination of `a.zarr` would be itself.
    is_in_the_way = path.local and path.suffix == ".zarr"
    destination = [_word(str(path).removesuffix(".zarr") + ".converted.zarr")] if is_in_the_way else []
    for each in found:
        flags = ["--skip-unreadable"] if plan.skipped else []
        each |= {
            "why": why(each),
            "command": command("convert", path, *destination, *plan.flags, *flags),
            "next_time": next_time(each, plan.format),
        }
    return sorted(found, key=severity, reverse=True)


def severity(finding: Finding) -> tuple[int, int]:
    return LEVELS.index(finding["level"]), finding.get("objects", 0)


def command(verb: str, path: Location | Path, *more: str) -> str:
    return " ".join(["reshape-store", verb, _word(str(path)), *more])


def _word(path: str) -> str:
    return display.shell_word(f"./{path}" if path.startswith("-") else path)


def _is_within(path: Names, outer: Names) -> bool:
    """Whether a variable is at `outer` or below it. A last name of * stands for a group's keyed members."""
    return path == outer[:-1] if outer[-1:] == ("*",) else path[: len(outer)] == outer


def _of_pooled(pooled: Pooled) -> Finding:
    code, level = "graph" if pooled.is_graph else "shared", _level(pooled.objects, pooled.size) or "info"
    tables = [{"type": str(name), "rows": rows} for name, rows in pooled.tables]
    return _finding(code, level, "/".join(pooled.path), pooled.objects, pooled.size, 0, False) | {
        "tables": tables
    }


def _of_variable(variable: Variable) -> list[Finding]:
    path, found = "/".join(variable.path) or "/", []
    numbers = (variable.objects, variable.payload, variable.overhead, variable.is_estimate)
    if level := _level(variable.objects, variable.payload):
        found.append(_finding(_code(variable), level, path, *numbers) | {"lengths": lengths(variable)})
    for code, slowdown in variable.slowdowns.items():
        facts = asdict(slowdown)
        level = next(level for level, size in _BYTES.items() if variable.payload >= size)
        level = max(level, _level(facts.get("objects", 0), variable.payload) or level, key=LEVELS.index)
        found.append(_finding(code, level, path, *numbers) | facts)
    return [each | {"rows": variable.rows, "type": variable.node.source_type} for each in found]


def _level(objects: int, payload: int) -> str | None:
    return next(
        (level for level, (count, size) in _OBJECTS.items() if objects >= max(count, payload / size)), None
    )


def _code(variable: Variable) -> str:
    column = variable.column
    if isinstance(variable.node, Keyed) and variable.node.role == "group":
        return "many-datasets"
    inner, count = innermost(variable)
    # With an object for each of the innermost elements, those are the trouble and not the rows around them.
    if_boxed = (variable.rows or 0) + 0.9 * count
    if isinstance(column, Table) or (count and if_boxed > 2 and variable.objects >= if_boxed):
        return "records" if isinstance(inner, Table) else "boxed"
    spread = lengths(variable)
    if spread is None or isinstance(column, Text):
        return "ragged" if isinstance(column, Padded) else "boxed"
    is_numeric = not isinstance(column, Ragged) or isinstance(column.items, Dense)
    return "stackable" if is_numeric and spread["shortest"] == spread["longest"] else "ragged"


def _finding(
    code: str, level: str, path: str, objects: int, payload: int, overhead: int, estimated: bool
) -> Finding:
    numbers = {"objects": objects, "payload_bytes": payload, "overhead_bytes": overhead, "reads": 2 * objects}
    return {"code": code, "level": level, "path": path} | numbers | {"estimated": estimated}
