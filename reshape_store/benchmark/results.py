"""Turn measurements into the report that `bench --json` prints."""

import datetime
import glob
import socket
from statistics import median
from typing import Any

import numpy as np

from reshape_store import display
from reshape_store.benchmark.caches import OWN_CACHE
from reshape_store.benchmark.julia import JuliaLoads
from reshape_store.benchmark.replay import Replay
from reshape_store.benchmark.running import Measurements
from reshape_store.benchmark.trials import WARMTHS, Estimate, Trial, Warmth
from reshape_store.benchmark.verdict import Action, Case, decide
from reshape_store.io.suffixes import store_path
from reshape_store.spelling import option
from reshape_store.system.mounts import mount_of

_READERS = ("objects", "load", "store")
_PERCENTILES = (50, 95, 99)


def to_json(found: Measurements) -> dict[str, Any]:
    sample, local = found.sample, found.filesystems.get("local")
    trials = sorted(found.trials.items(), key=lambda item: _READERS.index(item[0][0]))
    results = [_result(*key, warmth, trial, found) for key, trial in trials for warmth in WARMTHS]
    if found.julia:
        results += [dict.fromkeys(results[0]) | _julia_result(found.julia, each, found) for each in WARMTHS]
    verdict = decide(_case(found))
    return {
        "host": socket.gethostname(),
        "time": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        "filesystems": {"shared": found.filesystems["shared"].to_json(), "local": local and local.to_json()},
        "source": {
            "path": None if found.is_synthetic else str(sample.file),
            "format": found.choice.format,
            "bytes": sample.size,
            "variable": sample.variable.path,
            "rows": sample.variable.length,
            "sample_rows": len(sample.values),
            "sample_bytes": sample.values.nbytes,
        },
        "results": results,
        "verdict": verdict
        | {
            "extrapolated": any(each.count < sample.variable.length for _, each in trials),
            "commands": _commands(verdict["action"], found),
        },
        "notes": [*found.notes, *_notes(found)],
    }


def _result(reader: str, place: str, warmth: Warmth, trial: Trial, found: Measurements) -> dict[str, Any]:
    count, times, is_cold = len(found.sample.values), trial.times[warmth], warmth == "cold"
    estimate = trial.estimate(count, found.sample.extents.total)
    seconds = estimate.cold if is_cold else estimate.warm
    cpu = trial.estimate(count, found.sample.extents.total, "cpu")
    calls = [run.nfs_reads for run in times.whole if run.nfs_reads is not None]
    return {
        "reader": reader,
        "place": place,
        "cache": warmth,
        "evicted": trial.evicted if is_cold else None,
        "extrapolated": trial.count < count,
        "rows_read": trial.count,
        "full_s": round(median(seconds), 6),
        "runs_s": [round(each, 6) for each in seconds],
        "cpu_s": round(median(cpu.cold if is_cold else cpu.warm), 6),
        "waiting_s": round(median(estimate.waiting), 6) if is_cold else None,
        "first_row_s": round(median(run.seconds for run in times.first), 6),
        "nfs_reads": sum(calls) if calls else None,
        "random_rows": len(times.rows) or None,
    } | {
        f"p{each}_us": round(float(np.percentile(times.rows, each)) * 1e6, 2) if times.rows else None
        for each in _PERCENTILES
    }


def _julia_result(julia: JuliaLoads, warmth: Warmth, found: Measurements) -> dict[str, Any]:
    seconds = julia.times.cold if warmth == "cold" else julia.times.warm
    return {
        "reader": "julia",
        "place": "shared",
        "cache": warmth,
        "extrapolated": False,
        "rows_read": found.sample.variable.length,
        "full_s": round(median(seconds), 6),
        "runs_s": [round(each, 6) for each in seconds],
    } | (
        {"evicted": julia.evicted, "waiting_s": round(median(julia.times.waiting), 6)}
        if warmth == "cold"
        else {}
    )


def _case(found: Measurements) -> Case:
    def whole(reader: str, place: str) -> Estimate | None:
        trial = found.trials.get((reader, place))
        return trial.estimate(found.sample.variable.length, found.sample.size) if trial else None

    reader = "objects" if found.object_reader else "load"
    source_shared, source_local = whole(reader, "shared"), whole(reader, "local")
    assert source_shared
    name, is_replayed = (
        found.object_reader or "rs.load",
        reader == "objects" and found.choice.format == "jld2",
    )
    if is_replayed:
        name = "JLD2.jl"
        if found.julia and found.julia.name == found.sample.variable.path:
            source_shared, is_replayed = found.julia.times, False
            own = median(source_shared.warm)
            source_local = source_local and Estimate(
                [own + each for each in source_local.waiting], [own] * len(source_local.warm)
            )
    stored, staged = whole("store", "shared"), whole("store", "local")
    if stored and staged:
        # A store has several files to open, and on a network even a warm read waits for that.
        stored = Estimate(stored.cold, list(map(min, stored.warm, staged.warm)))
    return Case(
        name,
        "waiting" if is_replayed else "elapsed",
        source_shared,
        source_local,
        stored,
        staged,
        found.costs,
        _no_staging(found),
        found.is_synthetic,
        bool(found.trials[reader, "shared"].evicted),
    )


def _no_staging(found: Measurements) -> str | None:
    if "local" not in found.filesystems:
        return f"No local scratch was found, so staging was not measured; {option('local')} names one."
    if found.is_one_filesystem:
        return "Both folders are on one filesystem, so staging gains nothing."
    if mount_of(found.filesystems["local"].folder).kind == "network":
        return "The local folder is on a network filesystem too, where nothing is staged."
    return None


def _commands(action: Action, found: Measurements) -> list[str]:
    if action == "neither":
        return []
    file, variable = found.sample.file, found.sample.variable
    names = ("YOUR_FILE", "YOUR_FILE.zarr") if found.is_synthetic else (file, store_path(file))
    source, store = (display.shell_word(str(each)) for each in names)
    select = ""
    if not (found.is_synthetic or found.choice.is_all) and variable.names:
        select = f" --select {display.shell_word(glob.escape(variable.path))}"
    convert = f"reshape-store convert {source}{select}"
    if action == "convert":
        return [convert]
    scratch = f" --scratch {display.shell_word(str(found.filesystems['local'].folder))}"
    if action == "stage":
        return [f"reshape-store stage {source}{scratch}"]
    if found.filesystems["shared"].private:
        return [convert, f"reshape-store stage {store}{scratch}"]
    return [f"reshape-store stage --convert {source}{select}{scratch}"]


def _notes(found: Measurements) -> list[str]:
    variable, count, notes = found.sample.variable, len(found.sample.values), []
    if not (found.is_synthetic or found.choice.is_all):
        notes.append(f"Only {variable.path} was measured; {option('select')} names another variable.")
    if count < variable.length:
        notes.append(
            f"The table is for a sample, the first {count:,} of {variable.length:,} rows. "
            "The verdict is extrapolated to all of them."
        )
    if (objects := found.trials.get(("objects", "shared"))) and objects.count < count:
        notes.append(
            f"The object reader had time for {display.counted(objects.count, 'row')}, "
            "so its whole read is extrapolated (~)."
        )
    if found.julia:
        notes.append(
            f"The julia lines are for JLD2.jl's load of all of {found.julia.name}, once it is compiled."
        )
    if found.object_reader == Replay.name:
        notes.append(
            "The object reader replays JLD2.jl's accesses and decodes nothing, so only its waiting counts."
        )
    if found.is_synthetic:
        notes.append(
            "The object reader is h5py. JLD2.jl takes far less time for each object, so for Julia "
            f"give your own file as {option('source')}."
        )
    if not found.filesystems["shared"].private:
        notes.append("The shared folder cannot be written, so no store was measured there.")
    for place, filesystem in found.filesystems.items():
        mount = mount_of(filesystem.folder)
        seen = {
            filesystem.evicted,
            *(trial.evicted for key, trial in found.trials.items() if key[1] == place),
        }
        if False in seen:
            cause = f"{mount.type} is memory" if mount.kind == "memory" else "pages stayed after eviction"
            notes.append(f"Nothing in the {place} folder was really cold (?): {cause}.")
        elif None in seen:
            cause = (
                f"{mount.type} has a cache of its own"
                if mount.type in OWN_CACHE
                else "Linux shows cached pages only of files that one owns or may write, and can map"
            )
            notes.append(f"Eviction in the {place} folder could not be confirmed (?): {cause}.")
        if mount.kind == "network":
            notes.append(
                f"Cold means cold on this machine. The {place} folder's server probably has the data in its "
                "cache, so a first read of old data may be slower still."
            )
    return notes
