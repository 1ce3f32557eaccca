"""PyTorch's files, against `torch.load`."""

import io
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import reshape_store as rs
from tests.integrations.helpers import library
from tests.numpy_support import assert_identical, assert_same, converted, converted_within
from tests.sources.pickled.oracles import as_numpy, damaged

torch = library("torch")

pytestmark = pytest.mark.filterwarnings("ignore:.*(TypedStorage|[Ss]parse|deprecated)")


def saved(tmp_path, value, form="zip"):
    path = tmp_path / "a.pt"
    if form == "pickle":
        path.write_bytes(pickle.dumps(value))
    else:
        torch.save(value, path, _use_new_zipfile_serialization=form == "zip")
    return path


def rezipped(data, change, compression=zipfile.ZIP_STORED):
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w", compression) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(name.partition("/")[2], old.read(name)))
    return file.getvalue()


def views(size=6):
    cube = torch.arange(4 * 5 * size, dtype=torch.float32).reshape(4, 5, size)
    waves = torch.complex(cube[0], cube[1])
    return {
        "whole": cube,
        "offset": cube[2],
        "reversed axes": cube.permute(2, 1, 0),
        "permuted": cube.permute(1, 2, 0),
        "stepped": cube[1:, ::2, 1::3],
        "column": cube[:, 1, 2],
        "expanded": cube[1, :, :1].expand(3, 5, 4),
        "windows": cube.flatten()[:40].unfold(0, 5, 2),
        "empty": cube[4:],
        "one": cube[3, 4, 5],
        "conjugate": waves.conj(),
        "negative": waves.clone().conj().imag,
        "parameter": torch.nn.Parameter(cube[1].T),
    }


def test_a_list_of_tensors_is_rows_and_torch_is_not_imported(tmp_path):
    path = saved(tmp_path, [torch.arange(size, dtype=torch.float32) for size in (1, 3, 2)])
    path = path.rename(tmp_path / "rows")
    assert converted(path)["data"].layout == "csr"
    assert "'format': 'pytorch'" in str(rs.analyze(path))
    code = (
        "import sys, reshape_store as rs; print(rs.to_python(rs.load(sys.argv[1])), 'torch' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    assert printed.stdout == "{'data': [[0.0], [0.0, 1.0, 2.0], [0.0, 1.0]]} False\n"


@pytest.mark.parametrize("form", ["zip", "older", "pickle"])
def test_views_keep_their_strides_and_offsets(form, tmp_path):
    path = saved(tmp_path, {"named": views(), "rows": list(views().values())}, form)
    loaded = pickle.loads(path.read_bytes()) if form == "pickle" else torch.load(path)
    store = converted(path)["data"]
    for name, tensor in loaded["named"].items():
        assert_identical(store["named"][name], as_numpy(tensor))
    assert_same(store["rows"], list(map(as_numpy, loaded["rows"])))


def test_views_of_a_large_storage_are_read_in_parts(tmp_path):
    path = saved(tmp_path, views(4000))
    store, _ = converted_within(path, batch=20_000, held=100_000)
    for name, tensor in torch.load(path).items():
        assert_identical(store["data"][name], as_numpy(tensor))


def test_the_columns_of_a_matrix_do_not_each_read_it(tmp_path):
    matrix = torch.arange(100_000.0).reshape(200, 500)
    path = saved(tmp_path, list(matrix.T))
    store, session = converted_within(path, batch=1 << 20, held=1 << 24)
    assert_identical(store["data"], matrix.T.numpy())
    assert session.bytes_read < 3 * path.stat().st_size


def test_every_type_of_element(tmp_path):
    names = (
        "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
    )
    tensors = {name: torch.tensor([0, 1, 100]).to(getattr(torch, name)) for name in names.split()}
    tensors["bfloat16"] = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16)
    tensors |= {
        name: torch.arange(256).byte().view(getattr(torch, name)) for name in ("float8_e5m2", "float8_e4m3fn")
    }
    path = saved(tmp_path, tensors)
    store = converted(path)["data"]
    for name, tensor in torch.load(path).items():
        np.testing.assert_array_equal(np.asarray(store[name]), as_numpy(tensor), strict=True)


@pytest.mark.parametrize("form", ["zip", "older"])
def test_a_checkpoint(form, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 3))
    model[2].weight = model[0].weight
    others = {"epoch": 3, "shape": torch.Size([2, 3]), "mixed": [np.ones(2, "f4"), torch.ones(3)]}
    path = saved(
        tmp_path, others | {"model": model.state_dict(), "sparse": torch.eye(3, 4).to_sparse()}, form
    )
    store = converted(path)["data"]
    assert list(store["model"].keys()) == list(model.state_dict())
    assert_same(store["model"], {name: as_numpy(each) for name, each in model.state_dict().items()})
    for name, expected in zip(others, [3, [2, 3], [[1.0] * 2, [1.0] * 3]]):
        assert_same(store[name], expected)
    assert_identical(rs.to_python(store["sparse"]).toarray(), np.eye(3, 4, dtype="f4"))


def test_sparse_matrices(tmp_path):
    matrix = torch.tensor([[0.0, 1, 2], [3, 0, 0]])
    repeated = torch.sparse_coo_tensor([[1, 0, 0, 1], [0, 2, 1, 0]], [1.0, 2, 1, 2], (2, 3))
    store = converted(
        saved(tmp_path, {"r": matrix.to_sparse_csr(), "c": matrix.to_sparse_csc(), "o": repeated})
    )
    for name in "rco":
        assert_identical(rs.to_python(store["data"][name]).toarray(), matrix.numpy())


def test_files_that_are_big_endian_compressed_or_without_checksums(tmp_path):
    path = saved(tmp_path, (tensor := torch.arange(6.0).reshape(2, 3).T))

    def swapped(name, data):
        return {"byteorder": b"big", "data/0": np.arange(6, dtype=">f4").tobytes()}.get(name, data)

    path.write_bytes(rezipped(path.read_bytes(), swapped, zipfile.ZIP_DEFLATED))
    assert_identical(rs.load(path)["data"], as_numpy(torch.load(path)))
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        saved(tmp_path, tensor)
    assert_identical(rs.load(path)["data"], tensor.numpy())


@pytest.mark.parametrize("pick", [lambda x: x, lambda x: x[:9:2], lambda x: [x[:3], x[5:7]]])
def test_a_changed_storage_is_noticed(pick, tmp_path):
    path = saved(tmp_path, pick(torch.full((300_000,), 7, dtype=torch.uint8)))
    path.write_bytes(path.read_bytes().replace(b"\7" * 8, b"\6" * 8, 1))
    with pytest.raises(rs.Error, match="checksum is wrong"):
        rs.convert(path)


def test_what_is_not_read_is_named(tmp_path):
    for value, cause in [
        (torch.nn.Linear(1, 1), "state_dict"),
        (torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), "quantized tensor"),
        (torch.ones(2, device="meta"), "meta tensor"),
        (torch.ones(2, 2, 2).to_sparse(), "sparse tensor"),
    ]:
        with pytest.raises(rs.Error, match=cause):
            rs.load(saved(tmp_path, value))
    torch.jit.trace(torch.nn.Identity(), torch.ones(1)).save(tmp_path / "a.pt")
    with pytest.raises(rs.Error, match="TorchScript"):
        rs.load(tmp_path / "a.pt")


def test_attributes_of_tensors_are_reported(tmp_path):
    tensor = torch.ones(2)
    tensor.note = "x"
    with pytest.warns(UserWarning, match="attributes of its tensors are left out"):
        assert_same(rs.load(saved(tmp_path, tensor))["data"], [1.0, 1.0])


@pytest.mark.filterwarnings("ignore:.*left out")
def test_damage_gives_an_error_of_ours_or_a_result(tmp_path):
    value = [views(), list(views().values()), torch.eye(2).to_sparse(), torch.ones(2).bfloat16()]
    whole = saved(tmp_path, value).read_bytes()
    program = zipfile.ZipFile(io.BytesIO(whole)).read("a/data.pkl")
    files = [*damaged(whole, 30), *damaged(saved(tmp_path, value, "older").read_bytes(), 30)]
    # With right checksums, so that the damage reaches the pickle's reader.
    files += [
        rezipped(whole, lambda name, data, own=each: own if name == "data.pkl" else data)
        for each in damaged(program, 60)
    ]
    refused = 0
    for data in files:
        (tmp_path / "a.pt").write_bytes(data)
        try:
            rs.load(tmp_path / "a.pt")
        except rs.Error:
            refused += 1
    assert refused > 40
