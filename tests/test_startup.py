"""Code that a job does not use is not imported, since on a cluster each module is a network read."""

import subprocess
import sys

import pytest

import reshape_store as rs
from tests.support import CORPUS

SOURCE = CORPUS / "ragged.jld2"

LIBRARIES = "fsspec h5py hdf5plugin lz4 numcodecs numpy.ma pandas pyarrow scipy tqdm zarr zstandard"
STANDARD = "asyncio decimal multiprocessing socket subprocess tempfile zipfile"
OTHER_JOBS = (
    "analysis.planning benchmark cli.analyze cli.staging cli.sweeps columns.preview distributed exporting "
    "external.sorting external.spill integrations io.remote pipeline.combining pipeline.many_files "
    "pipeline.transpose sources.graph.census sources.hdf5 sources.numpy sources.pickled sources.store "
    "staging.copies"
)
CONVERT = "from reshape_store.cli import main; sys.argv[1:] = ['convert', source, store + '2']; main()"


@pytest.mark.parametrize(
    ("code", "used", "also_unused"),
    [
        (CONVERT, "store.writer", "store.reader"),
        ("rs.load(source)", "sources.jld2", "cli io.publish store.reader store.writer"),
        ("rs.open(store)['x'][3]", "store.reader", "build cli io.publish pipeline sources"),
    ],
    ids=["convert", "load", "open"],
)
def test_a_plain_job_imports_only_what_it_uses(code, used, also_unused, tmp_path):
    store = tmp_path / "out.zarr"
    rs.convert(SOURCE, store)
    script = (
        "import atexit, sys; source, store = sys.argv[1:]; before = set(sys.modules);"
        "atexit.register(lambda: print(*sys.modules.keys() - before, file=sys.stderr));"
        f"import reshape_store as rs; {code}"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, SOURCE, store], capture_output=True, text=True, check=True
    )
    loaded = set(done.stderr.split())
    ours = {f"reshape_store.{name}" for name in f"{OTHER_JOBS} {also_unused}".split()}
    assert f"reshape_store.{used}" in loaded
    assert not loaded & {*LIBRARIES.split(), *STANDARD.split(), *ours}
