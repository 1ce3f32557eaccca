"""What a job on a small file costs before its work starts. On a cluster, each module is a network read."""

import sys

from benchmarks.harness import COMMAND, ROOT, Bench, at_most, plain_copy, remove, run

_SOURCE = ROOT / "tests" / "corpus" / "ragged.jld2"
# Prints the number of modules that came from a file, as the last line.
_COUNTING = (
    "import atexit, sys; source, store = sys.argv[1:]; atexit.register(lambda: print(sum("
    "getattr(getattr(each, '__spec__', None), 'has_location', False) for each in sys.modules.values())));"
)
_JOBS = {
    "convert": "from reshape_store.cli import main; sys.argv[1:1] = ['convert']; main()",
    "rs.load": "import reshape_store as rs; rs.load(source)",
    "rs.open and one row": "import reshape_store as rs; rs.open(store)['x'][0]",
}


def measure(bench: Bench) -> None:
    store, copy = bench.work / "out.zarr", bench.work / "copy"

    def files(code: str) -> int:
        return int(run(sys.executable, "-c", _COUNTING + code, _SOURCE, store).split()[-1])

    peer = files("import numpy, shutil")
    for name, code in _JOBS.items():
        print(f"  module files that {name} opens: {files(code)}, against {peer} for a plain copy", flush=True)
    ours, plain = bench.race(
        lambda: run(*COMMAND, "convert", _SOURCE, store),
        lambda: plain_copy(_SOURCE, copy),
        before=lambda: remove(store, copy),
    )
    at_most("convert of a tiny file, against a plain copy", ours, plain, 2)
