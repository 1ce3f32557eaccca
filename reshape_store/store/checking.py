"""Check a store against its own manifest: every file's size and checksum, and every node's metadata."""

import threading
from collections.abc import Callable, Collection

import google_crc32c

from reshape_store import display
from reshape_store.errors import Error
from reshape_store.io.files import File, open_file
from reshape_store.store.manifest import (
    DAMAGED_ATTRIBUTE,
    METADATA,
    DataFile,
    Manifest,
    read_metadata,
    structure,
    written_attributes,
)
from reshape_store.system.threads import parallel_for

_READ_SIZE = 4 << 20


def require_undamaged(manifest: Manifest, only: Collection[str] | None = None) -> None:
    """Raise if a file is damaged. With `only`, just those data files are checked."""
    if problems := find_damage(manifest, lambda count: None, only):
        count = display.counted(len(problems), "damaged file")
        raise Error(f"{count}, such as {problems[0]}", file=manifest.folder)


def find_damage(
    manifest: Manifest, on_bytes: Callable[[int], None], only: Collection[str] | None = None
) -> list[str]:
    """Return one line for each damaged file, which starts with its name inside the store.

    With `only`, just those data files are checked, and no metadata.
    """
    problems: list[str] = []
    reporting = threading.Lock()

    def check(name: str) -> None:
        try:
            if name in files:
                problem = _data_problem(open_file(manifest.folder / name), files[name], report)
            else:
                problem = _metadata_problem(manifest, name.removesuffix(f"/{METADATA}"))
        except Error as error:
            problem = Error(error.cause, hint=error.hint).message
        if problem:
            problems.append(f"{name}: {problem}")

    def report(count: int) -> None:
        with reporting:
            on_bytes(count)

    files = manifest.files
    if only is not None:
        parallel_for(check, [name for name in files if name in only])
        return sorted(problems)
    parallel_for(check, [*files, *(f"{path}/{METADATA}" for path in manifest.nodes if path)])
    if not manifest.has_intact_attributes:
        problems.append(f"{METADATA}: {DAMAGED_ATTRIBUTE}")
    return sorted(problems)


def _data_problem(file: File, expected: DataFile, on_bytes: Callable[[int], None]) -> str | None:
    if file.size != expected.size:
        return f"it has {file.size:,} bytes, not {expected.size:,}"
    checksum = 0
    for offset in range(0, file.size, _READ_SIZE):
        data = file.read(offset, _READ_SIZE)
        checksum = google_crc32c.extend(checksum, data)
        on_bytes(len(data))
    return None if checksum == expected.crc32c else "it does not match its checksum"


def _metadata_problem(manifest: Manifest, path: str) -> str | None:
    own, in_root = read_metadata(manifest.folder / path), manifest.nodes[path]
    try:
        same = structure(own) == structure(in_root) and written_attributes(own) == written_attributes(in_root)
    except (KeyError, TypeError, AttributeError):
        same = False
    return None if same else "it differs from the root's copy of it"
