"""Seeded mutation of real files, with checksums repaired so that the changes get past them.

    python -m tests.faults.fuzzing TARGET SECONDS [FIRST_SEED]

A case passes if it ends soon, with a result or with reshape_store.Error.
A seed gives another case once the corpus changes, so keep a finding's bytes in tests/faults/found/.
`run_case(TARGET, SEED, FOLDER)` leaves them in the folder.
"""

import contextlib
import functools
import gzip
import io
import itertools
import json
import pickle
import pickletools
import random
import re
import resource
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import h5py
import numpy as np
from numcodecs.jenkins import jenkins_lookup3

import reshape_store as rs
from reshape_store.cli.show import show as show_command
from reshape_store.columns.summary import descendants
from reshape_store.kernels.hdf5 import checksum
from reshape_store.store import manifest
from tests.faults import samples
from tests.sources.matlab import samples as matlab_samples
from tests.sources.zarr.fuzzing import mutated_store
from tests.support import CORPUS, TWINS

NUMBERS = [0, 1, 2, 7, 8, 16, 255, 4096, 65535, 2**31, 2**32 - 1, 2**40, 2**62, 2**63 - 1, 2**64 - 1]


def mutate(data, rng, spans, words=()):
    """Change a few bytes, mostly within the spans."""
    for _ in range(rng.choice([1, 1, 2, 4])):
        start, stop = rng.choice(spans) if spans and rng.random() < 0.8 else (0, len(data))
        at, way = rng.randrange(start, stop), rng.random()
        if way < 0.35:
            new = bytes([data[at] ^ 1 << rng.randrange(8)])
        elif way < 0.5:
            new = bytes([(data[at] + rng.choice([-1, 1])) % 256])
        elif way < 0.8 or not words:
            width = rng.choice([1, 2, 4, 8])
            new = (rng.choice(NUMBERS) % 256**width).to_bytes(width, "little")
        else:
            places = [
                found.start() + start
                for word in rng.sample(words, min(len(words), 40))
                for found in re.finditer(re.escape(word), data[start:stop])
            ]
            at, new = rng.choice(places or [at]), rng.choice(words)
        data[at : at + len(new)] = new[: len(data) - at]


@functools.cache
def _summed_blocks(data):
    """Indexes and heaps end in a checksum too. Where, is found by trying."""
    starts = [
        each.start() for each in re.finditer(b"OCHK|BT(HD|IN|LF)|FRHP|FHIB|FA(HD|DB)|EA(HD|IB|DB|SB)", data)
    ]
    return [
        (start, stop)
        for start in starts
        for stop in range(start + 8, min(start + 400, len(data) - 3))
        if jenkins_lookup3(data[start:stop]) == int.from_bytes(data[stop : stop + 4], "little")
    ]


def mutate_hdf5(data, rng, base):
    """Addresses are swapped for those of other objects, which makes cycles and confuses types."""
    headers = []
    for found in re.finditer(b"OHDR\x02", data):
        flags = data[found.start() + 5]
        at = found.start() + 6 + (16 if flags & 32 else 0) + (4 if flags & 16 else 0)
        stop = at + (1 << (flags & 3)) + int.from_bytes(data[at : at + (1 << (flags & 3))], "little")
        headers += [(found.start(), stop)] if stop + 4 <= len(data) else []
    others = [
        (each.start(), min(len(data), each.start() + 300))
        for each in re.finditer(b"GCOL|TREE|SNOD|HEAP", data)
    ]
    summed = _summed_blocks(bytes(data))
    others += summed
    addresses = [(start - base).to_bytes(8, "little") for start, _ in headers]
    mutate(
        data,
        rng,
        headers
        + others
        + [(stop + 4, min(stop + 60, len(data))) for _, stop in headers if stop + 4 < len(data)],
        addresses,
    )
    for start, stop in headers + summed:
        data[stop : stop + 4] = checksum(bytes(data[start:stop])).to_bytes(4, "little")


def try_source(data, rng, folder):
    source = folder / "source"
    source.write_bytes(data)
    way = rng.random()
    if way < 0.1:
        rs.analyze(source)
    elif way < 0.25:
        convert_and_verify(source, folder / "out.zarr", rng.choice(["auto", "csr"]))
    elif way < 0.4:
        other_command(source, rng, folder)
    else:
        show(rs.load(source))


def other_command(source, rng, folder):
    command, store = rng.choice(["show", "combine", "append", "export"]), folder / "out.zarr"
    if command == "show":
        with contextlib.redirect_stdout(io.StringIO()):
            show_command.main([str(source)], standalone_mode=False)
    elif command == "combine":
        if not rs.combine([source], store, concat=rng.random() < 0.5, overwrite=True)["failed"]:
            rs.verify(store)
    elif command == "append":
        rs.convert(source, store, overwrite=True)
        # The same file would be refused before it is read.
        with rs.writer(store, append=True) as writer:
            writer.append(dict(rs.load(source)))
        rs.verify(store)
    else:
        rs.convert(source, store, overwrite=True)
        if is_small(rs.open(store)):
            rs.export(store, folder / f"out.{rng.choice(['h5', 'mat', 'npz', 'parquet'])}", overwrite=True)


def convert_and_verify(source, store, layout):
    rs.convert(source, store, overwrite=True, skip_unreadable=True, layout=layout)
    try:
        rs.verify(store, source, partial=True)
    except rs.Error as error:
        raise AssertionError("a store does not verify against its own source") from error


def is_small(loaded):
    # An empty array or table may have any number of rows, and each would be an object.
    parts = [each for each in descendants(loaded) if hasattr(each, "shape") or hasattr(each, "length")]
    sizes = (size for each in parts for size in getattr(each, "shape", [len(each)]))
    return max([loaded.nbytes, *sizes]) < 1 << 20


def show(loaded):
    if is_small(loaded):
        repr(loaded)
        rs.to_python(loaded)


def jld2(rng, folder):
    source = rng.choice([*sorted(CORPUS.glob("*.jld2")), TWINS / "groups.jld2", TWINS / "twins.jld2"])
    data = bytearray(source.read_bytes())
    mutate_hdf5(data, rng, 512)
    try_source(data, rng, folder)


def hdf5(rng, folder, files=samples.hdf5_files):
    data = bytearray(rng.choice(files()))
    mutate_hdf5(data, rng, 0)
    try_source(data, rng, folder)


def swap_opcodes(data, rng):
    """Whole opcodes with their operands, so that the pickle parses and its values are wrong."""
    bounds = [at for _, _, at in pickletools.genops(data)] + [len(data)]
    parts = [data[a:b] for a, b in itertools.pairwise(bounds) if data[a] != pickle.FRAME[0]]
    for _ in range(rng.choice([1, 1, 2])):
        number = rng.choice(NUMBERS) * rng.choice([1, -1]) + rng.choice([-4, -1, 0])
        parts[rng.randrange(1, len(parts))] = rng.choice([rng.choice(parts), pickle.dumps(number, 2)[2:-1]])
    return b"".join(parts)


def pickles(rng, folder):
    data = bytearray(rng.choice(samples.numpy_files()))
    start = data.index(b"\n") + 1
    if data[start] == pickle.PROTO[0] and rng.random() < 0.5:
        data[start:] = swap_opcodes(bytes(data[start:]), rng)
    else:
        mutate(data, rng, [], [each.code.encode("latin-1") for each in pickletools.opcodes])
    try_source(data, rng, folder)


def libsvm(rng, folder):
    data = bytearray(
        b"+1 qid:3 1:0.5 7:-1e3 # note\r\n0 qid:3\n\n-1 qid:4 2:1\t30:.25 31:nan\n" * rng.choice([1, 3])
    )
    for _ in range(rng.choice([1, 2, 4])):
        at = rng.randrange(len(data))
        words = [
            b"",
            b":",
            b" ",
            b"\n",
            b"\r",
            b"#",
            b"qid:",
            b"e",
            b"-",
            b".",
            b"\0",
            b"\xef\xbb\xbf",
            str(rng.choice(NUMBERS)).encode(),
        ]
        data[at : at + rng.choice([0, 1, 3])] = rng.choice(words)
    if rng.random() < 0.2:
        data = bytearray(gzip.compress(data, mtime=0))
        mutate(data, rng, [])
    (folder / "source").write_bytes(data)
    show(
        rs.load(
            folder / "source", format="libsvm", one_based=rng.random() < 0.3, columns=rng.choice([None, 40])
        )
    )


def replace_values(root, rng):
    """Replace one or two values at any depth of some JSON."""
    places = []

    def collect(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            places.append((value, key))
            collect(value[key])

    collect(root)
    for holder, key in rng.sample(places, min(len(places), rng.choice([1, 1, 2]))):
        other, name = rng.choice(places)
        choices = [
            None,
            "",
            "../x",
            "$int:x",
            "$float:7",
            [],
            {},
            -1,
            0.5,
            rng.choice(NUMBERS),
            json.loads(json.dumps(other[name])),
        ]
        holder[key] = rng.choice(choices)


def metadata(rng, folder):
    source = rng.choice(sorted(CORPUS.glob("*[^0-9].jld2")))
    store = folder / f"{source.stem}.zarr"
    if not store.exists():
        rs.convert(
            source,
            store,
            layout="padded" if "ragged" in source.stem else "auto",
            compress="zstd" if "nested" in source.stem else "none",
        )
        shutil.copy(store / "zarr.json", store / "original")
    root = json.loads((store / "original").read_text())
    replace_values(root, rng)
    try:
        nodes = {"": root} | root["consolidated_metadata"]["metadata"]
        root["attributes"]["reshape_store"]["checksum"] = manifest.structure_checksum(nodes, manifest.VERSION)
    except (LookupError, TypeError, AttributeError):
        pass
    (store / "zarr.json").write_text(json.dumps(root))
    if rng.random() < 0.3:
        rs.verify(store, source)
    show(rs.load(store))


def edges(rng, folder):
    delimiter = rng.choice([b",", b";", b"\t", b" "])
    head = rng.choice([b"", b"# note\n", b"source,target,weight,label\r\n", b"A title\n\n,0,1,2\n"])
    rows = b'0,1,0.5,"a ""b"""\n3,2,NA,{c d}\r\n\n2,2.0,-1e3,e # note\n' * rng.choice([1, 3])
    data = bytearray((head + rows).replace(b",", delimiter))
    words = [b"", b"\xef\xbb\xbf", b"\xff", b"9" * 200, *(bytes([each]) for each in b',;|\t \n\r#%"{}e-+.\0')]
    for _ in range(rng.choice([1, 2, 4])):
        at = rng.randrange(len(data))
        # An id of some millions would be read, and take seconds.
        number = str(rng.choice([0, 7, 255, 2**31, 2**53, 2**63, 2**64])).encode()
        data[at : at + rng.choice([0, 1, 3])] = rng.choice([*words, number])
    if rng.random() < 0.2:
        data = bytearray(gzip.compress(data, mtime=0))
        mutate(data, rng, [])
    (folder / "source").write_bytes(data)
    options = {"dtype": rng.choice([None, None, "uint8"]), "nodes": rng.choice([300, 300, None])}
    show(rs.load(folder / "source", format="edges", **options))


def mat5(rng, folder):
    data = bytearray(rng.choice(matlab_samples.files()))
    tags = [number.to_bytes(4, "little") for number in (*range(19), 0x806, 0x209, 0x40005, 0xDD000000)]
    mutate(data, rng, [(128, len(data))], tags)
    try_source(data, rng, folder)


def exported(rng, folder):
    """A file that `export` wrote, with one value replaced in the JSON that describes an object."""
    name = rng.choice(["cycle_array", "dataframe_edge", "matrix_of_vectors", "shared_references", "sparse"])
    if not (original := folder / f"{name}.h5").exists():
        rs.convert(CORPUS / f"{name}.jld2", folder / "exported.zarr", overwrite=True)
        rs.export(folder / "exported.zarr", original)
    with h5py.File(data := io.BytesIO(original.read_bytes()), "r+") as file:
        file.visit((paths := ["/"]).append)
        attrs = file[rng.choice([each for each in paths if "reshape_store" in file[each].attrs])].attrs
        replace_values(mark := json.loads(attrs["reshape_store"]), rng)
        attrs["reshape_store"] = json.dumps(mark)
    try_source(data.getvalue(), rng, folder)


def arrow(rng, folder):
    data = bytearray(rng.choice(samples.arrow_files()))
    mutate(data, rng, [])
    try_source(data, rng, folder)


def shards(rng, folder):
    """A compressed store with damaged data, of which a few rows are read, or all."""
    if not (store := folder / "shards.zarr").exists():
        rows = [np.arange(at % 50, dtype="f4") for at in range(3000)]
        rs.save({"x": np.arange(40_000) // 7, "rows": rows}, store, compress="zstd")
    file = rng.choice(sorted(store.rglob("c/0")))
    data = bytearray(original := file.read_bytes())
    mutate(data, rng, [(0, 64), (len(data) - 64, len(data))])
    file.write_bytes(data)
    try:
        column = rs.open(store)[name := file.relative_to(store).parts[0]]
        rows = rng.sample(range(len(column)), rng.choice([1, 5, 2000]))
        found = rs.to_python(column.take(rows))
    finally:
        file.write_bytes(original)
    assert found == [at // 7 if name == "x" else list(range(at % 50)) for at in rows], "wrong values"


TARGETS = {
    "shards": shards,
    "exported": exported,
    "arrow": arrow,
    "mat5": mat5,
    "jld2": jld2,
    "hdf5": hdf5,
    "nested": functools.partial(hdf5, files=samples.nested_files),
    "pickles": pickles,
    "libsvm": libsvm,
    "edges": edges,
    "zarr": lambda rng, folder: show(mutated_store(rng, folder)),
    "metadata": metadata,
}


def run_case(target, seed, folder):
    with warnings.catch_warnings(action="ignore"):
        try:
            TARGETS[target](random.Random(seed), folder)
        except rs.Error:
            return "refused"
    return "read"


def main(target, seconds, seed="0"):
    # A case that would take all memory is a finding, and must not end the run.
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    seed, deadline, outcomes = int(seed), time.process_time() + float(seconds), {"read": 0, "refused": 0}
    with tempfile.TemporaryDirectory() as folder:
        while (started := time.process_time()) < deadline:
            try:
                outcomes[run_case(target, seed, Path(folder))] += 1
            except Exception as error:
                place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
                print(
                    f"seed {seed}: {Path(place.filename).name}:{place.lineno}: {error.__cause__ or error!r}"[
                        :200
                    ],
                    flush=True,
                )
            if time.process_time() - started > 5:
                print(f"seed {seed}: slow", flush=True)
            seed += 1
    print(f"up to seed {seed}: {outcomes}")


if __name__ == "__main__":
    main(*sys.argv[1:])
