"""Describe a store from its metadata alone."""

from typing import Any

from reshape_store.columns import preview, summary
from reshape_store.pipeline.freshness import has_source_changed
from reshape_store.store.manifest import Manifest
from reshape_store.store.reader import open_store
from reshape_store.store.values import decode


def describe_store(manifest: Manifest) -> dict[str, Any]:
    """What `info --json` prints."""
    root, facts = open_store(manifest), decode(manifest.root)
    return {
        "store": str(manifest.folder),
        "version": manifest.root["version"],
        "source": facts["source"],
        "source_changed": has_source_changed(manifest),
        "options": manifest.root["options"],
        "bytes": sum(file.size for file in manifest.files.values()),
        "files": manifest.file_count,
        "variables": preview.variables_with_values(root),
        "described": summary.described(root),
        "skipped": facts["skipped"],
    }
