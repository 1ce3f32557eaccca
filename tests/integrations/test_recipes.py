"""Run the examples of docs/training.md."""

import importlib.util
import re
import shlex
import subprocess
import sys

import numpy as np

from tests.support import ROOT, need, run

LIBRARIES = ["awkward", "distributed", "pandas", "polars", "pyarrow", "torch", "torch_geometric", "xgboost"]


def examples(language):
    page = (ROOT / "docs" / "training.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def test_the_examples_run(tmp_path):
    for name in LIBRARIES:
        need(importlib.util.find_spec(name), name)
    random = np.random.default_rng(0)
    random.random((100, 4), np.float32).tofile(tmp_path / "table.bin")
    random.integers(90, size=600, dtype=np.int32).tofile(tmp_path / "graph.bin")
    (tmp_path / "train.libsvm").write_text("".join(f"{row % 2} {row % 6}:1 7:{row}\n" for row in range(200)))
    (tmp_path / "links.csv").write_text("source,target,weight\n0,1,0.5\n1,0,2\n")
    for line in "".join(examples("sh")).splitlines():
        done = run(*shlex.split(line)[1:], cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    code = [
        each for each in examples("python") if "import dgl" not in each or importlib.util.find_spec("dgl")
    ]
    # Run with -c, so that Dask's workers do not run it all again as they start.
    subprocess.run([sys.executable, "-c", "\n".join(code)], cwd=tmp_path, check=True, timeout=200)
