"""Export a lazy Arrow C stream of arrays that are not tables, which pyarrow cannot do.

pyarrow exports a stream of tables with one column, and keeps its memory and its errors. Two of the stream's
callbacks are replaced by ones that hand over that column in place of the table.
"""

import ctypes
import errno
from typing import Any

from reshape_store.extras import extra
from reshape_store.integrations.arrow import pa

with extra("arrow", "handing data to Arrow"):
    from pyarrow.cffi import ffi

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def only_column(capsule: object) -> object:
    """Turn a stream that pyarrow exported, of tables with one column, into a stream of that column."""
    stream = _stream_in(capsule)
    stream.get_schema, stream.get_next = _GET_SCHEMA, _GET_NEXT
    return capsule


def _stream_in(capsule: object) -> Any:
    return ffi.cast("struct ArrowArrayStream *", _capsule_pointer(capsule, b"arrow_array_stream"))


def _unwrapping(name: str, struct: str) -> Any:
    """Return a callback that calls pyarrow's callback of this name, and moves the first child out."""
    capsule = pa.RecordBatchReader.from_batches(pa.schema([]), []).__arrow_c_stream__()
    original = getattr(_stream_in(capsule), name)

    def callback(stream: Any, out: Any) -> int:
        parent = ffi.new(f"struct {struct} *")
        if status := original(stream, parent):
            return int(status)
        if not parent.release:  # The end of the stream.
            out.release = ffi.NULL
            return 0
        out[0] = parent.children[0][0]
        parent.children[0].release = ffi.NULL
        parent.release(parent)
        return 0

    # Unlike ctypes, cffi can report Ctrl-C in a callback as a failure, so it never looks like the end.
    return ffi.callback(ffi.typeof(original), callback, error=errno.EINTR)


_GET_SCHEMA, _GET_NEXT = _unwrapping("get_schema", "ArrowSchema"), _unwrapping("get_next", "ArrowArray")
