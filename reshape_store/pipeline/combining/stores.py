"""Lay the rows of many files out as the variables of a store, and read them back from one."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from reshape_store.build.builders import Building, build
from reshape_store.columns.choices import Union, without_mask
from reshape_store.columns.column import Column, Node
from reshape_store.columns.dense import Dense
from reshape_store.columns.lookup import unused_name
from reshape_store.columns.ragged import text_column
from reshape_store.columns.records import Names, Record, Table, member_at
from reshape_store.errors import Error
from reshape_store.pipeline.combining.parts import Part
from reshape_store.pipeline.combining.records import Key, records_from_json
from reshape_store.pipeline.load import load_store
from reshape_store.pipeline.options import Options
from reshape_store.sources.base import LinkEdge, LinkGraph
from reshape_store.sources.stored_links import decode_links, encode_links
from reshape_store.store.manifest import Manifest
from reshape_store.store.reader import open_store

# A store of up to this size is read at once, since its rows may be needed a few at a time.
_SMALL_STORE = 32 << 20


def is_combined(manifest: Manifest) -> bool:
    return "combined" in manifest.root


def stored_paths(keys: Iterable[Key], concat: bool) -> dict[Names, Names]:
    """Where each variable is in the store, by its path in the files."""
    paths = [key for key in keys if isinstance(key, tuple)]
    ours, names = "files" if concat else "file", {path[0] for path in paths}
    renamed, arrays = unused_name(ours, {ours, *names}), set(paths)

    def stored(path: Names) -> Names:
        # The same name may be an array in one file and a group in another.
        if any(path[:depth] in arrays for depth in range(1, len(path))):
            return (unused_name("/".join(path), names),)
        path = (renamed, *path[1:]) if path[0] == ours else path
        return path if concat else ("data", *path)

    return {path: stored(path) for path in paths}


def links_as_stored(links: Iterable[str], part: Part) -> set[str]:
    """The files' recorded links, with the root's members under the paths that they have in the store."""
    depth = 0 if part.concat else 1
    paths = stored_paths(part.columns, part.concat).items()
    names = {path[0]: stored[depth] for path, stored in paths if len(stored) == len(path) + depth}

    def moved(graph: LinkGraph) -> LinkGraph:
        graph[0] = {names.get(name, name): link for name, link in graph[0].items()}
        return ({} if part.concat else {0: {"data": LinkEdge(1, is_soft=False)}}) | {
            group + depth: {name: link._replace(target=link.target + depth) for name, link in members.items()}
            for group, members in graph.items()
        }

    return {encode_links(moved(decode_links(each))) for each in links}


def tree_of(part: Part, how: Building) -> Record:
    """The root of a store that holds a part."""
    paths = stored_paths(part.columns, part.concat)
    names = build(text_column([each.name for each in part.records]), how)
    objects = {number: part.columns[name] for number, name in part.tables.items()}
    if not part.concat:
        fields = {stored[1]: part.columns[path] for path, stored in paths.items()}
        return Record({"data": Table({"file": names} | fields, len(names), "group")}, objects=objects)
    nested: dict[str, Any] = {}
    starts: dict[str, Column] = {}
    stops: dict[str, Column] = {}
    for path, stored in paths.items():
        group = nested
        for name in stored[:-1]:
            group = group.setdefault(name, {})
        group[stored[-1]] = part.columns[path]
        counts = np.array([each.counts.get(path, 0) for each in part.records], np.int64)
        ends = counts if any(path in each.static for each in part.records) else counts.cumsum()
        name = unused_name(".".join(stored), starts)
        starts[name] = build(Dense(ends - counts), how)
        stops[name] = build(Dense(ends), how)
    spans = {"start": Table(starts, len(names)), "stop": Table(stops, len(names))}
    nested["files"] = Table({"file": names, **spans}, len(names))
    return _record(nested).evolve(objects=objects)


def _record(nested: dict[str, Any]) -> Record:
    return Record({name: _record(each) if isinstance(each, dict) else each for name, each in nested.items()})


def part_of(manifest: Manifest, first_id: int = 0) -> Part:
    """The rows of a combined store."""
    try:
        records, keys = records_from_json(manifest.root["combined"])
    except (ValueError, TypeError, LookupError, AttributeError):
        raise Error("its list of combined files is damaged", file=manifest.folder) from None
    concat = manifest.root["combined"]["concat"]
    is_small = sum(each.size for each in manifest.files.values()) <= _SMALL_STORE
    tree = open_store(manifest)
    if is_small and tree.nbytes <= _SMALL_STORE:
        tree = load_store(manifest, Options())
    tables = dict(enumerate(key for key in keys if isinstance(key, str)))
    found: dict[Key, Node | None] = {name: tree.objects.get(number) for number, name in tables.items()}
    paths = stored_paths(keys, concat)
    found |= {path: member_at(tree, stored) for path, stored in paths.items()}
    columns = {key: column for key in keys if isinstance(column := found[key], Column)}
    may_be_stacked = manifest.root["options"]["layout"] == "auto"
    part = Part(records, columns, concat, tables, first_id, may_be_stacked, shares_static=True)
    expected = {"files", *(each[0] for each in paths.values())} if concat else {"data"}
    if (
        len(columns) < len(keys)
        or set(tree) != expected
        or any(len(column) != part.span(key, 0, len(records))[1] for key, column in columns.items())
    ):
        raise Error(
            "its variables or rows are no longer those of the files that were combined into it",
            file=manifest.folder,
        )
    return part


def irregular_columns(part: Part) -> dict[str, Any]:
    """The variables that some files lack, that differ in type, or that have another name in the store."""
    lacking, unions, renamed = {}, [], {}
    for path, stored in stored_paths(part.columns, part.concat).items():
        column, name = part.columns[path], "/".join(stored if part.concat else stored[1:])
        if count := len(part.records) - int(part.has(path).sum()):
            lacking[name] = count
        if isinstance(without_mask(column), Union):
            unions.append(name)
        if name != "/".join(path):
            renamed["/".join(path)] = name
    return {"lacking": lacking, "unions": unions, "renamed": renamed}
