"Adds rows to a store. [`writer`](@ref) makes one."
mutable struct Writer
    const path::String
    const lock::Lock
    const spool::IOStream
    root::Tree
    types::TypeTable
    checksum::Union{Int,Nothing}  # Of the version that the next commit replaces.
    is_changed::Bool
    is_usable::Bool
end

Base.show(io::IO, writer::Writer) = print(io, "ReshapeStore.Writer(", repr(writer.path), ')')

"""
    writer(f, path; append=false, overwrite=false)

Call `f` with a writer, to which `append!(w; variables...)` adds rows, and commit when `f` returns.
[`commit`](@ref) makes the rows so far safe earlier. After an exception or a kill, the store is as it was at the last commit.

With `append=true` an existing store gains the rows. With `overwrite=true` it is replaced at the first commit.

```julia
ReshapeStore.writer("run.zarr"; append=true) do w
    for step in 1:1000
        append!(w; time=[0.1step], state=[rand(3)])
        step % 100 == 0 && ReshapeStore.commit(w)
    end
end
```
"""
function writer(@nospecialize(f), path::AbstractString; append::Bool=false, overwrite::Bool=false)
    append && overwrite && throw(Error("$path: append=true keeps a store and overwrite=true replaces it; choose one"))
    with_lock(String(path)) do lock
        opened = reporting(() -> open_writer(String(path), lock, append, overwrite), String(path))
        try
            result = f(opened)
            commit(opened)
            return result
        finally
            opened.is_usable = false
            close(opened.spool)
        end
    end
end

function open_writer(path::String, lock::Lock, append::Bool, overwrite::Bool)
    checksum = replaceable_checksum(lock.store)
    checksum === nothing || append || overwrite ||
        throw(Refusal("", "it already exists; add to it with append=true, or replace it with overwrite=true"))
    is_new = checksum === nothing || overwrite
    root, types = is_new ? (new_tree("record", nothing), TypeTable()) : stored_tree(lock.store)
    is_new && merge!(keys_of(root), new_root_facts(), object("role" => "group", "fields" => Any[]))
    return Writer(path, lock, open(joinpath(lock.folder, random_name("spool")), "w+"), root, types, checksum, is_new, true)
end

function stored_tree(folder::String)
    store = read_store(folder, false)
    store.root["version"] == FORMAT_VERSION || throw(Refusal("", "it has an earlier format; upgrade it with `reshape-store convert`"))
    is_compressed(store) && throw(Refusal("", "it is compressed, so only Python can append to it"))
    store.root["layout"] == "record" || throw(Refusal("", "its variables are one keyed column, which only Python can append to"))
    store.root["attributes_checksum"] == attributes_checksum(store.nodes) || throw(Refusal("", "the store is damaged: its attributes do not match their checksum"))
    root = tree_of(store.nodes) do path
        haskey(store.nodes[path], "shape") ? stored_array(folder, path, store.nodes[path], store.root["files"]) : nothing
    end
    # It no longer holds just what a conversion of its source would.
    store.root["source"] === nothing || push!(get!(store.root, "appended", Any[]), store.root["source"])
    delete!(store.root, "inputs")["source"] = nothing
    return root, TypeTable(get(store.root, "types", Any[]))
end

"Call `action`, after whose failure the writer's nodes may be half changed."
function changing(@nospecialize(action), writer::Writer)
    writer.is_usable || throw(Error("$(writer.path): this writer has ended or failed; the store is as it was at its last commit"))
    writer.is_usable = false
    reporting(action, writer.path)
    writer.is_usable = true
    return writer
end

"""
    append!(w::Writer; variables...)
    append!(w::Writer, variables::AbstractDict)

Add rows to each named variable: a vector of rows, an array whose slices along the last dimension are rows, or a data frame.
The values are copied, so they may be changed afterwards. An error ends the writer.
"""
Base.append!(writer::Writer; @nospecialize(keywords...)) = append_variables!(writer, named_values(getfield(keywords, :data)))
Base.append!(writer::Writer, variables::Union{AbstractDict,NamedTuple}) = append_variables!(writer, named_values(variables))

append_variables!(writer::Writer, variables::Vector{Pair{String,Any}}) = changing(writer) do
    reserved = get(writer.root.children, RESERVED_CHILD, nothing)
    growth = Growth(writer.spool, writer.types.entries, reserved !== nothing && haskey(reserved.children, "identity"))
    # One at a time, so that two variables that get the same rows stay two.
    for variable in variables
        plan, _, table_names = root_plan(grouped([variable]))
        isempty(table_names) || throw(Refusal(variable.first, "it is a graph of objects, which `save` can write but a writer cannot"))
        draft = Draft("", writer.types, table_names)
        add_node!(draft, plan, "")
        arrays = Dict{String,GrowingArray}(path => spooled(writer.spool, data) for (path, data) in draft.arrays)
        add_members!(growth, writer.root, tree_of(path -> get(arrays, path, nothing), draft.nodes), "")
        writer.is_changed = true
    end
end

"""
    commit(w::Writer)

Make all the rows so far part of the store, in one step that is safely on disk.
"""
commit(writer::Writer) = changing(writer) do
    writer.is_changed || return
    writer.checksum = replace_store(writer.lock, writer.checksum) do folder
        draft = Draft(folder, writer.types, String[])
        write_tree(draft, writer.root, "", writer.spool)
        write_draft(draft, Object())
    end
    writer.root, writer.types = stored_tree(writer.lock.store)
    writer.is_changed = false
    truncate(seekstart(writer.spool), 0)
end

function write_tree(draft::Draft, tree::Tree, path::String, spool::IOStream)
    draft.nodes[path] = tree.metadata
    tree.array === nothing || write_growing(draft, path, tree.array, spool)
    for (key, child) in tree.children
        write_tree(draft, child, joined(path, key), spool)
    end
end
