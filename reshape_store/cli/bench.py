"""The command that measures filesystems."""

import textwrap
from pathlib import Path
from typing import Any

import click

from reshape_store import display
from reshape_store.cli.output import PATH, json_option, print_json, progress_bar

Report = dict[str, Any]


@click.command()
@click.option("--fs", type=PATH, metavar="DIR", required=True, help="A folder on the shared filesystem.")
@click.option("--local", type=PATH, metavar="DIR", help="Node-local scratch.  [default: as for stage]")
@click.option("--source", type=PATH, metavar="FILE", help="Measure this file, not a made-up one.")
@click.option("--select", metavar="PATH", help="The source's variable.  [default: the slowest]")
@click.option("--rows", type=click.IntRange(1), metavar="N", help="Rows to make up, or the most to measure.")
@click.option("--with-julia", is_flag=True, help="Also time JLD2.jl's load of a JLD2 source.")
@click.option("--plot", type=PATH, metavar="FILE", help="Also draw the results, as PNG or SVG.")
@json_option
def bench(fs: Path, as_json: bool, **options: Any) -> None:
    """Time cold and warm reads, and say whether to convert or stage.

    It takes under a minute, needs no root, and leaves nothing behind.
    """
    if options["select"] is not None and options["source"] is None:
        raise click.UsageError("--select needs --source")
    from reshape_store.api import benchmarking

    with progress_bar("measuring", unit="step") as progress:
        report = benchmarking.bench(fs, progress=progress, **options)
    if as_json:
        print_json(report)
        return
    click.echo("\n\n".join(part(report) for part in (_filesystems, _results, _notes, _verdict)))


def _filesystems(report: Report) -> str:
    filesystems = {place: each for place, each in report["filesystems"].items() if each}
    rows = [["place", "type", "open", "4 kB read", "streaming", "readahead"]] + [
        [
            place,
            each["type"],
            _micro(each["open_us"]),
            _micro(each["small_read_us"]),
            f"{display.size(each['stream_bytes_per_s'])}/s",
            "-" if each["readahead_kb"] is None else f"{each['readahead_kb']:,} KiB",
        ]
        for place, each in filesystems.items()
    ]
    mounts = [
        _wrapped(f"{place}: {each['path']} ({each['options'].replace(',', ', ')})", "  ")
        for place, each in filesystems.items()
    ]
    return "\n".join([*mounts, "", display.table(rows, right={2, 3, 4, 5})])


def _results(report: Report) -> str:
    source = report["source"]
    origin = f"{source['variable']} in {source['path']}" if source["path"] else "a made-up HDF5 file"
    rows = [["reader", "place", "cache", "whole", "spread", "CPU", "waiting", "row p50", "p95", "p99"]]
    for each in report["results"]:
        is_cold, runs = each["cache"] == "cold", each["runs_s"]
        rows.append(
            [
                each["reader"] if is_cold else "",
                each["place"] if is_cold else "",
                each["cache"] + ("?" if is_cold and not each["evicted"] else ""),
                ("~" if each["extrapolated"] else "") + _seconds(each["full_s"]),
                f"±{(max(runs) - min(runs)) / 2 / each['full_s']:.0%}",
                *(_seconds(each[key]) for key in ("cpu_s", "waiting_s")),
                *(_micro(each[key]) for key in ("p50_us", "p95_us", "p99_us")),
            ]
        )
    count, size = display.counted(source["sample_rows"], "row"), display.size(source["sample_bytes"])
    title = f"{count} ({size}) of {origin}"
    return f"{_wrapped(title)}\n{display.table(rows, right=range(3, 10))}"


def _notes(report: Report) -> str:
    results = report["results"]
    counts = [each["random_rows"] for each in results if each["random_rows"]]
    method = f"Medians of {len(results[0]['runs_s'])} rounds; waiting is cold minus warm."
    if counts:
        method += f" Percentiles are of at least {display.counted(min(counts), 'random row')}."
    return "\n".join(_wrapped(f"- {note}", "  ") for note in (method, *report["notes"]))


def _verdict(report: Report) -> str:
    verdict = report["verdict"]
    headline, *reasons = verdict["summary"]
    caveat = " (extrapolated)" if verdict["extrapolated"] else ""
    title = f"Verdict on {report['host']} at {report['time']}{caveat}:"
    # A command stays on one line, to be pasted.
    commands = [f"    {each}" for each in verdict["commands"]]
    return "\n".join(
        [_wrapped(title), headline, *(_wrapped(f"- {each}", "  ") for each in reasons), *commands]
    )


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        display.printable(text), display.WIDTH, subsequent_indent=indent, break_on_hyphens=False
    )


def _seconds(seconds: float | None) -> str:
    """A duration with no space before its unit, so that ten columns fit."""
    return "-" if seconds is None else display.duration(seconds).replace(" ", "")


def _micro(microseconds: float | None) -> str:
    return _seconds(None if microseconds is None else microseconds / 1e6)
