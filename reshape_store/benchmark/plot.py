"""Plot the report that `bench` returns."""

import io
import os
from pathlib import Path
from typing import Any

from reshape_store import display
from reshape_store.errors import Error, os_errors
from reshape_store.extras import extra

_COLOURS = {"cold": "#2a6fb0", "warm": "#e8a33d"}
_READERS = {"objects": "object by object", "load": "rs.load", "store": "store", "julia": "JLD2.jl (all rows)"}


def check_plot(path: Path) -> None:
    """Raise if the plot cannot be written, so that the user learns it before the benchmark runs."""
    if path.suffix.lower() not in (".png", ".svg"):
        raise Error("a plot's name must end in .png or .svg", file=path)
    if not os.access(path if os.path.lexists(path) else path.parent, os.W_OK) or path.is_dir():
        raise Error("cannot write it: it is a folder, or its folder is missing or read-only", file=path)
    with extra("plot", "a plot"):
        import matplotlib  # noqa: F401


def write_plot(report: dict[str, Any], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    results, source = report["results"], report["source"]
    lines = list(dict.fromkeys((each["reader"], each["place"]) for each in results))
    image = io.BytesIO()
    # A dollar sign in a name must not start a formula.
    with matplotlib.rc_context(
        {"text.parse_math": False, "text.usetex": False, "font.size": 9, "axes.titlesize": 9.5}
    ):
        figure = Figure((9, 1.9 + 0.42 * len(lines)), layout="constrained")
        whole, rows = figure.subplots(1, 2, sharey=True)
        for result in results:
            y = lines.index((result["reader"], result["place"])) + (
                -0.18 if result["cache"] == "cold" else 0.18
            )
            mark = "~" if result["extrapolated"] else ""
            _draw(whole, y, result, result["full_s"], min(result["runs_s"]), max(result["runs_s"]), mark)
            if result["p50_us"] is not None:
                usual, worst = result["p50_us"] / 1e6, result["p99_us"] / 1e6
                _draw(rows, y, result, usual, usual, worst, "")
            elif result["cache"] == "cold":
                where = rows.get_yaxis_transform()
                rows.text(
                    0.5,
                    y + 0.18,
                    "reads all rows at once",
                    transform=where,
                    ha="center",
                    va="center",
                    c="0.55",
                )
        whole.set_title(f"Whole read of {source['sample_rows']:,} rows (median and range)", loc="left")
        rows.set_title("One random row (median, and line to p99)", loc="left")
        whole.set_yticks(range(len(lines)), [f"{_READERS[reader]}, {place}" for reader, place in lines])
        whole.set_ylim(len(lines) - 0.5, -0.5)
        for axes in (whole, rows):
            _style_axes(axes, len(lines))
        handles, labels = whole.get_legend_handles_labels()
        figure.legend(handles[:2], labels[:2], loc="outside lower right", ncols=2, frameon=False)
        figure.suptitle(_title(report), x=0.01, ha="left")
        figure.savefig(image, format=path.suffix[1:].lower(), dpi=110)
    with os_errors(path, "write it"):
        path.write_bytes(image.getvalue())


def _draw(
    axes: Any, y: float, result: dict[str, Any], middle: float, low: float, high: float, mark: str
) -> None:
    colour = _COLOURS[result["cache"]]
    axes.plot([low, high], [y, y], color=colour)
    axes.plot([middle], [y], "o", color=colour, label=result["cache"])
    doubt = "?" if result["cache"] == "cold" and not result["evicted"] else ""
    text = f"{mark}{display.duration(middle)}{doubt}"
    axes.annotate(text, (low, y), (-6, 0), textcoords="offset points", ha="right", va="center", size=8)


def _style_axes(axes: Any, lines: int) -> None:
    axes.set_xscale("log")
    low, high = axes.dataLim.intervalx if axes.lines else (1e-6, 1e-3)
    # The figures stand to the left of their marks.
    margin = max(2, (high / low) ** 0.2)
    axes.set_xlim(low / margin, high * margin**0.3)
    axes.xaxis.set_major_formatter(lambda seconds, _: display.duration(seconds))
    axes.xaxis.set_minor_formatter("")
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="0.88")
    axes.spines[["top", "right", "left"]].set_visible(False)
    for line in range(0, lines, 2):
        axes.axhspan(line - 0.5, line + 0.5, color="0.96", zorder=0)


def _title(report: dict[str, Any]) -> str:
    places = [
        f"{place}: {each['type']}, {display.duration(each['small_read_us'] / 1e6)} a small read"
        for place, each in report["filesystems"].items()
        if each
    ]
    source = report["source"]
    name = (
        f"{Path(source['path']).name}, {source['variable']}" if source["path"] else "Referenced rows in HDF5"
    )
    name = name if len(name) <= 60 else f"{name[:59]}…"
    first = f"{name} ({display.size(source['sample_bytes'])}). Verdict: {report['verdict']['summary'][0]}"
    return "\n".join(map(display.printable, (first, "; ".join(places))))
