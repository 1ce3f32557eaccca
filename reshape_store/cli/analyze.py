"""The `analyze` command, and its report. The report fits 80 columns, for pasting into a forum."""

import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from reshape_store import display
from reshape_store.cli.headerless import headerless_options
from reshape_store.cli.output import (
    LOCATION,
    SIZE,
    json_option,
    print_json,
    progress_bar,
    say,
    selection_options,
)
from reshape_store.io.location import Location

_MAX_VARIABLES = 25
_MAX_FINDINGS = 8
_MAX_MINOR = 3

Json = dict[str, Any]


@click.command()
@click.argument("sources", metavar="SOURCE...", type=LOCATION, nargs=-1, required=True)
@selection_options
@headerless_options
@click.option("--memory", type=SIZE, help="Plan for this much memory.")
@click.option("--check", is_flag=True, help="Exit with 3 if there is a warning or worse.")
@json_option
def analyze(sources: tuple[Location, ...], check: bool, as_json: bool, **options: Any) -> None:
    """Explain what makes files or folders slow to read, and plan their conversion."""
    from reshape_store.api import analyzing

    with progress_bar("analyze", unit="file") as progress:
        result = analyzing.analyze(sources, progress=progress, **options)
    folders = {each["path"]: each for each in result["folders"]}
    inside = [
        each for each in result["sources"] if any(Path(each["path"]).is_relative_to(top) for top in folders)
    ]
    alone = [each for each in result["sources"] if not any(each is other for other in inside)]
    if as_json:
        print_json(result)
    else:
        reports = [_source_report(each) for each in alone if each["plan"]] + [
            _folder_report(each, inside) for each in folders.values()
        ]
        click.echo("\n\n".join("\n".join(map(display.printable, lines)) for lines in reports))
    failures = [each["error"] for each in alone if not each["plan"]]
    for failure in failures:
        say(f"Error: {failure}")
    if failures:
        sys.exit(1)
    if check and any(
        not each["plan"] or any(found["level"] != "info" for found in each["findings"])
        for each in result["sources"]
    ):
        sys.exit(3)


def _source_report(source: Json) -> Iterator[str]:
    from reshape_store.columns.summary import growth_notes

    yield from _wrapped(
        f"{source['path']}: {source['format']}, {display.size(source['bytes'])}, {_filesystem(source)}"
    )
    yield ""
    yield from _tree(source["plan"]["variables"])
    yield from _findings(source["findings"])
    yield from _plan(source["plan"])
    for note in growth_notes(source["bytes"], source["plan"]["bytes"]):
        yield from _wrapped(f"Note: {note}.")


def _folder_report(folder: Json, sources: list[Json]) -> Iterator[str]:
    sampled = (
        f", of which {folder['examined']:,} were sampled" if folder["examined"] < folder["files"] else ""
    )
    files = display.counted(folder["files"], "file")
    others = f" ({folder['other_files']:,} of no known format)" if folder["other_files"] else ""
    yield from _wrapped(f"{folder['path']}: {files}{sampled}{others}, {_filesystem(folder)}")
    if folder["examined"] > folder["other_files"]:
        yield from _findings(folder["findings"])
    if failed := [
        each for each in sources if not each["plan"] and Path(each["path"]).is_relative_to(folder["path"])
    ]:
        yield from ("", f"{display.counted(len(failed), 'file')} could not be read:")
        for each in failed[:_MAX_FINDINGS]:
            yield from _wrapped(each["error"], "  ")
    if folder["plan"]["files"]:
        yield from _plan(folder["plan"])


def _filesystem(source: Json) -> str:
    return f"{'on' if source['network'] else 'not on'} a network filesystem ({source['filesystem']})"


def _tree(variables: list[Json]) -> Iterator[str]:
    shown = sorted(sorted(range(len(variables)), key=lambda at: -variables[at]["bytes"])[:_MAX_VARIABLES])
    lines, above = [["variable", "type", "rows", "becomes", "size"]], [""]
    for each in (variables[at] for at in shown):
        *parents, name = each["path"].split("/")
        lines += [
            [f"{'  ' * depth}{parent}/", "", "", "", ""]
            for depth, parent in enumerate(parents)
            if above[: depth + 1] != parents[: depth + 1]
        ]
        above = parents
        size = _marked_if_estimate(display.size(each["bytes"]), each) if each["files"] else ""
        lines.append(
            [
                f"{'  ' * len(parents)}{name or '/'}",
                each["type"],
                "" if each["rows"] is None else f"{each['rows']:,}",
                each["layout"],
                size,
            ]
        )
    yield from display.table(lines, right={2, 4}).split("\n") if variables else ["It holds no variables."]
    if len(variables) > len(shown):
        yield f"... and {len(variables) - len(shown):,} smaller ones"


def _findings(findings: list[Json]) -> Iterator[str]:
    explained = set()
    shown = min(_MAX_FINDINGS, max(_MAX_MINOR, sum(each["level"] != "info" for each in findings)))
    for finding in findings[:shown]:
        yield ""
        yield from _wrapped(f"{finding['level'].upper()} {finding['code']}: {finding['path']}")
        yield from _wrapped(_numbers(finding), "  ")
        yield from (f"    {path}" for path in finding.get("worst", ()))
        if finding["why"] not in explained:
            explained.add(finding["why"])
            yield from _wrapped(finding["why"], "  ")
            # Each file of a sweep may be healthy, and combining them still pays.
            if finding["level"] != "info" or finding["code"] == "many-files":
                yield f"  Cure:      {finding['command']}"
            if finding["next_time"]:
                yield from f"  Next time: {finding['next_time']}".replace("\n", "\n" + " " * 13).split("\n")
    if len(findings) > shown:
        yield from ("", f"... and {len(findings) - shown:,} lesser findings; --json lists them all")
    if any(each["level"] != "info" or each["code"] == "many-files" for each in findings):
        return
    if any(each["code"] == "pickled" for each in findings):
        yield from ("", "These are too small to be slow, but pickled values can only be read whole.")
    else:
        yield from (
            "",
            "Healthy: these are too small to be slow." if findings else "Healthy: no slow layout was found.",
        )


def _numbers(finding: Json) -> str:
    def count(key: str, noun: str) -> str:
        return _marked_if_estimate(
            display.counted(_rounded(finding[key]) if finding["estimated"] else finding[key], noun), finding
        )

    def size(key: str) -> str:
        return _marked_if_estimate(display.size(finding[key]), finding)

    if "worst" in finding:
        objects = f", with {count('objects', 'object')}" if finding["objects"] else ""
        return f"In {count('files', 'file')}{objects}. The worst:"
    if "median_bytes" in finding:
        return f"{count('files', 'file')}, typically of {size('median_bytes')}."
    if "stride_bytes" in finding:
        stride, waste = display.size(finding["stride_bytes"]), finding["read_per_useful_byte"]
        text = f"{size('payload_bytes')} at a stride of {stride}; bytes read per useful byte: {waste:g}."
        return text + (_graph_numbers(finding) if "edges" in finding else "")
    if not finding.get("objects"):
        return ""
    text = f"{count('objects', 'object')} hold {size('payload_bytes')} of values"
    text += f", with {size('overhead_bytes')} of headers and pointers." if finding["overhead_bytes"] else "."
    if spread := finding.get("lengths"):
        text += f" {'Sampled rows' if finding['estimated'] else 'Rows'} have {spread['shortest']:,}"
        differ = spread["shortest"] < spread["longest"]
        text += (
            f" to {spread['longest']:,} elements, {spread['mean']:,g} on average." if differ else " elements."
        )
    if finding["reads"]:
        text += f" Loading them one by one takes up to {count('reads', 'read')}."
    return text


def _graph_numbers(finding: Json) -> str:
    edges = display.counted(finding["edges"], "edge")
    text = f" {edges}, with ids from {finding['least_id']:,} to {finding['largest_id']:,}."
    if finding["overflows_int32"]:
        text += " So many edges overflow int32 offsets: keep the store's int64 ones."
    return text


def _plan(plan: Json) -> Iterator[str]:
    # A plan with no variables is the sum of those of a folder's files.
    command = "convert" if "variables" in plan else "convert --each"
    size, files = (
        _marked_if_estimate(display.size(plan["bytes"]), plan),
        display.counted(plan["files"], "file"),
    )
    text = f"Plan: {command} would write {size} in {files}, using ~{display.size(plan['memory'])} of memory."
    if waste := sum(each["padding_bytes"] or 0 for each in plan.get("variables", ())):
        text += (
            f" With --layout padded, {_marked_if_estimate(display.size(waste), plan)} more would be padding."
        )
    if plan["estimated"]:
        text += " A ~ marks an estimate from a sample."
    yield ""
    yield from _wrapped(text)


def _marked_if_estimate(text: str, owner: Json) -> str:
    return f"~{text}" if owner["estimated"] else text


def _rounded(count: int) -> int:
    return int(float(f"{count:.3g}"))


def _wrapped(text: str, indent: str = "") -> list[str]:
    """Wrap text into lines. Paths and options are never split, so that they can be copied."""
    return textwrap.wrap(
        display.printable(text),
        display.WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
