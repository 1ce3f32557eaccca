"""Write MAT files laid out as MATLAB does."""

import io

import h5py
import numpy as np
import scipy.sparse

CLASSES = {"float64": "double", "float32": "single", "complex128": "double", "bool": "logical"}


class Cell(list):
    pass


class Structs(list):
    pass


def put(group, name, value):
    """Shapes are MATLAB's."""
    refs = group.file.require_group("#refs#")

    def references(values):
        made = [put(refs, f"r{len(refs)}", each).ref for each in values]
        return np.array(made, h5py.ref_dtype).reshape(-1, 1)

    if isinstance(value, Cell):
        item, kind = group.create_dataset(name, (len(value), 1), h5py.ref_dtype), "cell"
        item[...] = references(value)
    elif isinstance(value, Structs | dict):
        item, kind, fields = (
            group.create_group(name),
            "struct",
            value if isinstance(value, dict) else value[0],
        )
        names = np.empty(len(fields), h5py.vlen_dtype("S1"))
        for at, field in enumerate(fields):
            names[at] = np.frombuffer(field.encode(), "S1")
            if isinstance(value, dict):
                put(item, field, value[field])
            else:
                item[field] = references([each[field] for each in value])
        item.attrs["MATLAB_fields"] = names
    elif scipy.sparse.issparse(value):
        item, kind = group.create_group(name), CLASSES[value.dtype.name]
        item.attrs["MATLAB_sparse"], item["jc"] = np.uint64(value.shape[0]), value.indptr.astype("u8")
        if value.nnz:
            item["ir"], item["data"] = value.indices.astype("u8"), stored(value.data)
    else:
        is_text = isinstance(value, str)
        data = np.atleast_2d(np.frombuffer(value.encode("utf-16-le"), "u2") if is_text else value)
        kind = "char" if is_text else CLASSES.get(data.dtype.name, data.dtype.name)
        item = group.create_dataset(name, data=stored(data.T) if data.size else np.array(data.shape, "u8"))
        if not data.size:
            item.attrs["MATLAB_empty"] = np.uint8(1)
    item.attrs["MATLAB_class"], item.attrs["H5PATH"] = np.bytes_(kind), np.bytes_(item.name)
    return item


def stored(data):
    if data.dtype.kind == "c":
        return np.ascontiguousarray(data).view([("real", "f8"), ("imag", "f8")])
    return data.astype("u1") if data.dtype == bool else data


def mat_file(**variables):
    stream = io.BytesIO()
    with h5py.File(stream, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    return b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + stream.getvalue()[128:]
