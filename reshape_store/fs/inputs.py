"""The other files that a source leads to, such as those that HDF5 links to. Any change outdates a store."""

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from reshape_store.errors import Error
from reshape_store.fs.files import open_file

# No node of a store has a name that starts like this.
_NAME = ".z-staged-inputs.json"


class Input(NamedTuple):
    path: str
    version: str  # Empty for a file that is missing, since its arrival is a change too.


def input_at(path: Path) -> Input:
    """NFS answers stat from a cache for up to a minute, but asks the server when a file is opened."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb", 0) as file:
                status = os.fstat(file.fileno())
            return Input(str(path), f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
    return Input(str(path), "")


def first_changed(inputs: Iterable[Input]) -> str | None:
    return next((each.path for each in sorted(inputs) if input_at(Path(each.path)) != each), None)


def encode_inputs(inputs: Iterable[Input]) -> bytes:
    return json.dumps(sorted(inputs)).encode()


def decode_inputs(data: bytes) -> set[Input]:
    return {Input(*each) for each in json.loads(data)}


def record_inputs(store: Path, inputs: set[Input]) -> None:
    if inputs:
        (store / _NAME).write_bytes(encode_inputs(inputs))


def carry_inputs(origin: Path, store: Path) -> None:
    if data := _recorded(origin):
        (store / _NAME).write_bytes(data)


def inputs_are_unchanged(store: Path) -> bool:
    try:
        return not first_changed(decode_inputs(_recorded(store) or b"[]"))
    except (Error, OSError, ValueError, TypeError):
        return False


def _recorded(store: Path) -> bytes:
    if not (store / _NAME).exists():
        return b""
    file = open_file(store / _NAME)
    try:
        return file.read(0, file.size)
    finally:
        file.close()
