"""Check a store against its checksums, and against its source."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from reshape_store.api.arguments import PathLike, parse_location
from reshape_store.errors import Error, system_errors
from reshape_store.pipeline.verify import verify_store
from reshape_store.spelling import option
from reshape_store.store.manifest import read_manifest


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
    manifest = read_manifest(parse_location(store))
    original = None if source is None else parse_location(source)
    if not with_julia:
        return verify_store(manifest, original, partial, progress, dict)
    from reshape_store.julia_check import compare_with_jld2

    options, julia = manifest.root["options"], option("with_julia", True)
    if not original:
        raise Error(f"{julia} needs a source")
    if urls := [each for each in (manifest.folder, original) if each.is_remote]:
        raise Error("Julia reads no URLs", file=urls[0], hint="stage it first")
    if options.get("transpose"):
        raise Error(
            "JLD2.jl cannot check a transposed store", file=manifest.folder, hint=f"leave out {julia}"
        )
    is_partial = bool(options.get("select") or options.get("exclude") or manifest.root["skipped"])

    def ask_julia() -> dict[str, Any]:
        return {
            "jld2_version": compare_with_jld2(Path(str(manifest.folder)), Path(str(original)), is_partial)
        }

    return verify_store(manifest, original, partial, progress, ask_julia)
