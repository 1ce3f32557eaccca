"Adds rows to a store. [`writer`](@ref) makes one."
mutable struct Writer
    const path::String
    const lock::Lock
    growth::Growth
    layouts::StoredLayouts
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
            close(opened.growth.spool)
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
    growth = Growth(root, open(joinpath(lock.folder, random_name("spool")), "w+"), types)
    return Writer(path, lock, growth, stored_layouts(growth), checksum, is_new, true)
end

function stored_layouts(growth::Growth)
    found = StoredLayouts(Dict{String,Vector{String}}(), Set{String}())
    function visit(tree::Tree, path::String)
        is_keyed, rest = layout_of(tree) == "keyed", get(tree.children, "rest", nothing)
        is_keyed && (found.keyed[path] = rest === nothing ? String[] : map(decode_text, field_names(without_blocks!(growth, rest))))
        is_table(tree) && key_of(tree, "role") in ("dict", "symbol_dict", "group") && push!(found.dictionary_tables, path)
        for (name, child) in named_children(tree)
            is_step = layout_of(tree) == "record" || (is_keyed && name != "rest")
            visit(child, is_step ? joined(path, decode_text(name)) : path)
        end
    end
    visit(growth.root, "")
    return found
end

function stored_tree(folder::String)
    store = read_store(folder, false)
    store.root["version"] == FORMAT_VERSION || throw(Refusal("", "it has an earlier format; upgrade it with `reshape-store convert`"))
    is_compressed(store) && throw(Refusal("", "it is compressed, so only Python can append to it"))
    any(node -> haskey(node["attributes"], NETCDF_DIMENSIONS), values(store.nodes)) &&
        throw(Refusal("", "it holds netCDF variables, whose packing and dimensions Julia's writer does not keep"))
    store.root["attributes_checksum"] == attributes_checksum(store.nodes) || throw(Refusal("", "the store is damaged: its attributes do not match their checksum"))
    root = tree_of(store.nodes) do path
        haskey(store.nodes[path], "shape") ? stored_array(folder, path, store.nodes[path], store.root["files"]) : nothing
    end
    # It no longer holds just what a conversion of its source would.
    store.root["source"] === nothing || push!(get!(store.root, "appended", Any[]), store.root["source"])
    delete!(delete!(store.root, "inputs"), "combined")["source"] = nothing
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
    growth = writer.growth
    # One at a time, so that two variables that get the same rows stay two.
    for variable in variables
        plan, _, table_names = root_plan(grouped([variable]), writer.layouts)
        isempty(table_names) || throw(Refusal(variable.first, "it is a graph of objects, which `save` can write but a writer cannot"))
        draft = Draft("", growth.types, table_names)
        add_node!(draft, plan, "")
        arrays = Dict{String,GrowingArray}(path => spooled(growth.spool, data) for (path, data) in draft.arrays)
        add_variable!(growth, growth.root, tree_of(path -> get(arrays, path, nothing), draft.nodes), "")
        writer.is_changed = true
    end
end

"""
    commit(w::Writer)

Make all the rows so far part of the store, in one step that is safely on disk.
"""
commit(writer::Writer) = changing(writer) do
    writer.is_changed || return
    (; root, spool, types) = writer.growth
    writer.checksum = replace_store(writer.lock, writer.checksum) do folder
        write_draft(add_tree!(Draft(folder, types, String[]), root, ""), Object())
    end
    committed, committed_types = stored_tree(writer.lock.store)
    writer.growth = Growth(committed, truncate(seekstart(spool), 0), committed_types)
    writer.layouts, writer.is_changed = stored_layouts(writer.growth), false
end

function add_tree!(draft::Draft, tree::Tree, path::String)
    draft.nodes[path] = tree.metadata
    tree.array === nothing || (draft.arrays[path] = tree.array)
    for (key, child) in tree.children
        add_tree!(draft, child, joined(path, key))
    end
    return draft
end
