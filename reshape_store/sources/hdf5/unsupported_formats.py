"""Formats that share a suffix with HDF5 files, but are not HDF5."""

import re
import struct

_OLD_MAT = "it is a MAT file of v4, which is not read; load it in MATLAB, Octave or SciPy and save it again"


def older_format(start: bytes) -> str | None:
    """If these first bytes are those of an unsupported format, say which it is and how to convert it."""
    if _is_mat_4(start):
        return _OLD_MAT
    if start.startswith(b"\x0e\x03\x13\x01"):
        return "it is an HDF4 file, not HDF5; `h4toh5` converts it"
    if start.startswith((b"MATLAB 7.3", b"Julia data file (HDF5)")):
        return "its HDF5 header is missing, so it is damaged or cut short"
    return None


def _is_mat_4(start: bytes) -> bool:
    """Recognize a v4 MAT file. It has no signature, and starts with a matrix's type, size and name."""
    for order in "<>" if len(start) > 20 else "":
        type_code, _, _, is_complex, length = struct.unpack_from(f"{order}5I", start)
        if type_code < 5000 and is_complex < 2 and re.fullmatch(rb"[A-Za-z]\w*\0", start[20:][:length]):
            return True
    return False
