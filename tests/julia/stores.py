"""Write the stores that the Julia tests read."""

import shutil

import h5py
import numpy as np
from scipy.sparse import csr_array, save_npz

import reshape_store as rs
from reshape_store.columns.choices import Absence, Categorical, Nullable, Union
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import pad
from reshape_store.columns.ragged import Ragged, text_column
from reshape_store.columns.records import Keyed, Link, Record, Table
from reshape_store.columns.references import Reference
from reshape_store.columns.sparse import Sparse
from reshape_store.pipeline.convert import convert_source
from reshape_store.pipeline.options import Options
from reshape_store.sources.session import Session
from reshape_store.store.geometry import Sizes
from reshape_store.store.parts import StoreSink
from reshape_store.store.writer import write_store
from tests.support import CORPUS

MIB = 1 << 20


def write_corpus(folder):
    (folder / "corpus").symlink_to(CORPUS)
    for how in ("auto", "padded", "cut"):
        (folder / how).mkdir()
    rs.convert(CORPUS / "types" / "meaning.jld2", folder / "meaning.zarr")
    for source in sorted(CORPUS.glob("*.jld2")):
        name = f"{source.stem}.zarr"
        rs.convert(source, folder / "auto" / name)
        rs.convert(source, folder / "padded" / name, layout="padded")
        convert_source(source, folder / "cut" / name, Options(), Session(), sizes=Sizes(48, 200))


def save(path, fields, sizes, objects=()):
    path.mkdir()
    with StoreSink(path, False, sizes) as sink:
        root = Record(fields, objects=dict(objects))
        write_store(root, sink, {"source": None, "options": Options().to_json(), "skipped": []})


def counting(*shape):
    return np.arange(np.prod(shape), dtype=float).reshape(shape)


def rows_of(lengths, shapes=None):
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return Ragged(offsets, Dense(counting(offsets[-1])), shapes)


def write_large(folder):
    ids = np.arange(60_000)
    ragged, shapes = rows_of(ids % 21), np.column_stack([ids % 3, ids % 7 // 2 + 1])
    fields = {
        "ragged": ragged,
        "padded": pad(ragged, (20,), None),
        # Its shards do not end on a page, so they cannot be mapped end to end.
        "equal": Dense(counting(6_000, 101), (1,)),
        "tall": Dense(counting(6_000, 128), (1,)),
        "matrices": rows_of(shapes.prod(axis=1), shapes),
        # One row is larger than a chunk, and each is padded.
        "wide": Dense(counting(2, 3, 200_003)),
        "beyond_one_read": Dense(counting(5 * MIB)),
        "events": Table({"id": Dense(ids), "hits": ragged}, len(ids)),
    }
    save(folder / "large.zarr", fields, Sizes(MIB, 2 * MIB))


def write_lookalikes(folder):
    """Two stores whose files have the same names and sizes, and different numbers."""
    for name, first in (("first", 0), ("second", 1)):
        arrays = {"small": counting(10), "x": counting(600_000), "wide": counting(2, 300_000)}
        fields = {key: Dense(array + first) for key, array in arrays.items()}
        save(folder / f"{name}.zarr", fields, Sizes(MIB, 2 * MIB))


def write_layouts(folder):
    """Six rows in each layout. julia/test/vectors.jl builds the same values as Julia Vectors."""

    def numbers(lengths):
        return np.array(
            [(7 * i + 3 * j) % 10 for i, n in enumerate(lengths, 1) for j in range(1, n + 1)], float
        )

    def alternating(absence, column):
        return Nullable(np.array([absence, 0] * 3, np.uint8), column)

    ids, lengths = np.array([5, 3, 6, 1, 4, 2]), np.array([3, 0, 2, 5, 1, 2])
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    ragged, equal = Ragged(offsets, Dense(numbers(lengths))), numbers([4] * 6)
    texts = text_column([str(each) for each in ids])
    fields = {
        "dense": Dense(ids),
        "equal": Dense(equal.reshape(6, 4), (1,)),
        "equal_matrices": Dense(equal.reshape(6, 2, 2), (2,)),
        "equal_nested": Dense(equal.reshape(6, 2, 2), (1, 1)),
        "ragged": ragged,
        "ragged_of_equal": Ragged(np.array([0, 2, 2, 5, 6]), Dense(equal.reshape(6, 4), (1,))),
        "padded": pad(ragged, (5,), None),
        "shaped": Ragged(offsets, ragged.values, np.column_stack([lengths, np.ones(6, int)])),
        "text": texts,
        "bytes": text_column([b"%d" % each for each in ids], "bytes"),
        "categorical": Categorical(np.array([0, 1, 2, 1, 0, 0]), text_column(["b", "a", "c"])),
        "nullable": alternating(Absence.MISSING, ragged),
        "unassigned": alternating(Absence.UNDEFINED, ragged),
        "unassigned_numbers": alternating(Absence.UNDEFINED, Dense(ids)),
        "union": Union(np.array([0, 1] * 3, np.int8), np.arange(6) // 2, (Dense(ids), texts)),
        "table": Table({"id": Dense(ids), "hits": ragged}, 6),
        "dicts": Table({"id": Dense(ids)}, 6, "dict"),
        "sets": Ragged(np.arange(7), Dense(ids), role="set"),
    }
    save(folder / "layouts.zarr", fields, Sizes())


def write_foreign(folder):
    def single(column):
        return column.evolve(source_shape=())

    def first_missing(column):
        return Nullable(np.array([1, 0], np.uint8), column)

    def second_row(*numbers):
        return Ragged(np.array([0, 0, len(numbers)]), Dense(np.array(numbers)))

    fraction = {"num": Dense(np.array([0, 1])), "den": Dense(np.array([0, 2]))}
    vector = {"dims": (3,), "data": (1.5,), "indices": (1,), "indptr": (0, 1)}
    fields = {
        "big": first_missing(Table({"n": text_column(["", "7"], "bigint")}, 2)),
        "fractions": first_missing(Table(fraction, 2, source_type="Rational{Int64}")),
        "vectors": first_missing(
            Table({key: second_row(*each) for key, each in vector.items()}, 2, "sparse")
        ),
        # More entries than the type of their indices can count.
        "full": Sparse(np.arange(201), Dense(np.zeros(200, np.int8)), Dense(counting(200)), (200, 1)),
        "seconds": Dense(np.array(["2020-01-02T03:04:05", "NaT"], "M8[s]")),
        "months": Dense(np.array(["1969-11"], "M8[M]")),
        "nanoseconds": Dense(np.array(["1970-01-01T00:00:01.000000001"], "M8[ns]")),
        "picoseconds": Dense(np.array([1], "m8[ps]")),
        "spans": Dense(np.array([2, -1], "m8[15m]")),
        "blobs": text_column([b"\0\xff", b""], "bytes"),
        "invalid": single(text_column([b"\xff$int:1"])),
        "nan": single(Dense(np.array([0x7FC00001], np.uint32).view(np.float32))),
        "huge": single(Dense(np.array([2**64 - 1], np.uint64))),
        "twins": Keyed(Table({"a": Dense(np.array([1, 1]))}, 2), Dense(np.array([10, 20])), "dict"),
    }
    save(folder / "foreign.zarr", fields, Sizes())

    unsorted = csr_array(([1.0, 2, 3, 4, 5], [2, 0, 1, 1, 1], [0, 3, 5]), (2, 3))
    save_npz(folder / "unsorted.npz", unsorted)
    rs.convert(folder / "unsorted.npz")
    with h5py.File(folder / "series.h5", "w") as file:
        for i in range(10):
            file[f"runs/a{i}/x"], file[f"runs/b{i}/y"] = i, str(i)
    rs.convert(folder / "series.h5")
    with h5py.File(folder / "linking.h5", "w") as file, h5py.File(folder / "linked.h5", "w") as linked:
        file["x"], linked["x"] = h5py.ExternalLink("linked.h5", "x"), [1]
    rs.convert(folder / "linking.h5")
    with h5py.File(folder / "linked.h5", "r+") as linked:
        linked["x"][0] = 2
    with h5py.File(folder / "scaled.nc", "w") as file:
        file.attrs["_NCProperties"], file["x"] = "version=2", np.array([1, 2], np.int16)
        file["x"].attrs["scale_factor"] = 0.5
    rs.convert(folder / "scaled.nc", format="hdf5")


def write_graphs(folder):
    """Stores with references, links and several types. julia/test/graphs.jl has the formulas."""

    def to(tables, codes, **options):
        return Reference(np.asarray(codes, np.int64), tables, **options)

    def struct(name, **columns):
        return Table(columns, len(next(iter(columns.values()))), source_type=name)

    def of_length(length, column, **options):
        return Ragged(np.arange(0, len(column) + 1, length), column, **options)

    def chain(length):
        ids = np.arange(length)
        parents = Nullable(np.where(ids, 0, Absence.NOTHING).astype(np.uint8), to((0,), (ids - 1).clip(0)))
        return struct("Cell", id=Dense(ids), parent=parents)

    for name, length in (("chain", 1_000_000), ("short_chain", 50_000)):
        save(
            folder / f"{name}.zarr",
            {"last": to((0,), [length - 1], source_shape=())},
            Sizes(),
            {0: chain(length)},
        )

    ids = np.arange(5)
    friends = of_length(2, to((0,), (ids[:, None] + [1, 2]).ravel() % 5))
    scores = of_length(1, Table({"keys": to((0,), ids), "values": Dense(ids / 2)}, 5), role="dict")
    objects = {
        0: struct("Agent", id=Dense(ids), history=rows_of(ids), friends=friends, scores=scores),
        1: struct("Mesh", nodes=rows_of([3, 2])),
        2: rows_of([2, 3]).evolve(source_type="Vector{Float64}"),
        3: of_length(1, to((3,), [0]), source_type="Vector{Any}"),
        4: Table({"self": to((4,), [0])}, 1, "dict", source_type="Dict{String, Any}"),
        # Sum(Constant(1.5), Product(Constant(1.5), Constant(1.5))), and a Sum that is like the Product.
        5: struct("Constant", value=Dense(np.array([1.5]))),
        6: struct("Product", left=to((5, 6, 7), [0]), right=to((5,), [0])),
        7: struct("Sum", left=to((5,), [0, 0]), right=to((5, 6, 7), [1, 0])),
    }
    states = Table({}, 1, source_type="Healthy"), Table({}, 1, source_type="Ill")
    fields = {
        "agents": to((0,), ids),
        "members": struct("Member", mesh=to((1,), [0, 1, 0])),
        "rows": to((2,), [1, 0, 1]),
        "array": to((3,), [0], source_shape=()),
        "dict": to((4,), [0], source_shape=()),
        "terms": to((5, 6, 7), [2, 1, 5]),
        "outside": to((2,), [2]),
        "runs": Keyed(text_column(["a", "b"]), to((0,), [3, 4]), "group"),
        "states": Union(np.array([0, 1, 0], np.int8), np.zeros(3, np.int64), states),
    }
    save(folder / "graphs.zarr", fields, Sizes(), objects)

    fields = {
        "again": Link(("group", "matrix")),
        "group": Record({"matrix": Dense(counting(2, 3)), "up": Link(("group",)), "root": Link(())}),
        "ring": Record({"x": Dense(counting(2)), "next": Link(("ring",))}, "struct", source_type="Ring"),
    }
    save(folder / "links.zarr", fields, Sizes())

    with h5py.File(folder / "optional.h5", "w") as file:
        for i in range(1, 16):
            for bit, name in enumerate(["a", "b", "inner/c", "inner/d"]):
                if i >> bit & 1:
                    file[f"steps/{i}/{name}"] = [i, bit]
    rs.convert(folder / "optional.h5")


def write_combined(folder):
    """Stores that `combine` wrote. julia/test/combined.jl has the values."""
    (runs := folder / "runs").mkdir()
    for k in (1, 2, 10):
        with h5py.File(runs / f"run{k}.h5", "w") as file:
            file.attrs["seed"] = k
            file["out/u"], file["label"] = np.full(k % 7, k / 2), "ten" if k == 10 else k
            if k > 1:
                file["late"] = [k, k]
    rs.combine(runs, folder / "combined.zarr")
    rs.combine(runs, folder / "concatenated.zarr", concat=True)
    (graphs := folder / "sweep").mkdir()
    for name in ("a", "b"):
        shutil.copy(CORPUS / "cycle.jld2", graphs / f"{name}.jld2")
    rs.combine(graphs, folder / "combined_graphs.zarr")


def write_blocks(folder):
    """Three kinds of like columns, interleaved with one that is like no other."""
    columns = {}
    for k in range(70):
        columns[f"n{k}"] = Dense(np.arange(3_000) + k)
        columns[f"t{k}"] = text_column(["x" * (k % 3), *[str(k)] * 2_999])
        columns[f"m{k}"] = Dense(counting(3_000, 2) + k, (1,))
        if k == 1:
            columns["flag"] = Dense(np.ones(3_000, bool))
    save(folder / "blocks.zarr", {"table": Table(columns, 3_000, "frame")}, Sizes())
