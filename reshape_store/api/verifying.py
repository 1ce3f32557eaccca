"""Check a store against its checksums, and against its source."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reshape_store import display
from reshape_store.api.arguments import PathLike, as_place
from reshape_store.errors import Error
from reshape_store.fs.places import is_remote
from reshape_store.store.checking import find_damage
from reshape_store.store.manifest import Manifest, read_manifest

_MOST_NAMED = 10


def verify(
    store: PathLike,
    source: PathLike | None = None,
    *,
    with_julia: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Check every file's size and checksum, and the metadata; with a `source`, compare every value too.

    `with_julia` also compares the store with what JLD2.jl loads from the source.
    Raises Error if anything differs. Otherwise returns what `verify --json` prints.
    """
    manifest, original = read_manifest(as_place(store)), None if source is None else as_place(source)
    if with_julia and not original:
        raise Error("with_julia needs a source")
    if with_julia and original and (urls := list(filter(is_remote, (manifest.folder, original)))):
        raise Error(f"{urls[0]}: Julia reads no URLs; stage it first")
    stored = sum(file.size for file in manifest.files.values())
    total, done = stored * (2 if original else 1), 0

    def on_bytes(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    if problems := find_damage(manifest, on_bytes):
        more = f"; and {len(problems) - _MOST_NAMED:,} more" if len(problems) > _MOST_NAMED else ""
        count = display.counted(len(problems), "damaged file")
        raise Error(f"{manifest.folder}: {count}: {'; '.join(problems[:_MOST_NAMED])}{more}")
    witnessed = _witness(manifest, original) if with_julia and original else {}
    left_out = (
        _compare(manifest, original, lambda share: on_bytes(int(stored * (1 + share)) - done))
        if original
        else {}
    )
    return {
        "store": str(manifest.folder),
        "source": original and str(original),
        "files": manifest.file_count,
        "bytes": stored,
    } | (left_out | witnessed)


def _witness(manifest: Manifest, source: Path) -> dict[str, Any]:
    from reshape_store.witness import compare_with_jld2

    options = manifest.root["options"]
    if options.get("transpose"):
        raise Error(f"{manifest.folder}: JLD2.jl cannot check a transposed store; leave out --with-julia")
    is_partial = bool(options.get("select") or options.get("exclude") or manifest.root["skipped"])
    return {"jld2_version": compare_with_jld2(manifest.folder, source, is_partial)}


def _compare(manifest: Manifest, path: Path, on_share: Callable[[float], None]) -> dict[str, Any]:
    """Returns what of the source the store does not hold, since its owner may be about to delete that."""
    from reshape_store.columns import summary
    from reshape_store.conversion.comparing import Comparison, Differs, compare_structure
    from reshape_store.conversion.options import Options
    from reshape_store.conversion.running import opened
    from reshape_store.conversion.walking import Walk
    from reshape_store.sources.reading import Reading
    from reshape_store.store.reading import open_store
    from reshape_store.store.values import decode

    store, reading, skipped = open_store(manifest), Reading.within(None), decode(manifest.root["skipped"])
    options = dataclasses.replace(Options.from_json(manifest.root["options"]), skip_unreadable=False)
    reading.expansion.starts += len(skipped)
    with opened(path, reading, options) as (source, identity):
        comparison = Comparison(store, lambda: on_share(min(1, reading.bytes_read / identity.size)))
        tree = Walk(path, options, [each["path"] for each in skipped]).tree(source.root(), comparison.visit)
    try:
        compare_structure(tree, store)
    except Differs as error:
        raise Error(f"{path}: {error.args[0]}") from None
    chosen = {"select": list(options.select), "exclude": list(options.exclude)}
    return chosen | {"skipped": skipped, "described": summary.described(store)}
