"""What test_nfs.py runs beside the NFS mount. It prints what it saw."""

import json
import os
import re
from pathlib import Path

import numpy as np

import reshape_store as rs
from reshape_store.staging.scratch import choose_scratch
from reshape_store.system.mounts import mount_of


def read_calls():
    return int(re.search(r"\bREAD: (\d+)", Path("/proc/self/mountstats").read_text())[1])


def read_cold(folder):
    found = {}
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            found[path.relative_to(folder)] = file.read()
    return found


def main():
    nfs, local = Path(os.environ["NFS_DIR"]), Path(os.environ["LOCAL_DIR"])
    os.environ |= {"RESHAPE_STORE_SCRATCH": str(local), "RESHAPE_STORE_CACHE": str(nfs / "cache")}
    facts = {"mounts": [[mount_of(each).type, mount_of(each).kind] for each in (nfs, local)]}
    facts["nfs as scratch"] = choose_scratch(nfs)

    for name, store in (("from", local / "out.zarr"), ("onto", nfs / "out.zarr")):
        rs.convert(nfs / "ragged.jld2", store)
        facts[name] = rs.to_python(rs.open(store)["x"])
    with rs.stage(nfs / "ragged.jld2", convert=True) as store:
        facts["staged"] = rs.to_python(rs.open(store)["x"])
    facts["cached"] = rs.to_python(rs.open(*(nfs / "cache").iterdir())["x"])

    start = read_calls()
    with rs.stage(nfs / "big.zarr", require=True, keep=True):
        facts["reads to stage"] = read_calls() - start
    start = read_calls()
    with rs.stage(nfs / "big.zarr", require=True) as copy:
        facts["sum"] = float(np.asarray(rs.open(copy)["big"]).sum())
        copied = read_cold(copy)
    facts["reads of the copy"] = read_calls() - start
    facts["is equal"] = copied == read_cold(nfs / "big.zarr")
    facts["reads of the original"] = read_calls() - start
    print(json.dumps(facts))


if __name__ == "__main__":
    main()
