"""Put the sample on both filesystems, as a source and as a store, and time each reader in turn."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from reshape_store.benchmark import synthetic
from reshape_store.benchmark.caches import cache_of
from reshape_store.benchmark.copies import copy_file, footprint, joined
from reshape_store.benchmark.costs import STORE, Costs
from reshape_store.benchmark.filesystems import Filesystem, probe_file, probe_folder
from reshape_store.benchmark.h5py_reader import H5pyReader
from reshape_store.benchmark.julia import JuliaLoads, time_julia
from reshape_store.benchmark.readers import Loader, StoreReader
from reshape_store.benchmark.replay import Replay
from reshape_store.benchmark.sample import Sample, max_affordable_rows, take_sample
from reshape_store.benchmark.trials import Trial
from reshape_store.benchmark.variables import MAX_BYTES, Choice, choose_variable
from reshape_store.benchmark.workspace import Workspace
from reshape_store.errors import CHANGED, Error
from reshape_store.io.identity import identify
from reshape_store.kernels.ranges import Ranges
from reshape_store.spelling import option
from reshape_store.system.limits import memory_limit

# The space needed on local scratch, for a source, a copy of it, and a store.
SCRATCH_BYTES = 4 * MAX_BYTES

# No round is begun that would end after this, unless there are too few to show a spread.
_SECONDS = 40
_MIN_ROUNDS = 2
_MAX_ROUNDS = 5
# The seconds allowed for the slower filesystem to stream the sample, and for the object reader.
_PASS_SECONDS = 1.5
_MIN_BYTES = 1 << 20
# The share of the progress bar that lies before the rounds.
_PREPARED = 0.25

_OBJECT_READERS: dict[str, type[Replay | H5pyReader]] = {
    "jld2": Replay,
    "hdf5": H5pyReader,
    "mat73": H5pyReader,
    "jld": H5pyReader,
}


@dataclass
class Measurements:
    # By place: "shared", and "local" if there is one.
    filesystems: dict[str, Filesystem]
    is_one_filesystem: bool
    is_synthetic: bool
    choice: Choice
    sample: Sample
    object_reader: str | None = None
    julia: JuliaLoads | None = None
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
    with_julia: bool,
) -> Measurements:
    choice = choose_variable(source, select) if source else None
    if with_julia and not (
        source and choice and choice.format == "jld2" and _device(source) == _device(shared)
    ):
        raise Error(
            f"{option('with_julia', True)} needs {option('source')} to be a JLD2 file "
            f"on the filesystem of {shared}"
        )
    identity = identify(source) if source else None
    filesystems = _probe(space, shared, local, source)
    if source is None or choice is None:
        private = filesystems.get("local", filesystems["shared"]).private
        assert private
        source = private / "synthetic.h5"
        synthetic.write_synthetic(
            source, rows or synthetic.DEFAULT_ROWS, lambda share: space.reached(0.1 + share / 20)
        )
        choice = choose_variable(source, synthetic.VARIABLE)
    max_bytes = _max_sample_bytes(list(filesystems.values()))
    sample = take_sample(source, choice.variable, rows or choice.variable.length, max_bytes)
    space.reached(0.18)
    is_one = local is not None and _device(local) == _device(shared)
    found = Measurements(filesystems, is_one, identity is None, choice, sample)
    deadline = _SECONDS - space.elapsed
    if with_julia:
        settling = filesystems["shared"].settling
        found.julia = time_julia(source, choice.variable, settling, lambda: space.reached(0.18))
    deadline += space.elapsed  # Julia's time is extra.
    _Comparison(space, found, max_bytes).run_rounds(deadline)
    if identity and identify(source) != identity:
        raise Error(CHANGED, file=source)
    return found


def _probe(space: Workspace, shared: Path, local: Path | None, source: Path | None) -> dict[str, Filesystem]:
    private = space.folder_in(local) if local else None
    if os.access(shared, os.W_OK | os.X_OK):
        found = {"shared": probe_folder(shared, space.folder_in(shared))}
    elif source and _device(source) == _device(shared):
        found = {"shared": probe_file(shared, source)}
    else:
        raise Error(
            "it cannot be written",
            file=shared,
            hint=f"name another folder, or pass a file in this one as {option('source')}",
        )
    space.reached(0.05)
    if local and private:
        found["local"] = probe_folder(local, private)
    space.reached(0.1)
    return found


def _device(path: Path) -> int:
    return path.stat().st_dev


def _max_sample_bytes(filesystems: list[Filesystem]) -> int:
    rates = [rate for each in filesystems for rate in (each.read_rate, each.write_rate) if rate]
    # Several copies are in memory at once, and all must fit in the page cache to be warm.
    return max(_MIN_BYTES, min(MAX_BYTES, memory_limit() // 16, int(_PASS_SECONDS * min(rates))))


class _Comparison:
    def __init__(self, space: Workspace, found: Measurements, max_bytes: int) -> None:
        self._space = space
        self._found = found
        self._sample = sample = found.sample
        self._folders = {place: each.private for place, each in found.filesystems.items() if each.private}
        self._objects: Replay | H5pyReader | None = None
        self._object_count = count = len(sample.values)
        if (format := found.choice.format) in _OBJECT_READERS:
            self._objects = _OBJECT_READERS[format](sample)
        else:
            found.notes.append(f"There is no object reader for {format}, so rs.load stands in for it.")
        sources, touched = self._copy_sources(sample.size <= 2 * max_bytes)
        for place, path in sources.items():
            filesystem = found.filesystems[place]
            if self._objects and touched:
                found.object_reader = self._objects.name
                found.trials["objects", place] = Trial(
                    self._objects, path, filesystem, self._object_count, touched
                )
            found.trials["load", place] = Trial(Loader(sample), path, filesystem, count, sample.extents)
        for place, folder in self._folders.items():
            found.trials["store", place] = Trial(
                StoreReader(sample), folder / STORE, found.filesystems[place], count, None
            )
        self._costs = Costs(sample, sources["shared"], self._folders, found.filesystems["shared"].settling)

    def _copy_sources(self, is_small: bool) -> tuple[dict[str, Path], Ranges | None]:
        """Copy the source where needed. Return its path by place, and the object reader's extents."""
        sample, found = self._sample, self._found

        def copied(place: str, touched: Ranges | None) -> Path:
            parts = footprint(joined(filter(None, (sample.extents, touched))), sample.size)
            copy_file(sample.file, self._folders[place] / "source", None if is_small else parts)
            return self._folders[place] / "source"

        sources = {"shared": sample.file}
        if _device(sample.file) != _device(found.filesystems["shared"].folder):
            sources["shared"] = copied("shared", None if is_small else self._try_objects(sample.file))
            if not found.is_synthetic:
                found.notes.append("The source lies on another filesystem, so a copy of it was read.")
        touched = self._try_objects(sources["shared"])
        if "local" in self._folders:
            sources["local"] = copied("local", touched)
        return sources, touched

    def _try_objects(self, path: Path) -> Ranges | None:
        """Find how many rows the object reader has time for, and return the extents that they lie in."""
        if not (reader := self._objects):
            return None

        def attempt(count: int) -> float:
            self._space.reached(0.2)
            job = reader.first(path, count)
            cache.evict()  # Planning may have read it.
            if not job.is_right(job.run()):
                raise Error(f"{reader.name} gives these rows in a form that cannot be checked against ours")
            return 0

        try:
            with cache_of(path, self._sample.extents) as cache:
                self._object_count = max_affordable_rows(self._object_count, _PASS_SECONDS, attempt)
            return footprint(reader.touches(self._object_count), self._sample.size)
        except Error as error:
            self._found.notes.append(f"rs.load stands in for the object reader: {error}.")
            self._objects = None
            return None

    def run_rounds(self, deadline: float) -> None:
        space, trials = self._space, list(self._found.trials.values())
        rounds, done, shown = _MAX_ROUNDS, 0, _PREPARED
        while done < rounds:
            self._costs.run_round()
            started, step = space.elapsed, (1 - shown) / (rounds - done) / len(trials)
            # Each round starts with another reader, so that none always follows the writing.
            for trial in trials[done % len(trials) :] + trials[: done % len(trials)]:
                space.reached(shown := shown + step)
                trial.run_round(done)
            done += 1
            more = int((deadline - space.elapsed) / (space.elapsed - started))
            rounds = max(_MIN_ROUNDS, min(_MAX_ROUNDS, done + more))
        self._found.costs = self._costs.for_all_rows()
