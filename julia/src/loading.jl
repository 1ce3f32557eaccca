# The functions that users call.

"""
    ReshapeStore.open(path; mmap=true) -> AbstractDict{String,Any}

Open a store lazily. Index the result with a name, or with a path such as `"results/modes/trace"`.

Large arrays are read-only, and are read as they are indexed. They are memory-mapped on a local disk. On a
network mount, where mapping fails, or with `mmap=false`, they are read a megabyte at a time. There is nothing
to close, and any number of threads may index at once.

`path` may also be a source or a compressed store, as for [`load`](@ref).
"""
function open(path::AbstractString; mmap::Bool=true)
    store = store_for(String(path), String[])
    root = root_node(with_access(store, mmap && is_mappable(store.folder) ? :map : :page))
    return has_names(root) ? Group(root) : value(root)
end

"""
    ReshapeStore.load(path, name)
    ReshapeStore.load(path, name, T)
    ReshapeStore.load(path, name, names...)
    ReshapeStore.load(path)

Read a variable into memory, with a few large reads. `name` may be a path such as `"results/modes"`.

The rows of a vector of vectors are views of one array, and structs are NamedTuples. With a type `T`, such as
`Vector{Vector{Float64}}` or `Vector{MyEvent}`, the value is rebuilt as exactly that. Several names give a tuple.
No name gives a `Dict` of all variables by their paths.

`path` is a store, or a source such as a JLD2 file. A source is read through a store that is as new as it is,
which the `reshape-store` command makes if there is none. That command is `ENV["RESHAPE_STORE_BIN"]`, or on the
`PATH`.
"""
load(path::AbstractString, name::AbstractString) = only(load_each(String(path), [String(name)]))

load(path::AbstractString, name::AbstractString, names::AbstractString...) =
    Tuple(load_each(String(path), String[name, names...]))

function load(path::AbstractString, name::AbstractString, ::Type{T}) where {T}
    stored = load(path, name)
    try
        # Loading may have brought in SparseArrays.
        return invokelatest(rebuild, T, stored)::T
    catch error
        error isa Misfit || rethrow()
        throw(Error("$path: $name$(join(error.path)): $(error.cause)"))
    end
end

function load(path::AbstractString)
    root = root_node(store_for(String(path), String[]))
    return role(root) == "group" ? add_variables!(Dict{String,Any}(), root, "") : value(root)
end

function load_each(path::String, names::Vector{String})
    store = store_for(path, names)
    values = Any[]
    for name in names
        found = find(root_node(store), name)
        found === nothing && throw(unknown_name(store, name))
        push!(values, loaded(something(found)))
    end
    return values
end

"Add what a group holds by its path, as JLD2's `load` does."
function add_variables!(variables::Dict{String,Any}, group::Node, prefix::String)
    if layout(group) == "keyed"
        add_rows!(variables, column(child(group, "keys")), child(group, "values"), prefix, "")
        return has_child(group, "rest") ? add_variables!(variables, child(group, "rest"), prefix) : variables
    end
    for (name, node) in fields(group)
        is_group = role(node) == "group" && !haskey(node.ours, "rows")
        is_group ? add_variables!(variables, node, "$prefix$name/") : (variables[prefix*name] = value(node))
    end
    return variables
end

function add_rows!(variables::Dict{String,Any}, keys::AbstractVector, node::Node, prefix::String, suffix::String)
    if role(node) == "group"
        foreach(((name, field),) -> add_rows!(variables, keys, field, prefix, "$suffix/$name"), fields(node))
    elseif layout(node) == "union"
        tags = part(node, "tags")
        foreach(tag -> add_rows!(variables, keys[tags.==tag], child(node, string(tag)), prefix, suffix), unique(tags))
    else
        foreach((key, row) -> variables[string(prefix, key, suffix)] = row, keys, column(node))
    end
end
