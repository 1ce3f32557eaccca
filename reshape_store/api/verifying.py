"""Check a store against its checksums, and against its source."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reshape_store import display
from reshape_store.api.arguments import PathLike, parse_location
from reshape_store.errors import Error, system_errors
from reshape_store.io.location import Location
from reshape_store.store.checking import find_damage
from reshape_store.store.manifest import Manifest, read_manifest

_MAX_NAMED = 10


@system_errors()
def verify(
    store: PathLike,
    source: PathLike | None = None,
    *,
    partial: bool = False,
    with_julia: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """Check every file's size and checksum, and the metadata; with a `source`, compare every value too.

    `with_julia` also compares the store with what JLD2.jl loads from the source.
    Raises Error if anything differs, or if the store lacks a part of the source and `partial` is not set.
    Otherwise returns what `verify --json` prints.
    """
    manifest, original = (
        read_manifest(parse_location(store)),
        None if source is None else parse_location(source),
    )
    if with_julia and not original:
        raise Error("with_julia needs a source")
    if with_julia and original and (urls := [each for each in (manifest.folder, original) if each.is_remote]):
        raise Error(f"{urls[0]}: Julia reads no URLs; stage it first")
    stored = sum(file.size for file in manifest.files.values())
    total, done = stored * (2 if original else 1), 0

    def on_bytes(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    if problems := find_damage(manifest, on_bytes):
        count = display.counted(len(problems), "damaged file")
        raise Error(f"{manifest.folder}: {count}: {_listed(problems)}")
    witnessed = _witness(manifest, original) if with_julia and original else {}
    compared = (
        _compare(manifest, original, lambda share: on_bytes(int(stored * (1 + share)) - done))
        if original
        else {}
    )
    if (left_out := compared.get("left_out")) and not partial:
        raise Error(
            f"{manifest.folder}: its values are equal, but it holds only a part of {original}, which "
            f"partial=True accepts. Left out: {_listed(left_out)}"
        )
    return {
        "store": str(manifest.folder),
        "source": original and str(original),
        "files": manifest.file_count,
        "bytes": stored,
    } | (compared | witnessed)


def _listed(lines: list[str]) -> str:
    more = f"; and {len(lines) - _MAX_NAMED:,} more" if len(lines) > _MAX_NAMED else ""
    return "; ".join(lines[:_MAX_NAMED]) + more


def _witness(manifest: Manifest, source: Location) -> dict[str, Any]:
    from reshape_store.julia_check import compare_with_jld2

    options = manifest.root["options"]
    if options.get("transpose"):
        raise Error(f"{manifest.folder}: JLD2.jl cannot check a transposed store; leave out --with-julia")
    is_partial = bool(options.get("select") or options.get("exclude") or manifest.root["skipped"])
    return {"jld2_version": compare_with_jld2(Path(str(manifest.folder)), Path(str(source)), is_partial)}


def _compare(manifest: Manifest, path: Location, on_share: Callable[[float], None]) -> dict[str, Any]:
    """Returns what of the source the store does not hold, since its owner may be about to delete that."""
    from reshape_store.columns import summary
    from reshape_store.pipeline.compare import Comparison, MismatchError, compare_structure
    from reshape_store.pipeline.convert import opened
    from reshape_store.pipeline.omissions import unread
    from reshape_store.pipeline.options import Options
    from reshape_store.pipeline.selection import OptionalPattern
    from reshape_store.pipeline.walk import Walk
    from reshape_store.sources.session import Session
    from reshape_store.store.reader import open_store
    from reshape_store.store.values import decode

    store, session, skipped = open_store(manifest), Session(), decode(manifest.root["skipped"])
    recorded = Options.from_json(manifest.root["options"])
    exclude = tuple(map(OptionalPattern, recorded.exclude))
    options = dataclasses.replace(recorded, exclude=exclude, skip_unreadable=False)
    causes = {each["path"]: each["cause"] for each in skipped}
    walk = Walk(path, options, causes)
    session.expansion.starts += len(skipped)
    with opened(path, session, options) as (source, identity):
        comparison = Comparison(store, lambda: on_share(min(1, session.bytes_read / identity.size)))
        tree = walk.tree(source.root(), comparison.visit)
        omitted = [*session.diagnostics.omissions, *unread(path, source.format, options.format_options)]
    try:
        compare_structure(tree, store)
    except MismatchError as error:
        raise Error(f"{path}: {error.args[0]}") from None
    described = summary.described(store)
    left_out = [
        *(
            f"{each}: {causes.get(each, 'it is excluded or not selected')}"
            for each in sorted(walk.passed_over)
        ),
        *(f"{each or '/'}: some or all of it is kept only as a description" for each in described),
        *omitted,
    ]
    chosen = {"select": list(recorded.select), "exclude": list(recorded.exclude)}
    return chosen | {"skipped": skipped, "described": described, "left_out": left_out}
