"""Write a JLD2 file of one Vector{Vector{Float64}}, at sizes that would take Julia too much memory.

Row i holds i % 1000 + j / 8, as in the workloads. Headers are JLD2.jl's, without the record of the type.
"""

import struct
from pathlib import Path

import numpy as np

from reshape_store.kernels.hdf5 import checksum

_BASE = 512
_FLOAT64 = bytes.fromhex("31203f000800000000004000340b0034ff030000")
_UINT8 = bytes.fromhex("300000000100000000000800")
_REFERENCE = bytes.fromhex("3700000008000000")
_STEP = 1 << 22


def _header(*messages: tuple[int, bytes]) -> bytes:
    body = b"".join(struct.pack("<BHB", number, len(data), 0) + data for number, data in messages)
    text = b"OHDR\x02\x00" + bytes([len(body)]) + body
    return text + struct.pack("<I", checksum(text))


def _dataset(datatype: bytes, count: int, address: int, size: int) -> bytes:
    shape, layout = struct.pack("<4Bq", 2, 1, 0, 1, count), struct.pack("<2Bqq", 4, 1, address, size)
    return _header((5, b"\x03\x09"), (1, shape), (3, datatype), (8, layout), (0, bytes(16)))


def row_values(rows: np.ndarray, places: np.ndarray, dtype: str = "f8") -> np.ndarray:
    return rows % 1000 + places / 8 if dtype == "f8" else (rows + places).astype(dtype)


def write_rows(path: Path, lengths: np.ndarray, order: np.ndarray | None = None, dtype: str = "f8") -> Path:
    """The variable `vecs`. With `order`, its row i is the file's row order[i]. A dtype of u1 holds i + j."""
    datatype, itemsize = (_FLOAT64, 8) if dtype == "f8" else (_UINT8, 1)
    model = _dataset(datatype, 0x1111, 0x2222, 0x3333)
    fields = [model.index(struct.pack("<q", mark)) for mark in (0x1111, 0x2222, 0x3333)]
    room, count = -(-len(model) // 8) * 8, len(lengths)
    ends = 256 + 8 * count + np.cumsum(room + (lengths * itemsize + 7) // 8 * 8)
    starts = np.append(256 + 8 * count, ends[:-1])
    root = _header((6, b"\x01\x00\x04vecs" + struct.pack("<q", 48)))
    size = _BASE + int(ends[-1]) + len(root)
    block = b"\x89HDF\r\n\x1a\n\x02\x08\x08\x00" + struct.pack("<4q", _BASE, -1, size, ends[-1])
    with path.open("wb") as file:
        file.write(b"HDF5-based Julia Data Format, version 0.2.0".ljust(_BASE, b"\0"))
        file.write(
            (block + struct.pack("<I", checksum(block)) + _dataset(_REFERENCE, count, 256, 8 * count)).ljust(
                256, b"\0"
            )
        )
        file.write((starts if order is None else starts[order]).tobytes())
        first = 0
        while first < count:
            last = max(first + 1, int(np.searchsorted(ends, starts[first] + _STEP)))
            own = lengths[first:last]
            heads = np.tile(np.frombuffer(model[:-4].ljust(room, b"\0"), np.uint8), (len(own), 1))
            for at, values in zip(fields, (own, starts[first:last] + room, own * itemsize)):
                heads[:, at : at + 8] = values.astype("<i8")[:, None].view(np.uint8)
            sums = np.array([checksum(each.tobytes()) for each in heads[:, : len(model) - 4]], "<u4")
            heads[:, len(model) - 4 : len(model)] = sums[:, None].view(np.uint8)
            if len(own) == 1:
                file.write(heads.tobytes())
                for at in range(0, own[0], _STEP):
                    file.write(
                        row_values(np.array(first), np.arange(at, min(at + _STEP, own[0])), dtype).tobytes()
                    )
                file.write(bytes(-own[0] * itemsize % 8))
            else:
                places, piece = (
                    starts[first:last] - starts[first],
                    np.zeros(ends[last - 1] - starts[first], np.uint8),
                )
                piece.view("u8")[places[:, None] // 8 + np.arange(room // 8)] = heads.view("u8")
                within = np.arange(own.sum()) - np.repeat(np.cumsum(own) - own, own)
                values = row_values(np.repeat(np.arange(first, last), own), within, dtype)
                piece.view(dtype)[np.repeat((places + room) // itemsize, own) + within] = values
                file.write(piece.tobytes())
            first = last
        file.write(root)
    return path
