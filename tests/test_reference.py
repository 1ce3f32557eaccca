"""The reference's signatures and classes match the code."""

import inspect
import pkgutil
import re
from collections.abc import Mapping

import pytest

import reshape_store as rs
from tests.support import CORPUS, ROOT

REFERENCE = (ROOT / "docs" / "reference.md").read_text()
SIGNATURES = dict(re.findall(r"^rs\.([\w.]+)\((.*?)\)$", REFERENCE, re.DOTALL | re.MULTILINE))


def test_every_function_has_a_signature():
    assert {name for name in rs.__all__ if name.islower()} <= SIGNATURES.keys()


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_signature_has_the_real_parameters_and_defaults(name):
    def parameters(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    if name.startswith("integrations."):
        pytest.importorskip(name.split(".")[1])
    documented = eval(f"lambda {' '.join(SIGNATURES[name].split())}: None")
    assert parameters(documented) == parameters(pkgutil.resolve_name(f"reshape_store.{name}"))


def test_the_table_of_classes_is_complete_and_has_the_real_bases():
    table = dict(re.findall(r"^\| `rs\.([A-Z]\w+)` \|(.*?)\|", REFERENCE, re.MULTILINE))
    assert table.keys() == {name for name in rs.__all__ if not name.islower()} - {"Error"}
    others = {"Mapping": Mapping, "dict": dict, "int": int}
    for name, bases in table.items():
        for base in re.findall(r"\w+", bases):
            assert issubclass(getattr(rs, name), others.get(base) or getattr(rs, base))


def test_an_opened_store_has_the_exported_classes(tmp_path):
    rs.convert(CORPUS / "namedtuple_results.jld2", tmp_path / "data.zarr")
    results = rs.open(tmp_path / "data.zarr")["results"]
    assert isinstance(results, rs.Record)
    assert isinstance(results["states"], rs.Dense)
    assert isinstance(results["spikes"], rs.Ragged)
    assert isinstance(results["spikes"].values, rs.LazyArray)
    assert isinstance(results["train"], rs.Table)
    assert isinstance(results["train"][0], rs.Record)
