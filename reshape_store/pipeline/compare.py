"""Read a source again, and say whether a store equals it and what the store lacks."""

import dataclasses
from collections.abc import Callable
from typing import Any

from reshape_store.columns import summary
from reshape_store.columns.column import Node
from reshape_store.errors import Error
from reshape_store.io.identity import Identity
from reshape_store.io.location import Location
from reshape_store.pipeline.comparison import Comparison, MismatchError
from reshape_store.pipeline.comparison_version1 import Version1Comparison
from reshape_store.pipeline.omissions import unread
from reshape_store.pipeline.opening import opened
from reshape_store.pipeline.options import Options
from reshape_store.pipeline.selection import OptionalPattern
from reshape_store.pipeline.walk import Walk
from reshape_store.sources.format_options import FormatOptions
from reshape_store.sources.session import Session
from reshape_store.store.manifest import Manifest
from reshape_store.store.provenance import Provenance
from reshape_store.store.reader import open_store
from reshape_store.store.values import decode

_VERSION_1_HINT = (
    "the store is of format version 1, which has some values in another form, such as Symmetric matrices, "
    "so the source may be unchanged: convert it again"
)


def compare_with_source(
    manifest: Manifest, path: Location, on_share: Callable[[float], None], identity: Identity | None = None
) -> tuple[dict[str, Any], Provenance]:
    """Raise unless the store equals the source, read with the options that the store records.

    Returns what the store lacks, since the source may be about to be deleted, and the source's record.
    `on_share` is told the fraction of the source that has been read.
    """
    store, session, skipped = open_store(manifest), Session(), decode(manifest.root["skipped"])
    recorded = Options.from_json(manifest.root["options"])
    exclude = tuple(map(OptionalPattern, recorded.exclude))
    options = dataclasses.replace(recorded, exclude=exclude, skip_unreadable=False)
    causes = {each["path"]: each["cause"] for each in skipped}
    is_version_1 = manifest.root["version"] == 1
    if is_version_1 and (manifest.root["source"] or {}).get("format") == "hdf5":
        # Version 1 held the raw structure of a file that follows a convention.
        options = dataclasses.replace(options, format_options=FormatOptions("hdf5"))
    walk = Walk(path, options, causes, can_skip=False, links_only_cycles=is_version_1)
    session.expansion.starts += len(skipped)
    with opened(path, session, options, identity) as (source, found):
        comparison = (Version1Comparison if is_version_1 else Comparison)(
            store, session, lambda: on_share(min(1, session.bytes_read / max(1, found.size)))
        )
        hint = _VERSION_1_HINT if is_version_1 else None
        try:
            tree = walk.tree(source.root(), comparison.visit)
            omitted = [*session.diagnostics.omissions, *unread(path, source.format, options.format_options)]
            omitted += comparison.finish(tree)
        except MismatchError as error:
            raise Error(error.cause, file=path, hint=hint) from None
        except Error as error:
            if isinstance(error.__cause__, MismatchError):
                raise error.with_context(hint=hint) from None
            raise
    passed_over = [
        f"{each}: {causes.get(each, 'it is excluded or not selected')}" for each in sorted(walk.passed_over)
    ]
    return lacking(manifest, store, passed_over, omitted), Provenance.of(path, found, session.inputs)


def lacking(manifest: Manifest, store: Node, variables: list[str], other: list[str]) -> dict[str, Any]:
    """The keys of `verify --json` on what a store lacks. The lists have a line for each missing part."""
    recorded, described = Options.from_json(manifest.root["options"]), summary.described(store)
    in_part = [f"{each or '/'}: some or all of it is kept only as a description" for each in described]
    return {
        "select": list(recorded.select),
        "exclude": list(recorded.exclude),
        "skipped": decode(manifest.root["skipped"]),
        "described": described,
        "left_out": [*variables, *in_part, *other],
    }
