"""Why each finding is slow, for someone who does not know filesystems, and how to save the data next time."""

from typing import Any

from reshape_store import display

_MAX_TABLES = 5
_TRIPS = (
    "A loader fetches them one at a time, and on a network filesystem each fetch that is not cached yet "
    "waits for the server."
)
_WHY = {
    "ragged": f"Each row is an object of its own in the file, with a header and a pointer to it. {_TRIPS}",
    "stackable": "The rows all have one shape, so they could be a single array. Yet each is an object of its "
    f"own in the file. {_TRIPS}",
    "records": f"Each struct is an object of its own in the file, and so is each array inside it. {_TRIPS}",
    "boxed": "The elements have no one declared type, so even a single number is an object of its own in the "
    f"file, with a header many times its size. {_TRIPS}",
    "many-datasets": f"The data is spread over many small named objects, each with its own header. {_TRIPS}",
    "graph": "Its objects refer to others of their own kind, as in a graph or a tree, and each lies apart in "
    f"the file. {_TRIPS}",
    "shared": "Many of its rows refer to the same objects, so a copy for each row would take much more room "
    "than the file does.",
    "strided": "Values that are used together do not lie together. Reading a row or a column also reads the "
    "bytes between its values, or jumps about the file.",
    "pickled": "The rows are Python objects in a pickle. None can be read without unpacking them all, and "
    "unpickling would run any code that the file held.",
    "text": "The numbers are written as text. Every load parses all of it again, and no row can be found "
    "without reading those before it.",
    "many-chunks": "Each chunk is a small file of its own. On a network filesystem opening one takes longer "
    "than reading it, and quotas count files, too.",
    "many-files": "Each file is fine, but on a network filesystem opening one takes several trips to the "
    "server, and so longer than reading one this small. Quotas count files, too.",
}

_JULIA_SAVE = 'ReshapeStore.save("run.zarr"; x)'
_JULIA = {
    "ragged": f"{_JULIA_SAVE}  # or, with JLD2 alone:\n"
    "jldsave(file; values=reduce(vcat, x),\n        offsets=cumsum([0; length.(x)]))",
    "graph": _JULIA_SAVE,
    "shared": _JULIA_SAVE,
    "stackable": "jldsave(file; vecs=stack(vecs))  # eachcol gives the rows back",
    "records": "jldsave(file; id=getfield.(rows, :id))  # one vector for each field",
    "boxed": "jldsave(file; x=identity.(x))  # narrows Any to the real type",
    "many-datasets": "jldsave(file; u=stack(steps), t=times)  # one array for all steps",
    "strided": "jldsave(file; x=collect(x))  # the elements, not their parent",
}
_PYTHON_ROWS = (
    'rs.save({"rows": rows}, "run.zarr")  # or save these two:\n'
    "values = np.concatenate(rows)\noffsets = np.cumsum([0, *map(len, rows)])"
)
_PYTHON = {
    "ragged": _PYTHON_ROWS,
    "stackable": "np.stack(rows)  # save this one array",
    "records": "{name: table[name] for name in names}  # save one array for each field",
    "boxed": "np.array(list(x))  # save it with one dtype",
    "many-datasets": "np.stack(samples)  # save one array, with the sample as its first axis",
    "strided": "np.ascontiguousarray(x)  # one plain array each, chunked by whole rows",
    "many-chunks": "zarr.create_array(..., shards=shape)  # many chunks in each file",
    "pickled": _PYTHON_ROWS,
}
_HDF_STORE = 'frame.to_hdf(path, key=key, format="table")  # text needs no pickle'
_MATLAB = {
    "ragged": "values = [c{:}]; offsets = cumsum([0, cellfun(@numel, c(:)')]);",
    "stackable": "x = cat(ndims(c{1}) + 1, c{:});",
    "records": "id = [s.id];  % one array for each field",
    "boxed": "x = cell2mat(c);",
}


def why(finding: dict[str, Any]) -> str:
    if tables := finding.get("tables"):
        named = [f"{each['type']} ({display.counted(each['rows'], 'row')})" for each in tables[:_MAX_TABLES]]
        more = f" and {len(tables) - _MAX_TABLES:,} more" if len(tables) > _MAX_TABLES else ""
        return (
            f"{_WHY[finding['code']]} It will become references to tables that hold each object once: "
            f"{', '.join(named)}{more}."
        )
    return str(finding.get("cause" if finding["code"] == "unreadable" else "why") or _WHY[finding["code"]])


def next_time(finding: dict[str, Any], format: str) -> str | None:
    """A line or two in the language that wrote the file."""
    if (finding["code"], finding.get("type")) in (
        ("pickled", "DataFrame"),
        ("pickled", "Series"),
    ) and format == "hdf5":
        return _HDF_STORE
    language = _JULIA if format.startswith("jld") else _MATLAB if format.startswith("mat") else _PYTHON
    return language.get(finding["code"])
