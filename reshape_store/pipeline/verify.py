"""Check a store against its checksums, and against its source."""

from collections.abc import Callable
from typing import Any

from reshape_store import display
from reshape_store.errors import Error
from reshape_store.io.location import Location
from reshape_store.spelling import option, option_name
from reshape_store.store.checking import find_damage
from reshape_store.store.manifest import Manifest
from reshape_store.store.provenance import parse_provenance, real_path

_MAX_NAMED = 10


def verify_store(
    manifest: Manifest,
    source: Location | None,
    partial: bool,
    progress: Callable[[int, int], None] | None,
    cross_check: Callable[[], dict[str, Any]],
) -> dict[str, Any]:
    """Return what `verify --json` prints, or raise if the store is damaged or differs from the source.

    `cross_check` is called once the checksums have passed, and returns more keys for the result.
    """
    stored = sum(file.size for file in manifest.files.values())
    total, done = stored * (2 if source else 1), 0

    def on_bytes(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    if problems := find_damage(manifest, on_bytes):
        count = display.counted(len(problems), "damaged file")
        raise Error(f"{count}: {_listed(problems)}", file=manifest.folder)
    result = {
        "store": str(manifest.folder),
        "source": source and str(source),
        "files": manifest.file_count,
        "bytes": stored,
        **cross_check(),
    }
    if not source:
        return result
    found = _compared(manifest, source, lambda share: on_bytes(int(stored * (1 + share)) - done))
    if found["left_out"] and not partial:
        raise Error(
            f"its values are equal, but it holds only a part of {source}, which "
            f"{option('partial', True)} accepts. Left out: {_listed(found['left_out'])}",
            file=manifest.folder,
        )
    return result | found


def _compared(manifest: Manifest, source: Location, on_share: Callable[[float], None]) -> dict[str, Any]:
    # The imports are here, since checksums alone need no NumPy.
    if "combined" in manifest.root and source.local:
        from reshape_store.pipeline.combining.folders import compare_with_files

        return compare_with_files(manifest, source.local, on_share)
    from reshape_store.pipeline.compare import compare_with_source

    try:
        return compare_with_source(manifest, source, on_share)[0]
    except Error as error:
        appended = [parse_provenance({"source": each}).path for each in manifest.root.get("appended", ())]
        if real_path(source) not in appended:
            raise
        raise Error(
            f"it has been appended to, so it holds more than {source}, and cannot be compared with that",
            file=manifest.folder,
            hint=f"without {option_name('source')}, its checksums are checked",
        ) from error


def _listed(lines: list[str]) -> str:
    more = f"; and {len(lines) - _MAX_NAMED:,} more" if len(lines) > _MAX_NAMED else ""
    return "; ".join(lines[:_MAX_NAMED]) + more
