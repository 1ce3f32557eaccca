"""A target for tests/faults/fuzzing.py: a small store with some of its metadata replaced."""

import json
import shutil

import numpy as np
import zarr

import reshape_store as rs

VALUES = [
    None,
    "",
    "a",
    "|O",
    "<U0",
    "../x",
    [],
    [0],
    [3, 2],
    [2**40, 2**40],
    {},
    {"id": "zlib"},
    -1,
    0,
    1,
    2**63,
]


def mutated_store(rng, folder):
    original, source = folder / f"version{rng.choice([2, 3])}", folder / "mutated"
    if not original.exists():
        root = zarr.open_group(original, mode="w", zarr_format=int(original.name[-1]), attributes={"a": 1})
        names = {"attributes": {"_ARRAY_DIMENSIONS": ["y", "x"], "scale_factor": 2.0}}
        if root.metadata.zarr_format == 3:
            names |= {"dimension_names": ["y", "x"], "shards": (2, 4)}
        root.create_array("grid", data=np.arange(9.0).reshape(3, 3), chunks=(2, 2), **names)
        root.create_array("words", data=np.array(["a", "bc"], "T"))
    shutil.rmtree(source, ignore_errors=True)
    shutil.copytree(original, source)
    file = rng.choice(sorted(each for each in source.rglob("*") if each.is_file()))
    if file.name[0] not in ".z":
        file.write_bytes(file.read_bytes()[: rng.randrange(file.stat().st_size)])
        return rs.load(source)
    holder = [json.loads(file.read_text())]
    places, waiting = [], [holder]
    while waiting:
        value = waiting.pop()
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            places.append((value, key))
            waiting.append(value[key])
    parent, key = rng.choice(places)
    parent[key] = rng.choice(VALUES)
    file.write_text(json.dumps(holder[0]))
    return rs.load(source)
