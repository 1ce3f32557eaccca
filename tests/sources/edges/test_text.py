import gzip
import io

import numpy as np
import pandas as pd
import pytest

import reshape_store as rs
from reshape_store.sources.format_options import FormatOptions
from tests.sources.edges.test_edges import assert_holds, graph
from tests.support import convert_small, data_files

EDGES = graph("even", 200)
FRAME = pd.DataFrame(EDGES, columns=["source", "target"])


def saved(**options):
    np.savetxt(stream := io.BytesIO(), EDGES, **{"fmt": "%d"} | options)
    return stream.getvalue()


CSV = saved(delimiter=",")
FORMS = {
    "spaces": saved(),
    "aligned": saved(fmt="%6d"),
    "tabs": saved(delimiter="\t"),
    "tabs and spaces": saved(delimiter="\t")[:-1].replace(b"\t2", b" 2"),
    "commas": CSV,
    "commas and spaces": saved(delimiter=" , "),
    "semicolons": b"sep=;\n" + saved(delimiter=";"),
    "floats": saved(fmt="%.18e"),
    "quoted": b'"from","to"\n' + saved(fmt='"%d"', delimiter=","),
    "crlf and a byte-order mark": b"\xef\xbb\xbf" + CSV.replace(b"\n", b"\r\n"),
    "carriage returns": CSV.replace(b"\n", b"\r"),
    "no last line end": CSV.rstrip(),
    "blank rows": b"\n" * 600 + CSV.replace(b"\n", b"\n\n,\n \n"),
    "trailing delimiters": b"a,b,,\n" + CSV.replace(b"\n", b",,\n"),
    "comments": b'# a "graph\n% bip\n' * 60 + saved().replace(b"7\n", b"7 # seven, #7\n"),
    "a title and a header": "Liens vérifiés en 2024\n\nà,b\n".encode("cp1252") + CSV,
    "reversed columns": FRAME[["target", "source"]].to_csv(index=False).encode(),
    "gzip": gzip.compress(CSV[:301]) + gzip.compress(CSV[301:]),
}


def load(tmp_path, text, **options):
    (tmp_path / "g.txt").write_bytes(text.encode() if isinstance(text, str) else text)
    return rs.load(tmp_path / "g.txt", format="edges", **options)


@pytest.mark.parametrize("form", FORMS)
def test_any_way_of_saving_gives_the_store_of_the_binary_form(tmp_path, form):
    (tmp_path / "g.txt").write_bytes(FORMS[form])
    EDGES.astype(np.int32).tofile(tmp_path / "g.bin")
    convert_small(tmp_path / "g.txt", tmp_path / "text.zarr", format_options=FormatOptions("edges"))
    convert_small(tmp_path / "g.bin", tmp_path / "bin.zarr", format_options=FormatOptions("edges", "int32"))
    assert data_files(tmp_path / "text.zarr") == data_files(tmp_path / "bin.zarr")
    assert_holds(rs.open(tmp_path / "text.zarr"), EDGES, EDGES.max() + 1)
    left_out = rs.verify(tmp_path / "text.zarr", tmp_path / "g.txt", partial=True)["left_out"]
    assert bool(left_out) == (form in ("comments", "semicolons", "a title and a header"))


@pytest.mark.parametrize("options", [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}, {"na_rep": "NA"}])
def test_further_columns_equal_what_pandas_wrote(tmp_path, options):
    # The types show only in the last block.
    frame = FRAME.assign(
        weight=pd.Series([*range(199), 0.1], dtype=float),
        stamp=pd.array([*(2**60 + np.arange(199)).tolist(), None], "Int64"),
        label=[*["7"] * 197, "#ff0000", "é #1 #2", 'a, "b"; c'],
        neighbors=-1,
    )[["label", "source", "weight", "target", "stamp", "neighbors"]]
    frame.to_csv(tmp_path / "g.csv", float_format="%g", **options)
    summary = convert_small(tmp_path / "g.csv", tmp_path / "g.zarr", format_options=FormatOptions("edges"))
    assert (
        "line 199: '#ff0000' is not a plain number, so its column is kept as text" in summary["warnings"][0]
    )
    store = rs.open(tmp_path / "g.zarr")
    assert_holds(store, EDGES, EDGES.max() + 1)
    assert {name: rs.to_python(store[name]) for name in list(store)[2:]} == {
        "column1": list(range(200)),
        "label": list(frame["label"]),
        "weight": list(frame["weight"]),
        "stamp": [*frame["stamp"][:-1], None],
        "neighbors_": [-1] * 200,
    }
    rs.verify(tmp_path / "g.zarr", tmp_path / "g.csv")


@pytest.mark.parametrize(
    ("text", "neighbors", "further"),
    [
        ("1 0", [[], [0]], {}),
        ("0 1 {}\n1 0 {'a': 1, 'b': '#'}\n", [[1], [0]], {"column3": ["{}", "{'a': 1, 'b': '#'}"]}),
        (",0,1\n0,1,0\n1,1,1\n", [[], [0, 1]], {"column1": [0, 1]}),
        ("0\t1\t\ta b\n0\t0\t2\tc\n", [[1, 0], []], {"column3": [None, 2], "column4": ["a b", "c"]}),
        ("w,src,dst\n(kg),(-),(-)\n5,1,0\n", [[], [0]], {"w": [5]}),
        ("a,b,w\n,,kg\n1,0,5\n", [[], [0]], {"kg": [5]}),
        ("a b\n2 2\n0 1\n1 0\n", [[1], [0], [2]], {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*a title above")
def test_small_files(tmp_path, text, neighbors, further):
    found = load(tmp_path, text)
    assert {name: rs.to_python(found[name]) for name in found if name != "edge_ids"} == {
        "neighbors": neighbors,
        **further,
    }


@pytest.mark.parametrize("value", ["1,234", "12345678901234567890"])
def test_a_number_that_could_be_misread_stays_text(tmp_path, value):
    with pytest.warns(UserWarning, match=f"line 2: '{value}' is not a plain number"):
        assert rs.to_python(load(tmp_path, f"0;1;5\n1;0;{value}\n")["column3"]) == ["5", value]


def test_a_column_of_numbers_that_starts_with_text_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="line 1: '５' is not a plain number"):
        load(tmp_path, "0,1,５\n1,0,2\n1,1,3\n")


def test_the_options_of_the_binary_form_apply(tmp_path):
    found = load(tmp_path, "1 2\n2 1\n", dtype="uint8", one_based=True, nodes=3)
    assert (rs.to_python(found["neighbors"]), found["neighbors"].values.dtype) == ([[1], [0], []], np.uint8)
    finding = rs.analyze(tmp_path / "g.txt", format="edges")["sources"][0]["findings"][0]
    assert finding["code"] == "text"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("0,1\n" * 200_000 + "1,,2\n", {}, "line 200001: '1,,2' has 3 fields, and the first edge has 2"),
        ("0,1,1\n\n1,,2\n", {}, "line 3: '' is not a node id"),
        ("0 1\n# c\n2\n", {}, "line 3: '2' has 1 field,"),
        ("0 1\n1 2.5\n", {}, "line 2: '2.5' is not a node id"),
        ("0;1\n1;2.000\n", {}, "line 2: '2.000' may have a thousands separator"),
        ('0,1\n1,"2,000"\n', {}, "line 2: '2,000' is not a node id"),
        ("0 1\n1 9223372036854775808\n", {}, "line 2: .* is not a node id"),
        ("a,b\n0,1\na,b\n", {}, "line 3: 'a' is not a node id"),
        ("from,to\nann,bob\n", {}, "line 2: 'ann,bob' is not an edge"),
        ("x,1\n0,1\n", {}, "line 1: 'x,1' is neither an edge nor a header"),
        ("1,x\n0,1\n", {}, "line 1: '1,x' is not an edge"),
        ("id,a,b\n0,1,2\n", {}, "line 1: 'id,a,b' does not say which columns"),
        ('"V1" "V2"\n"1" 5 6\n', {}, "line 1: .* has 2 names for 3 columns"),
        ("\n3 2\n0 1\n1 2\n", {}, "line 2: 3 and 2 seem to be the numbers of nodes and edges"),
        ('0,1,a\n1,0,"b\nc"\n', {}, "line 2: a quote or a brace has no partner"),
        ("%%MatrixMarket matrix\n2 2 1\n1 2 3\n", {}, "it is a Matrix Market file"),
        ("# only this\n\n", {}, "it has no edges"),
        ("0 " * 2000, {}, "line 1: .* more than 1,000 fields"),
        ("0 1\n1 2\n2 3\n3 0\n".encode("utf-16"), {}, "it is UTF-16"),
        ("a b\n0 1\n\n1 -2\n", {}, r"1 of its 2 edges has an id below 0.* on line 4\): 1 -> -2"),
        ("0 1\n1 300\n", {"dtype": "uint8"}, "line 2: '300' does not fit uint8"),
        ("0 1\n1 9000000000\n", {}, "9,000,000,001 nodes for 2 edges is past the limit"),
        (np.arange(8).tobytes(), {}, "it is not text, so format='edges' needs dtype="),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, options, message):
    with pytest.raises(rs.Error, match=f"g.txt: {message}"):
        load(tmp_path, text, **options)
