"""Seeded mutation of a classic netCDF file, under limits on memory and CPU time.

python -m tests.sources.conventions.fuzzing FILE CASES
"""

import json
import random
import resource
import sys
import warnings
from collections import Counter
from pathlib import Path

import reshape_store as rs
from tests.faults.fuzzing import mutate, try_source


def main(path, cases):
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30 + cases // 10,) * 2)
    warnings.simplefilter("ignore")
    whole, outcomes = path.read_bytes(), Counter()
    for seed in range(cases):
        # The mutations write little-endian numbers, and netCDF's are big-endian.
        rng, data = random.Random(seed), bytearray(whole[::-1])
        mutate(data, rng, [])
        try:
            try_source(data[::-1], rng, path.parent)
            outcomes["read"] += 1
        except rs.Error:
            outcomes["refused"] += 1
        except Exception as error:
            outcomes[f"seed {seed}: {error.__cause__ or error!r}"[:200]] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
