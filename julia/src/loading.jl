# The functions that users call.

"""
    ReshapeStore.open(path; mmap=false) -> AbstractDict{String,Any}
    ReshapeStore.open(f, path; mmap=false) -> f(store)

Open a store lazily. Index the result with a name, or with a path such as `"results/modes/trace"`.

Large arrays are read-only. They are read a megabyte at a time as they are indexed, and checked against the store's
checksums. There is nothing to close, and any number of threads may index at once.

With `mmap=true`, large arrays on a local disk are memory-mapped instead. That is faster for random access, but
checks no checksums, and overwriting a mapped file gives wrong values or kills the process.

`path` may also be a source or a compressed store, as for [`load`](@ref).
"""
function open(path::AbstractString; mmap::Bool=false)
    store = store_for(String(path), String[])
    root = root_node(with_access(store, mmap && is_mappable(store.folder) ? :open_mapped : :open_paged))
    return has_names(root) ? Group(root) : read_value(root)
end

open(action::Function, path::AbstractString; mmap::Bool=false) = action(open(path; mmap))

"""
    ReshapeStore.load(path, name)
    ReshapeStore.load(path, name, T)
    ReshapeStore.load(path, name, names...)
    ReshapeStore.load(path)

Read a variable into memory, and check its checksums. `name` may be a path such as `"results/modes"`.

The rows of a vector of vectors are views of one array, and structs are NamedTuples. With a type `T`, such as
`Vector{Vector{Float64}}` or `Vector{MyEvent}`, the value is rebuilt as exactly that. Several names give a tuple.
No name gives a `Dict` of all variables by their paths.

`path` is a store, or a source such as a JLD2 file. A source is read through an up-to-date store of it,
which the `reshape-store` command makes if there is none. That command is `ENV["RESHAPE_STORE_BIN"]`, or on the
`PATH`.
"""
load(path::AbstractString, name::AbstractString) = only(load_each(String(path), [String(name)]))

load(path::AbstractString, name::AbstractString, names::AbstractString...) =
    Tuple(load_each(String(path), String[name, names...]))

function load(path::AbstractString, name::AbstractString, ::Type{T}) where {T}
    stored = load(path, name)
    try
        # `invokelatest`, because `load` may just have loaded SparseArrays.
        return invokelatest(rebuild_graph, T, stored)::T
    catch error
        error isa TypeMismatchError || rethrow()
        # Only the store knows the types of the values in an abstract field.
        restored, warnings = restore_quietly(String(path), [String(name)], ())
        isempty(warnings) && restored[1] isa T && return restored[1]
        throw(Error("$path: $name$(join(error.path)): $(error.cause)"))
    end
end

function load(path::AbstractString)
    root = root_node(store_for(String(path), String[]))
    return role(root) == "group" ? add_variables!(Dict{String,Any}(), root, "", Object[]) : read_value(root)
end

function load_each(path::String, names::Vector{String})
    store = store_for(path, names)
    return Any[load_found(find_variable(store, name)) for name in names]
end

"Add each variable below `group` under its full path, as JLD2's `load` does. A link to an enclosing group is one variable."
function add_variables!(variables::Dict{String,Any}, group::Node, prefix::String, enclosing::Vector{Object})
    enclosing = Object[enclosing; group.attributes]
    if layout(group) == "keyed"
        keys = read_column(child(group, "keys"))
        add_rows!(variables, String[string(prefix, key) for key in keys], child(group, "values"), collect(eachindex(keys)))
        return has_child(group, "rest") ? add_variables!(variables, child(group, "rest"), prefix, enclosing) : variables
    end
    for (name, node) in fields(group)
        if role(node) == "group" && !haskey(node.attributes, "rows") && !any(each -> each === node.attributes, enclosing)
            add_variables!(variables, node, "$prefix$name/", enclosing)
        else
            variables[prefix*name] = read_value(node)
        end
    end
    return variables
end

"Add some `rows` of a keyed group's values under their `paths`. A row that is a group adds its members."
function add_rows!(variables::Dict{String,Any}, paths::Vector{String}, node::Node, rows::Vector{Int})
    if role(node) == "group"
        foreach(((name, field),) -> add_rows!(variables, paths .* "/$name", field, rows), fields(node))
    elseif layout(node) == "union" && any(each -> role(each) == "group", variant_nodes(node))
        tags, index = child_array(node, "tags")[rows], child_array(node, "index")[rows]
        for (number, variant) in enumerate(variant_nodes(node))
            chosen = tags .== number - 1
            add_rows!(variables, paths[chosen], variant, index[chosen] .+ 1)
        end
    elseif layout(node) == "nullable"
        mask = child_array(node, "mask")[rows]
        for (path, code) in zip(paths, mask)
            code in (0, NOT_A_MEMBER) || (variables[path] = ABSENT_VALUES[code])
        end
        add_rows!(variables, paths[mask.==0], child(node, "values"; has_placeholders=true), rows[mask.==0])
    else
        add_column!(variables, paths, read_column(node), rows)
    end
end

add_column!(variables::Dict{String,Any}, paths::Vector{String}, column::AbstractVector, rows::Vector{Int}) =
    foreach((path, row) -> variables[path] = column[row], paths, rows)
