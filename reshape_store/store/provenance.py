"""What a store was made from, and whether a source is still that one.

The root records the source as it was read. A source that has since been moved or touched, and was then found
to hold the same data, is recorded in a hidden file beside the store. The store itself never changes, since
jobs may be reading or copying it. To lose that file costs one more comparison.
"""

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from reshape_store.io.identity import Identity, Match, match
from reshape_store.io.inputs import Input
from reshape_store.io.location import Location
from reshape_store.io.locks import hidden_beside
from reshape_store.store.manifest import Json, Manifest


class Provenance(NamedTuple):
    path: str  # With links resolved, or a URL.
    identity: Identity
    inputs: tuple[Input, ...]

    @classmethod
    def of(cls, source: Location, identity: Identity, inputs: Iterable[Input]) -> "Provenance":
        return cls(real_path(source), identity, tuple(sorted(inputs)))

    def match(self, source: Location, now: Identity) -> Match:
        """How a source compares with this record, without reading it."""
        found = match(self.identity, now)
        if found is not Match.SAME:
            return found
        # From another folder, relative links may lead to other files. Without an inode, as at a URL,
        # only the path tells two files apart.
        if (self.inputs or not now.inode) and self.path != real_path(source):
            return Match.UNDECIDED
        linked = {each.match() for each in self.inputs}
        return next((each for each in (Match.CHANGED, Match.UNDECIDED) if each in linked), Match.SAME)


def real_path(source: Location) -> str:
    return str(source.resolve())


def source_facts(source: Location, format: str, provenance: Provenance) -> Json:
    """The keys of a root that describe its source."""
    shown = str(source.absolute()).encode(errors="surrogateescape").decode(errors="replace")
    numbers = {name: f"$int:{number}" for name, number in provenance.identity._asdict().items()}
    record = {"path": shown, "format": format} | numbers
    return {
        "source": record
        | {"size": provenance.identity.size, "real_path": quote(os.fsencode(provenance.path))}
    } | ({"inputs": provenance.inputs} if provenance.inputs else {})


def provenance_of(manifest: Manifest) -> Provenance | None:
    """The latest record. Data saved from memory has none."""
    if manifest.root["source"] is None:
        return None
    if store := _store_path(manifest):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            later = json.loads(record_beside(store).read_bytes())
            if later["checksum"] == manifest.root["checksum"]:
                return parse_provenance(later)
    return parse_provenance(manifest.root)


def record_again(manifest: Manifest, source: Location, provenance: Provenance) -> None:
    """Record beside the store that it matches this source. A failure to write is ignored."""
    facts = source_facts(source, manifest.root["source"]["format"], provenance)
    if not (store := _store_path(manifest)):
        return
    record = record_beside(store)
    unfinished = record.with_name(f"{record.name}.{os.urandom(4).hex()}")
    with contextlib.suppress(OSError):
        try:
            mode = store.stat().st_mode & 0o666
            with open(unfinished, "x", opener=lambda path, flags: os.open(path, flags, mode)) as file:
                json.dump(facts | {"checksum": manifest.root["checksum"]}, file)
            unfinished.rename(record)
        finally:
            unfinished.unlink(missing_ok=True)


def forget_record(store: Path) -> None:
    with contextlib.suppress(OSError):
        record_beside(store).unlink()


def record_beside(store: Path) -> Path:
    return hidden_beside(Path(os.path.realpath(store)), "source")


def _store_path(manifest: Manifest) -> Path | None:
    folder = manifest.folder
    return (folder.archive or folder).local


def parse_provenance(facts: Json) -> Provenance:
    """Parse a record. One without the real path, change time and inode never matches for certain."""
    source = facts["source"]
    numbers = (int(source.get(name, "0").removeprefix("$int:")) for name in Identity._fields[1:])
    if "real_path" in source:
        path = unquote(source["real_path"], errors="surrogateescape")
    else:
        path = os.path.realpath(source["path"]) if source["path"].startswith("/") else source["path"]
    inputs = tuple(Input(*each) for each in facts.get("inputs", ()))
    return Provenance(path, Identity(source["size"], *numbers), inputs)
