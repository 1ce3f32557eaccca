"""Put the sample in both places and both layouts, and let the contenders take turns."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from reshape_store.columns.ranges import Ranges
from reshape_store.errors import Error
from reshape_store.fs.identity import identify
from reshape_store.fs.limits import memory_limit
from reshape_store.latency import synthetic
from reshape_store.latency.caches import cache_of
from reshape_store.latency.copies import copy_file, copy_store, footprint, joined
from reshape_store.latency.filesystems import Filesystem, probe_file, probe_folder
from reshape_store.latency.h5py_reader import H5pyReader
from reshape_store.latency.readers import Loader, StoreReader, convert
from reshape_store.latency.replay import Replay
from reshape_store.latency.sample import Sample, most_affordable, take_sample
from reshape_store.latency.trials import Trial, scaled
from reshape_store.latency.variables import MOST_BYTES, Choice, choose_variable
from reshape_store.latency.workspace import Workspace, remove

# What is wanted of local scratch: a source, a copy of it, and a store.
ROOM = 4 * MOST_BYTES

# No round is begun that would end after this, unless there are too few to show a spread.
_SECONDS = 40
_FEWEST_ROUNDS = 2
_MOST_ROUNDS = 5
# What the slower filesystem may take to stream the sample, and the object reader to read its rows.
_PASS_SECONDS = 1.5
_LEAST_BYTES = 1 << 20
# The share of the progress bar that lies before the rounds.
_PREPARED = 0.25


@dataclass
class Measurements:
    # By place: "shared", and "local" if there is one.
    filesystems: dict[str, Filesystem]
    is_one_filesystem: bool
    is_synthetic: bool
    choice: Choice
    sample: Sample
    object_reader: str | None = None
    # By reader and place.
    trials: dict[tuple[str, str], Trial] = field(default_factory=dict)
    # Seconds for the whole variable: to "convert", to "stage" the source, and to "stage store".
    costs: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def measure(
    space: Workspace,
    shared: Path,
    local: Path | None,
    source: Path | None,
    select: str | None,
    rows: int | None,
) -> Measurements:
    choice = choose_variable(source, select) if source else None
    identity = identify(source) if source else None
    filesystems = _probe(space, shared, local, source)
    if source is None or choice is None:
        private = filesystems.get("local", filesystems["shared"]).private
        assert private
        source = private / "synthetic.h5"
        synthetic.write_synthetic(
            source, rows or synthetic.USUAL_ROWS, lambda share: space.reached(0.1 + share / 20)
        )
        choice = choose_variable(source, synthetic.VARIABLE)
    most_bytes = _most_bytes(list(filesystems.values()))
    sample = take_sample(source, choice.variable, rows or choice.variable.length, most_bytes)
    space.reached(0.18)
    is_one = local is not None and _device(local) == _device(shared)
    found = Measurements(filesystems, is_one, identity is None, choice, sample)
    contest = _Contest(space, found, most_bytes)
    contest.run_rounds()
    if identity and identify(source) != identity:
        raise Error(f"{source}: it changed while it was being read; try again once it is finished")
    return found


def _probe(space: Workspace, shared: Path, local: Path | None, source: Path | None) -> dict[str, Filesystem]:
    private = space.folder_in(local) if local else None
    if os.access(shared, os.W_OK | os.X_OK):
        found = {"shared": probe_folder(shared, space.folder_in(shared))}
    elif source and _device(source) == _device(shared):
        found = {"shared": probe_file(shared, source)}
    else:
        raise Error(
            f"{shared}: it cannot be written; name another folder, or with --source a file in this one"
        )
    space.reached(0.05)
    if local and private:
        found["local"] = probe_folder(local, private)
    space.reached(0.1)
    return found


def _device(path: Path) -> int:
    return path.stat().st_dev


def _most_bytes(filesystems: list[Filesystem]) -> int:
    rates = [rate for each in filesystems for rate in (each.read_rate, each.write_rate) if rate]
    # Several copies are in memory at once, and all must fit in the page cache to be warm.
    return max(_LEAST_BYTES, min(MOST_BYTES, memory_limit() // 16, int(_PASS_SECONDS * min(rates))))


class _Contest:
    def __init__(self, space: Workspace, found: Measurements, most_bytes: int) -> None:
        self._space = space
        self._found = found
        self._sample = sample = found.sample
        self._count = len(sample.values)
        self._folders = {place: each.private for place, each in found.filesystems.items() if each.private}
        self._spent: dict[str, list[float]] = {}
        objects = self._object_reader()
        self._extents = footprint(joined([sample.extents, *([objects[2]] if objects else [])]), sample.size)
        # A store is made where it would be kept, and staged from there.
        self._home = next(iter(self._folders), None)
        self._sources = self._place_sources(sample.size <= 2 * most_bytes)
        for place, path in self._sources.items():
            filesystem = found.filesystems[place]
            if objects:
                found.trials["objects", place] = Trial(objects[0], path, filesystem, *objects[1:])
            found.trials["load", place] = Trial(Loader(sample), path, filesystem, self._count, sample.extents)
        for place, folder in self._folders.items():
            filesystem = found.filesystems[place]
            found.trials["store", place] = Trial(
                StoreReader(sample), folder / "store", filesystem, self._count, None
            )

    def _object_reader(self) -> tuple[Replay | H5pyReader, int, Ranges] | None:
        """The reader, the rows that it has time for, and where they lie."""
        sample, notes, format = self._sample, self._found.notes, self._found.choice.format
        if format not in ("jld2", "hdf5", "mat"):
            notes.append(
                f"There is no object reader for {format}, so rs.load stands for reading it as it is."
            )
            return None
        reader = Replay(sample) if format == "jld2" else H5pyReader(sample)

        def attempt(count: int) -> float:
            self._space.reached(0.2)
            job = reader.first(sample.file, count)
            if not job.is_right(job.run()):
                raise Error(f"{reader.name} gives these rows in a form that cannot be checked against ours")
            return 0

        try:
            count = most_affordable(sample.file, self._count, _PASS_SECONDS, attempt)
            attempt(count)
            extents = footprint(reader.touches(count), sample.size)
        except Error as error:
            notes.append(f"The object reader is left out: {error}. rs.load stands for reading it as it is.")
            return None
        self._found.object_reader = reader.name
        return reader, count, extents

    def _place_sources(self, is_small: bool) -> dict[str, Path]:
        sample, found, sources = self._sample, self._found, {}
        if _device(sample.file) == _device(found.filesystems["shared"].folder):
            sources["shared"] = sample.file
        elif not found.is_synthetic:
            found.notes.append(
                "The source lies on another filesystem, so a copy in the shared folder was read."
            )
        for place, folder in self._folders.items():
            if place not in sources:
                sources[place] = folder / "source"
                copy_file(sample.file, sources[place], None if is_small else self._extents)
        return dict(sorted(sources.items(), reverse=True))

    def run_rounds(self) -> None:
        space, trials = self._space, list(self._found.trials.values())
        rounds, done, shown, started = _MOST_ROUNDS, 0, _PREPARED, space.elapsed
        while done < rounds:
            self._time_costs(self._count, "")
            step = (1 - shown) / (rounds - done) / len(trials)
            # Each round starts with another contender, so that none always follows the writing.
            for trial in trials[done % len(trials) :] + trials[: done % len(trials)]:
                space.reached(shown := shown + step)
                trial.run_round(done)
            done += 1
            more = int((_SECONDS - space.elapsed) / ((space.elapsed - started) / done))
            rounds = max(_FEWEST_ROUNDS, min(_MOST_ROUNDS, done + more))
        self._settle_costs()

    def _time_costs(self, count: int, suffix: str) -> None:
        """Make the stores anew, and stage the source, all from cold."""
        if not self._home:
            return
        source, store = self._sources["shared"], self._folders[self._home] / "store"
        for folder in self._folders.values():
            remove(folder / "store")
        self._time(
            f"convert{suffix}", source, self._extents, lambda: convert(self._sample, source, count, store)
        )
        if not (local := self._folders.get("local")):
            return
        if self._home == "shared":
            self._time(f"stage store{suffix}", store, None, lambda: copy_store(store, local / "store"))
        # The blocks of one row are not known, and one block costs about the same.
        extents = footprint(Ranges.span(0, 1), self._sample.size) if suffix else self._extents
        self._time(f"stage{suffix}", source, extents, lambda: copy_file(source, local / "staged", extents))
        (local / "staged").unlink()

    def _time(self, name: str, path: Path, extents: Ranges | None, work: Callable[[], None]) -> None:
        with cache_of(path, extents, self._found.filesystems["shared"].settling) as cache:
            cache.evict()
        started = time.perf_counter()
        work()
        self._spent.setdefault(name, []).append(time.perf_counter() - started)

    def _settle_costs(self) -> None:
        """Scale them to the whole variable, or for staging a source to the whole file."""
        sample, names = self._sample, list(self._spent)
        factors = dict.fromkeys(names, sample.variable.length / self._count)
        factors["stage"] = sample.size / self._extents.total
        if max(factors.values()) > 1:
            self._time_costs(1, " one")
        for name in names:
            first, seconds = self._spent.get(f"{name} one", [0])[0], statistics.median(self._spent[name])
            count = (
                len(self._extents) + self._extents.total // (128 << 10) if name == "stage" else self._count
            )
            self._found.costs[name] = scaled(first, seconds, factors[name], count)
