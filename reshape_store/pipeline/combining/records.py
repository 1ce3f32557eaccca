"""What a combined store records of each of its files, in the key `combined` of its root."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from reshape_store.columns.numbering import name_order
from reshape_store.io.identity import Identity
from reshape_store.io.inputs import Input
from reshape_store.store.manifest import Json
from reshape_store.store.provenance import Provenance
from reshape_store.store.values import decode, encode

# A variable by its path, or an object table by the name of its type.
Key = tuple[str, ...] | str


@dataclass(frozen=True)
class FileRecord:
    name: str  # Its path below the folder that it was found in.
    provenance: Provenance
    # How many rows it has in each object table and, if the files are concatenated, in each variable.
    counts: Mapping[Key, int] = field(default_factory=dict)
    # The path and the cause of each object that could not be read.
    skipped: Sequence[dict[str, str]] = ()
    # If the files are concatenated: a digest of each static variable, and the variables that are aligned.
    static: Mapping[Key, str] = field(default_factory=dict)
    aligned: frozenset[Key] = frozenset()


def row_order(name: str, real_path: str) -> tuple[Any, ...]:
    """Natural order. Each number counts before the text after it, so `t2_restart` comes before `t10`."""
    texts, numbers = name_order(name)
    return list(zip(texts, [*numbers, -math.inf])), name, real_path


def records_to_json(records: Sequence[FileRecord], keys: Sequence[Key], concat: bool) -> Json:
    folders: dict[str, int] = {}
    numbers = {key: number for number, key in enumerate(keys)}

    def entry(record: FileRecord) -> list[Any]:
        # Every `open` reads the root, so the part that the files' paths share is listed once.
        path = record.provenance.path
        ends_with_name = path.endswith(record.name)
        folder = folders.setdefault(path.removesuffix(record.name), len(folders))
        rare = {
            "is_link": not ends_with_name,
            "rows": sorted([numbers[key], count] for key, count in record.counts.items()),
            "inputs": record.provenance.inputs,
            "skipped": encode(record.skipped) if record.skipped else None,
        }
        given = {key: value for key, value in rare.items() if value}
        identity = " ".join(map(str, record.provenance.identity))
        return [encode(record.name), folder, identity, *([given] if given else [])]

    files = list(map(entry, records))
    return {
        "concat": concat,
        "columns": encode(list(keys)),
        "folders": [quote(os.fsencode(each)) for each in folders],
        "files": files,
        # The files of one store agree in these.
        "static": sorted({(numbers[key], digest) for each in records for key, digest in each.static.items()}),
        "aligned": sorted({numbers[key] for each in records for key in each.aligned}),
    }


def records_from_json(stored: Json) -> tuple[list[FileRecord], list[Key]]:
    keys: list[Key] = [each if isinstance(each, str) else tuple(each) for each in decode(stored["columns"])]
    folders = [unquote(each, errors="surrogateescape") for each in stored["folders"]]
    digests = {keys[number]: digest for number, digest in stored.get("static", ())}
    aligned = frozenset(keys[number] for number in stored.get("aligned", ()))

    def record(name: str, folder: int, identity: str, rare: Json | None = None) -> FileRecord:
        name, rare = decode(name), rare or {}
        path = folders[folder] + ("" if rare.get("is_link") else name)
        inputs = tuple(Input(*each) for each in rare.get("inputs", ()))
        provenance = Provenance(path, Identity(*map(int, identity.split())), inputs)
        counts = {keys[number]: count for number, count in rare.get("rows", ())}
        static = {key: digest for key, digest in digests.items() if key in counts}
        skipped = decode(rare.get("skipped", []))
        return FileRecord(name, provenance, counts, skipped, static, aligned.intersection(counts))

    return [record(*each) for each in stored["files"]], keys
