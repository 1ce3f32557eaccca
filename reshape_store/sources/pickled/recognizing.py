"""Recognize pickles and PyTorch's files, without importing the code that reads them."""

import importlib
import re
from collections.abc import Callable
from typing import Any

from reshape_store.io.files import File, Seekable
from reshape_store.sources.signatures import (
    OLDER_TORCH,
    PICKLE_START,
    PICKLE_SUFFIXES,
    TORCH_SUFFIXES,
    ZIP_SIGNATURES,
)

# Protocols 0 and 1 have no signature. These are their opcodes that start a container or an object.
_TEXT_START = re.compile(rb"[(\]}]|c[A-Za-z_][\w.]")
_COMPRESSED = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}


def is_torch(file: File, start: bytes) -> bool:
    if not start.startswith(ZIP_SIGNATURES):
        return start.startswith(OLDER_TORCH)
    first_member = start[30 : 30 + int.from_bytes(start[26:28], "little")]
    is_named = file.path.name.lower().endswith((*TORCH_SUFFIXES, ".pth")) and not first_member.endswith(
        b".npy"
    )
    return is_named or first_member.endswith(b"/data.pkl")


def is_pickle(file: File, start: bytes) -> bool:
    """Numbers may start as a pickle does, so the file must also end as one, or be named as one."""
    name = file.path.name.lower()
    is_named = any(name.endswith(suffix) or f"{suffix}." in name for suffix in (*PICKLE_SUFFIXES, ".p"))
    if opener := decompressor(start):
        import lzma
        import zlib

        try:
            with opener(Seekable(file)) as stream:
                return starts_a_pickle(stream.read(16), is_text=is_named)
        except (OSError, EOFError, zlib.error, lzma.LZMAError):
            return is_named
    return starts_a_pickle(start, is_text=is_named) and (is_named or file.read(file.size - 1, 1) == b".")


def starts_a_pickle(start: bytes, *, is_text: bool) -> bool:
    """Whether a pickle starts with these bytes. With `is_text`, the protocols 0 and 1 count too."""
    return bool(re.match(PICKLE_START, start) or (is_text and _TEXT_START.match(start)))


def decompressor(start: bytes) -> Callable[[Any], Any] | None:
    """The function that opens a file with these first bytes, if it is compressed."""
    module = next((name for signature, name in _COMPRESSED.items() if start.startswith(signature)), None)
    return importlib.import_module(module).open if module else None
