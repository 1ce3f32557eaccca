"""Write the stores that the Julia tests read."""

from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
from scipy.sparse import csr_array, save_npz

import reshape_store as rs
from reshape_store.columns.choices import Nullable
from reshape_store.columns.dense import Dense
from reshape_store.columns.padded import pad
from reshape_store.columns.ragged import Ragged, text_column
from reshape_store.columns.records import Keyed, Record, Table
from reshape_store.columns.sparse import Sparse
from reshape_store.conversion.options import Options
from reshape_store.conversion.running import convert_source
from reshape_store.sources.reading import Reading
from reshape_store.store.geometry import Sizes
from reshape_store.store.parts import StoreSink
from reshape_store.store.writing import write_store
from tests.support import CORPUS, run

MIB = 1 << 20


def write_corpus(folder):
    (folder / "corpus").symlink_to(CORPUS)
    for how in ("auto", "padded", "cut"):
        (folder / how).mkdir()
    sources = sorted(CORPUS.glob("*.jld2"))
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(
                lambda each: run("convert", each, folder / "auto" / f"{each.stem}.zarr", check=True), sources
            )
        )
    for source in sources:
        name = f"{source.stem}.zarr"
        rs.convert(source, folder / "padded" / name, layout="padded")
        convert_source(source, folder / "cut" / name, Options(), Reading.within(None), sizes=Sizes(48, 200))


def save(path, fields, sizes):
    path.mkdir()
    with StoreSink(path, False, sizes) as sink:
        write_store(Record(fields), sink, {"source": None, "options": Options().to_json(), "skipped": []})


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
    save(folder / "long.zarr", {"numbers": Dense(counting(33 * MIB))}, Sizes())


def write_foreign(folder):
    def single(column):
        return column._with(source_shape=())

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
