"""Choose the files of a folder to look at, and roll their findings up."""

import random
import statistics
from collections import Counter
from pathlib import Path
from typing import Any

from reshape_store.analysis.advice import why
from reshape_store.analysis.findings import LEVELS, Finding, command, severity

MAX_EXAMINED = 200
_MANY_FILES = {"high": 100_000, "warning": 1_000}
_TINY = 1 << 20
_WORST_LISTED = 5
_MIN_SWEEP = 20


def sample_of(files: list[Path]) -> list[Path]:
    return files if len(files) <= MAX_EXAMINED else sorted(random.Random(0).sample(files, MAX_EXAMINED))


def rolled_up(folder: Path, count: int, examined: int, sources: list[dict[str, Any]]) -> dict[str, Any]:
    """Sum up a folder of `count` files. `sources` are the examined ones that have a known format."""
    readable, scale = [each for each in sources if each["plan"]], count / max(1, examined)
    by_code: dict[str, dict[str, Finding]] = {}
    for source in readable:
        for finding in reversed(source["findings"]):
            by_code.setdefault(finding["code"], {})[source["path"]] = finding
    findings = []
    for code, worst in by_code.items():
        paths = sorted(worst, key=lambda path: severity(worst[path]), reverse=True)
        total = sum(
            each.get("objects", 0)
            for source in readable
            for each in source["findings"]
            if each["code"] == code
        )
        findings.append(
            {key: worst[paths[0]][key] for key in ("code", "level", "why", "next_time")}
            | {"path": str(folder), "files": round(len(paths) * scale), "objects": round(total * scale)}
            | {"command": command("convert --each", folder, "OUTDIR")}
            | {"worst": paths[:_WORST_LISTED], "estimated": scale > 1}
        )
    is_sweep = _is_sweep(readable, scale)
    many = _many_files(folder, readable, scale, is_sweep)
    if is_sweep:
        # One store for each small file would only multiply the files.
        cure = {"command": command("combine", folder, "OUT.zarr")}
        findings, many = [each | cure for each in findings], [each | cure for each in many]
    findings += many
    plan = {key: round(scale * sum(each["plan"][key] for each in readable)) for key in ("bytes", "files")}
    plan["memory"] = max((each["plan"]["memory"] for each in readable), default=0)
    plan["estimated"] = scale > 1 or any(each["plan"]["estimated"] for each in readable)
    counts = {"files": count, "examined": examined, "other_files": examined - len(sources)}
    return {
        "path": str(folder),
        "format": "folder",
        **counts,
        "findings": sorted(findings, key=severity, reverse=True),
        "plan": plan,
    }


def _is_sweep(readable: list[dict[str, Any]], scale: float) -> bool:
    """Whether the files are many and small, and most of them share a variable."""
    if len(readable) * scale < _MIN_SWEEP or statistics.median(each["bytes"] for each in readable) > _TINY:
        return False
    uses = Counter(variable["path"] for each in readable for variable in each["plan"]["variables"])
    return 2 * max(uses.values(), default=0) > len(readable)


def _many_files(folder: Path, readable: list[dict[str, Any]], scale: float, is_sweep: bool) -> list[Finding]:
    healthy = [
        each for each in readable if all(finding["level"] == LEVELS[0] for finding in each["findings"])
    ]
    count = round(len(healthy) * scale)
    level = next((level for level, minimum in _MANY_FILES.items() if count >= minimum), None)
    level = level or (LEVELS[0] if is_sweep and healthy else None)
    if not level or (size := round(statistics.median(each["bytes"] for each in healthy))) > _TINY:
        return []
    finding = {
        "code": "many-files",
        "level": level,
        "path": str(folder),
        "files": count,
        "median_bytes": size,
    }
    advice = {"command": command("stage", folder), "next_time": None}
    return [finding | {"estimated": scale > 1, "why": why(finding)} | advice]
