"""How little `analyze` reads, and how near its plan is to what `convert` then does."""

import json

import reshape_store as rs
from benchmarks.bench_convert import WORKLOADS
from benchmarks.harness import COMMAND, Bench, at_most, peak_memory, run


def measure(bench: Bench) -> None:
    store = bench.work / "out.zarr"
    for name in WORKLOADS:
        source = bench.workload(name)
        (report,) = rs.analyze(source)["sources"]
        if name == "mid":
            at_most("bytes read of mid, against the file", report["bytes_read"], report["bytes"], 0.1, "B")
        memory = peak_memory(*COMMAND, "convert", source, store, "--overwrite")
        written = json.loads(run(*COMMAND, "info", store, "--json"))["bytes"]
        for key, real in (("bytes", written), ("memory", memory)):
            planned = report["plan"][key]
            at_most(
                f"{name}: error of the plan's {key}, {planned / real - 1:+.0%}",
                abs(planned - real),
                real,
                0.2,
                "B",
            )
