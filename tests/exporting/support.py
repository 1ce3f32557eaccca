import runpy

import reshape_store as rs
from tests.sources.jld2 import test_corpus
from tests.support import CORPUS, TOOLS

NAMES = sorted(path.stem for path in CORPUS.glob("*.jld2"))
differences, nest, spell = map(
    runpy.run_path(str(TOOLS / "check-corpus")).get, ("differences", "nest", "spell")
)


def expected(name):
    return test_corpus.expected(CORPUS / f"{name}.jld2")


def assert_same(want, got):
    """Compare values, their types and their order, through cycles."""
    waiting, seen = [(want, got, "")], set()
    while waiting:
        want, got, path = waiting.pop()
        assert type(want) is type(got), f"{path}: {want!r:.200} against {got!r:.200}"
        if isinstance(want, list | dict):
            if (id(want), id(got)) in seen:
                continue
            seen.add((id(want), id(got)))
            assert len(want) == len(got), path
            assert getattr(want, "source_type", "") == getattr(got, "source_type", ""), path
            if isinstance(want, dict):
                assert repr(list(want)) == repr(list(got)), path
                waiting += [(a, b, f"{path}/{key}") for (key, a), b in zip(want.items(), got.values())]
            else:
                waiting += [(a, b, f"{path}[{at}]") for at, (a, b) in enumerate(zip(want, got))]
        elif hasattr(want, "toarray"):
            assert (want.shape, want.dtype) == (got.shape, got.dtype), path
            waiting += [
                (getattr(want, part).tolist(), getattr(got, part).tolist(), path)
                for part in ("data", "indices", "indptr")
            ]
        else:
            assert repr(want) == repr(got), path


def assert_round_trip(store, folder):
    """Export to HDF5 and convert again, and return the new store."""
    rs.export(store, folder / "out.h5", overwrite=True)
    rs.convert(folder / "out.h5", folder / "again.zarr", overwrite=True)
    again = rs.open(folder / "again.zarr")
    assert_same(rs.to_python(rs.open(store)), rs.to_python(again))
    return again
