"""Random nested data goes through h5py and every layout, and comes back to the bit."""

import h5py
import numpy as np
import pytest

import reshape_store as rs
from reshape_store.build.builders import collect
from reshape_store.columns.streams import sliced
from reshape_store.pipeline.load import load_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.detect import open_source
from reshape_store.sources.session import Session
from reshape_store.system.budget import Budget
from tests.sources.hdf5.oracle import assert_agrees, assert_same, expected

NUMBERS = [
    "i1",
    "u1",
    "<i2",
    ">u2",
    ">i4",
    "<u4",
    "<i8",
    ">u8",
    "<f2",
    "<f4",
    ">f4",
    "<f8",
    ">f8",
    "<c8",
    ">c16",
    "?",
]
PACKING = [
    {},
    {"compression": "gzip"},
    {"compression": "gzip", "shuffle": True},
    {"compression": "lzf", "shuffle": True},
]
WORDS = ["", "a", "naïve", "日本語", "x" * 300, " spaced "]


class Writer:
    def __init__(self, file, seed):
        self.file = file
        self.random = np.random.default_rng(seed)
        self.targets = file.create_group("targets")

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def dtype(self, depth):
        match self.pick(["number", "number", "fixed", "text", "list", "compound"][: 6 if depth else 5]):
            case "number":
                return np.dtype(self.pick(NUMBERS))
            case "fixed":
                return np.dtype("S9")
            case "text":
                return h5py.string_dtype()
            case "list":
                return h5py.vlen_dtype(np.dtype(self.pick(["u1", "<i2", "<f4", "<f8"])))
        fields = [(f"f{at}", self.dtype(depth - 1)) for at in range(self.random.integers(1, 4))]
        return np.dtype([*fields, ("block", self.pick(NUMBERS), (2, 3))])

    def values(self, dtype, shape):
        data = np.zeros(shape, dtype)
        if dtype.names:
            for name in dtype.names:
                data[name] = self.values(dtype[name].base, (*shape, *dtype[name].shape))
        elif dtype.kind in "OS":
            item = h5py.check_vlen_dtype(dtype)
            for place in np.ndindex(shape):
                if not isinstance(item, np.dtype):
                    data[place] = self.pick(WORDS).encode()
                else:
                    data[place] = self.values(item, (self.random.integers(1, 6),))
        elif dtype.kind == "b":
            data[...] = self.random.random(shape) < 0.5
        else:
            data = np.frombuffer(self.random.bytes(data.nbytes), dtype).reshape(shape)
        return data

    def dataset(self, group, name, dtype, rank):
        shape = tuple(self.random.integers(0 if rank == 1 else 1, 7, rank).tolist())
        options = {}
        if rank and all(shape) and self.random.random() < 0.5:
            limits = tuple(self.pick([None, size, size + 5]) for size in shape)
            chunks = tuple(int(self.random.integers(1, size + 1)) for size in shape)
            options = {"chunks": chunks, "maxshape": limits} | self.pick(PACKING)
        dataset = group.create_dataset(name, shape, dtype, track_times=self.pick([True, False]), **options)
        if dataset.size:
            dataset.id.write(h5py.h5s.ALL, h5py.h5s.ALL, self.values(dtype, shape))
        return dataset

    def maker(self, depth):
        """A function that writes one of many like objects."""
        kind = self.pick(["dataset", "group", "references", "samples"]) if depth else "dataset"
        if kind == "dataset":
            dtype, rank = self.dtype(2), self.pick([0, 1, 1, 2, 3])
            rank = max(rank, int(h5py.check_vlen_dtype(dtype) is not None))
            return lambda group, name: self.dataset(group, name, dtype, rank)
        makers = [self.maker(depth - 1) for _ in range(self.pick([1, 1, 2]))]

        def references(group, name):
            refs = np.empty(self.random.integers(9), h5py.ref_dtype)
            for at in range(len(refs)):
                is_null = self.random.random() < 0.1
                own = f"{len(self.targets)}"
                self.targets[own] = 0  # Taken before those inside it choose theirs.
                refs[at] = h5py.Reference() if is_null else self.pick(makers)(self.targets, f"t{own}").ref
            return group.create_dataset(name, data=refs, dtype=h5py.ref_dtype)

        def members(group, name):
            inner = group.create_group(name, track_order=self.pick([True, False]))
            for at in range(10 if kind == "samples" else len(makers)):
                (self.pick(makers) if kind == "samples" else makers[at])(inner, f"m{at}")
            return inner

        return references if kind == "references" else members


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("seed", range(18))
def test_nested_data_comes_back_in_every_layout(seed, tmp_path):
    path = tmp_path / "random.h5"
    with h5py.File(
        path, "w", libver=["earliest", "v108", "latest"][seed % 3], userblock_size=seed % 2 * 1024
    ) as file:
        writer = Writer(file, seed)
        for name in "abc":
            writer.maker(2)(file, name)
    assert_agrees(path, layout="auto")
    with h5py.File(path) as file:
        theirs = expected(file)
    for layout in ("csr", "padded"):
        assert_same(rs.to_python(rs.load(path, layout=layout)), theirs)
    # Batches so small that everything is streamed and cut.
    assert_same(
        rs.to_python(load_source(path, Options(), Session(Budget(batch=256, work_memory=2048)))), theirs
    )


@pytest.mark.parametrize("seed", range(60))
def test_any_range_of_any_chunks_is_right(seed, tmp_path):
    random, path = np.random.default_rng(seed), tmp_path / "chunks.h5"
    shape = tuple(random.integers(1, [3000, 70, 20, 9][seed % 4], seed % 4 + 1).tolist())
    chunks = tuple(int(random.choice([1, size, random.integers(1, size + 1)])) for size in shape)
    limits = tuple([None, size, size, 2 * size][random.integers(4)] for size in shape)
    with h5py.File(path, "w", libver=["earliest", "latest", "v110"][seed % 3]) as file:
        options = {"chunks": chunks, "maxshape": limits, "fillvalue": -7, "fletcher32": seed % 7 == 0}
        dataset = file.create_dataset("x", shape, ">i4", **options, **PACKING[random.integers(4)])
        written = tuple(slice(random.integers(size) if seed % 5 == 0 else 0, size) for size in shape)
        dataset[written] = random.integers(1 << 30, size=dataset[written].shape)
        theirs = dataset[()].ravel()
    for held in (100, 3000, 1 << 20):
        stream = open_source(path, Session(Budget(batch=64, work_memory=held))).root().open(0)
        for start, stop in [(0, len(theirs)), sorted(random.integers(len(theirs) + 1, size=2).tolist())]:
            assert np.array_equal(collect(sliced(stream, start, stop)), theirs[start:stop]) or start == stop
