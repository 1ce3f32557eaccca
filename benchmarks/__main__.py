"""Run the benchmarks: `python -m benchmarks [NAME ...]`. Each is a module here with a function `measure`."""

import argparse
import compileall
import importlib
import pkgutil
import tempfile
from pathlib import Path

import benchmarks
from benchmarks.harness import ROOT, Bench, Unavailable

PREFIX = "bench_"


def main() -> None:
    modules = pkgutil.iter_modules(benchmarks.__path__)
    names = [each.name.removeprefix(PREFIX) for each in modules if each.name.startswith(PREFIX)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(names)}")
    parser.add_argument("--data", type=Path, default=Path("build/benchmarks"), help="where inputs are kept")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    # An installed package is compiled, and so are its peers.
    compileall.compile_dir(ROOT / "reshape_store", quiet=1)
    arguments.data.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or names:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.data) as work:
            bench = Bench(arguments.data.resolve(), Path(work).resolve(), arguments.repeats)
            try:
                importlib.import_module(f"benchmarks.{PREFIX}{name}").measure(bench)
            except Unavailable as reason:
                print(f"  not measured: {reason}")


main()
