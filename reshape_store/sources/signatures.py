"""Recognize files by their first bytes, so that a known format or a text is never read as raw numbers."""

import codecs
import re
import zlib

from reshape_store.errors import UnknownFormatError
from reshape_store.io.files import File
from reshape_store.spelling import option

JLD2_SIGNATURES = (b"HDF5-based Julia Data Format, version ", b"Julia data file (HDF5), version 0.2.0")
NPY_SIGNATURE = b"\x93NUMPY"
ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
NUMPY_SIGNATURES = (NPY_SIGNATURE, *ZIP_SIGNATURES)

# A pattern for the start of a pickle of protocol 2 to 5, and the start of what PyTorch wrote before 1.6.
PICKLE_START = rb"\x80[\x02-\x05][\x95\x8a\x8c-\x8f\x96c}\])(BCGJKMTUX]"
OLDER_TORCH = b"\x80\x02\x8a\nl\xfc\x9cF"
PICKLE_SUFFIXES = (".pkl", ".pickle")
TORCH_SUFFIXES = (".pt",)

_SNIFFED = 4096
_LOAD_IT = "load it with its own library, and pass the data to `rs.save`"

# Patterns for a file's first bytes.
_COMPRESSED = {
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "LZ4": rb"\x04\x22\x4d\x18[\x40-\x7f]",
    "7-Zip": rb"7z\xbc\xaf\x27\x1c",
    "tar": rb".{257}ustar(\x0000|  \x00)",
}
# Where the pattern is short enough for numbers to match by chance, the file must have a known ending too.
_OTHERS = [
    ("an encrypted Parquet file", rb"PARE", (b"PARE",)),
    ("a Feather file of version 1", rb"FEA1", (b"FEA1",)),
    ("an ORC file", rb"ORC", tuple(b"ORC%c" % length for length in range(256))),
    ("an Avro file", rb"Obj\x01.*avro\.schema", (b"",)),
    ("a safetensors file", rb'.{4}\0{4}\{ ?"', (b"",)),
    ("a GGUF file", rb"GGUF[\x01-\x09]\0{3}", (b"",)),
    ("a file of Julia's Serialization", rb"7JL.[\x00-\x07]\0{3}", (b"",)),
    ("an R data file", rb"(RD[XA][23]\n)?X\n\0{3}[\x02\x03]\0", (b"",)),
    ("an SQLite database", rb"SQLite format 3\0", (b"",)),
    ("a FITS file", rb"SIMPLE  =", (b"",)),
    ("a GRIB file", rb"GRIB", (b"7777",)),
    ("a WAV file", rb"RIFF.{4}WAVE", (b"",)),
    ("a PNG image", rb"\x89PNG\r\n", (b"",)),
    ("a JPEG image", rb"\xff\xd8\xff[\xdb\xe0-\xef]", (b"\xff\xd9",)),
    ("a TIFF image", rb"II\*\0\x08\0{3}|MM\0\*\0{3}\x08|II\+\0\x08\0{3}|MM\0\+\0\x08\0\0", (b"",)),
    ("a PDF document", rb"%PDF-", (b"",)),
]

_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0e-\x19\x1c-\x1f]")
_ASCII_NUMBERS = re.compile(rb"(\xef\xbb\xbf)?(?=.*[0-9][\r\n])[\t\n\r -~]{12,}", re.DOTALL)
_FIELDS = re.compile(rb"[0-9\"][,;\t\r\n ]|[,;\t ][0-9\"]|[a-z]{2}[,;\t ][A-Za-z]{2}")
# Repeated floats can look like text, but use fewer byte values than this.
_MIN_CHARACTERS = 9


def unsupported_format(file: File) -> UnknownFormatError | None:
    """If the file is of a known format, and so is not bare numbers or text, an error that names it."""
    start = file.read(0, _SNIFFED)
    for name, signature in _COMPRESSED.items():
        if re.match(signature, start, re.DOTALL):
            cause = f"it is {'archived' if name == 'tar' else 'compressed'} with {name}"
            return UnknownFormatError(cause, file=file.path, hint="unpack it first")
    is_parquet = start.startswith(b"PAR1") and file.read(max(0, file.size - 4), 4) == b"PAR1"
    if is_parquet or is_arrow(start):
        name = "a Parquet file" if is_parquet else "an Arrow or Feather file"
        return UnknownFormatError(f"it is {name}", file=file.path, hint=f"leave out {option('format')}")
    if start.startswith(OLDER_TORCH) or (
        re.match(PICKLE_START, start) and file.read(file.size - 1, 1) == b"."
    ):
        name = "a PyTorch file" if start.startswith(OLDER_TORCH) else "a Python pickle"
        return UnknownFormatError(f"it is {name}", file=file.path, hint=f"leave out {option('format')}")
    for name, signature, endings in _OTHERS:
        if re.match(signature, start, re.DOTALL) and file.read(max(0, file.size - 8), 8).endswith(endings):
            return UnknownFormatError(f"it is {name}, which is not read", file=file.path, hint=_LOAD_IT)
    return None


def is_arrow(start: bytes) -> bool:
    """Whether a file starts as Arrow's IPC file format or its streaming format does."""
    return bool(re.match(rb"ARROW1\0\0|\xff{4}.{4}\x10\0{5}\x0a\0", start, re.DOTALL))


def is_gzip(file: File) -> bool:
    """Whether the file is gzipped. Numbers can match the short signature, so its start must inflate too."""
    start = file.read(0, _SNIFFED)
    try:
        return start.startswith(b"\x1f\x8b\x08") and bool(zlib.decompressobj(31).decompress(start, _SNIFFED))
    except zlib.error:
        return False


def is_text(file: File) -> bool:
    """Whether the file is text: UTF-8, UTF-16 or UTF-32 with a byte-order mark, or a code page like GBK."""
    start = file.read(0, _SNIFFED)
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        start = start.decode("utf-32", "replace").encode()
    elif start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        start = start.decode("utf-16", "replace").encode()
    if _ASCII_NUMBERS.fullmatch(start):
        return True
    if _CONTROL.search(start) or len(set(start)) < _MIN_CHARACTERS:
        return False
    is_utf8 = "\ufffd" not in start.decode(errors="replace")[:-1]
    has_lines, fields = b"\n" in start or b"\r" in start, len(_FIELDS.findall(start))
    if is_utf8:
        return has_lines or fields > 1
    return has_lines and fields > 1
