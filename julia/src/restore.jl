# `restore`: a store's values as ordinary Julia values of their original types.
#
# Values are built a column at a time (restore_columns.jl). A mutable container that may be on a cycle is made empty
# and filled by a later job, so the depth of the recursion follows the nesting of types and not that of the data.

"The rows of an object table. `rows` is `nothing` while they are being made, and lazy if they are immutable and on a cycle."
mutable struct ObjectTable
    const node::Node
    rows::Union{Nothing,AbstractVector}
    built::Vector{Any}  # Those of the lazy rows that have been computed.
end

"A node's path, its number in its block, and a depth in its stacked arrays. The depth is 0 for its rows and -1 for the whole."
const Place = Tuple{String,Int,Int}

"The state of one call of `restore`."
struct Restoration
    types::Resolver
    above_references::Set{String}  # The paths of reference nodes and of their ancestors.
    identities::Dict{Place,Dict{Int,Int}}  # Object numbers by row, from the store's identity table.
    objects::Dict{Int,Any}  # By object number.
    values::Dict{Place,Any}  # So that links to a node give one object.
    tables::Dict{String,ObjectTable}
    groups::Base.IdSet{Any}  # The dictionaries that stand for groups.
    jobs::Vector{Any}
    hashing_jobs::Vector{Any}  # These run last, because a key must be complete before it is hashed.
    depth::Base.RefValue{Int}  # Of nested calls of `table_row`.
end

"""
    ReshapeStore.restore(path, name; typemap=Dict())
    ReshapeStore.restore(path, name, names...; typemap=Dict())
    ReshapeStore.restore(path; typemap=Dict())

Read variables as ordinary, mutable values of their original types, as JLD2's `load` does. Objects that were one object
are `===` again. `path` and the names are as for [`load`](@ref).

Types are looked up by name among the loaded modules. One that is not defined, or whose fields have changed, comes back
as `load` gives it, with a warning. `typemap` maps full names to the types to use, as in `Dict("Main.Old" => New)`.
"""
restore(path::AbstractString, name::AbstractString; typemap=()) = only(restore_each(String(path), [String(name)], typemap))

restore(path::AbstractString, name::AbstractString, names::AbstractString...; typemap=()) =
    Tuple(restore_each(String(path), String[name, names...], typemap))

restore(path::AbstractString; typemap=()) = only(restore_each(String(path), String[], typemap))

function restore_each(path::String, names::Vector{String}, @nospecialize(typemap))
    restored, warnings = restore_quietly(path, names, typemap)
    for warning in warnings
        @warn escape_string("$path: $warning, so its values are as `ReshapeStore.load` gives them", "")
    end
    return restored
end

"The restored values, and what is wrong with each type that could not be used."
function restore_quietly(path::String, names::Vector{String}, @nospecialize(typemap))
    store, unfit = store_for(path, names), IdDict{Any,String}()
    is_sparse(metadata) = "sparse" in (attribute_of(metadata)["layout"], get(attribute_of(metadata), "role", ""))
    any(is_sparse, values(store.nodes)) && Base.require(SPARSE_ARRAYS)
    # The type of a container depends on those of its contents, so finding that one does not fit means starting again.
    while true
        resolver = Resolver(store, Dict{String,Any}(typemap), unfit, Dict{Int,SourceType}(), String[])
        try
            # `invokelatest`, because SparseArrays may just have been loaded.
            restored = invokelatest(restore_variables, Restoration(resolver), names)::Vector{Any}
            return restored, unique(resolver.warnings)
        catch error
            error isa UnfitType || rethrow()
            haskey(unfit, error.type) && throw(Error("$path: $(error.type) $(error.cause); use `ReshapeStore.load`"))
            unfit[error.type] = error.cause
        end
    end
end

function Restoration(resolver::Resolver)
    above = Set{String}()
    for (path, metadata) in resolver.store.nodes
        attribute_of(metadata)["layout"] == "reference" || continue
        push!(above, path)
        foreach(slash -> push!(above, path[1:prevind(path, slash)]), findall('/', path))
    end
    return Restoration(resolver, above, read_identities(resolver.store), Dict(), Dict(), Dict(), Base.IdSet{Any}(), [], [], Ref(0))
end

function restore_variables(r::Restoration, names::Vector{String})
    root = root_node(r.types.store)
    restored = isempty(names) ? Any[restore_value(r, root)] : Any[restore_path(r, name) for name in names]
    run_jobs(r)
    isempty(names) && restored[1] in r.groups || return restored
    return Any[flatten_groups!(Dict{String,Any}(), r, restored[1], "", Any[])]
end

function run_jobs(r::Restoration)
    while !isempty(r.jobs)
        popfirst!(r.jobs)()
    end
    # Inner dictionaries and sets were met later, and may be the keys of outer ones.
    while !isempty(r.hashing_jobs)
        pop!(r.hashing_jobs)()
    end
end

"Add each variable below `group` under its full path. A link to an enclosing group is one variable."
function flatten_groups!(variables::Dict{String,Any}, r::Restoration, group::Dict{String,Any}, prefix::String, enclosing::Vector{Any})
    enclosing = push!(copy(enclosing), group)
    for (name, value) in group
        if value isa Dict{String,Any} && value in r.groups && !any(each -> each === value, enclosing)
            flatten_groups!(variables, r, value, "$prefix$name/", enclosing)
        else
            variables[prefix*name] = value
        end
    end
    return variables
end

function restore_path(r::Restoration, name::String)
    store = r.types.store
    found = find_variable(store, name)
    if found isa KeyedRow
        values = child(with_store(found.node, lazy(store)), "values")
        return only(force(r, restore_rows(r, values, found.index:found.index)))
    end
    found isa Node && !is_field_of_rows(found) && return restore_value(r, found)
    found isa Node && return force(r, restore_rows(r, found, 1:count_rows(found)))
    # The path leads into a row, which has no node of its own.
    above, last_name = rsplit(rstrip(name, '/'), '/'; limit=2)
    parent = restore_path(r, String(above))
    run_jobs(r)
    return member_of(parent, String(last_name))
end

member_of(dict::AbstractDict, name::String) = dict[haskey(dict, name) ? name : Symbol(name)]
member_of(rows::AbstractArray, name::String) = map(row -> member_of(row, name), rows)
member_of(value, name::String) = getproperty(value, Symbol(name))

"Whether a node is a field of a vector of structs. Its type is then that of one row."
is_field_of_rows(node::Node) = any(findall('/', node.path)) do slash
    above = get(node.store.nodes, node.path[1:prevind(node.path, slash)], nothing)
    above !== nothing && haskey(attribute_of(above), "rows") && attribute_of(above)["role"] != "frame"
end

function read_identities(store::Store)
    identities, root = Dict{Place,Dict{Int,Int}}(), root_node(store)
    table = reserved_field(store, "identity")
    table === nothing && return identities
    function place(entry::Object, depth::Int)
        node = haskey(entry, "table") ? stored_fields(reserved_field(store, "objects"))[entry["table"]+1].second : root
        for step::String in entry["path"]::Vector{Any}
            layout(node) in ("dense", "padded") && all(isdigit, step) && return (node.path, node.member, parse(Int, step))
            node = layout(node) == "record" ? stored_field(node, decode_text(step)) : child(node, step)
            node === nothing && throw_damaged(table, "it names a field that the store lacks")
        end
        return (node.path, node.member, depth)
    end
    pairs, done = read_dense(table, nothing)::Matrix{Int64}, 0
    for entry::Object in get(table.attributes, "columns", Any[])
        span = done+1:done+entry["count"]::Int
        identities[place(entry, 0)] = Dict{Int,Int}(zip(pairs[1, span] .+ 1, pairs[2, span]))
        done = last(span)
    end
    for entry::Object in get(table.attributes, "nodes", Any[])
        identities[place(entry, -1)] = Dict(1 => entry["object"]::Int)
    end
    return identities
end

"`items`, which are the `rows` at a place, with each object that was restored before in place of its copy."
function share(r::Restoration, place::Place, @nospecialize(items::AbstractVector), rows::AbstractVector{Int})
    numbers = get(r.identities, place, nothing)
    (numbers === nothing || !(items isa Vector)) && return items
    # A copy, because a pending job may still fill the original items.
    shared = copy(items)
    for (i, row) in enumerate(rows)
        haskey(numbers, row) || continue
        object = get!(r.objects, numbers[row], shared[i])
        typeof(object) === typeof(shared[i]) && (shared[i] = object)
    end
    return shared
end

"Stands for a value while it is being restored."
struct Unfinished end

"Restore a node that is one value: a variable, a group, a field of one of those, or a DataFrame's column."
function restore_value(r::Restoration, node::Node)
    place = (node.path, node.member, -1)
    # An inline node's path is made from its true name, and may be another node's too.
    is_inline = !haskey(node.store.nodes, node.path) || attribute_of(node.store.nodes[node.path]) !== node.attributes
    is_inline && (place = (string(objectid(node.attributes), '\0'), node.member, -1))
    if haskey(r.values, place)
        # A link back to an immutable record cannot be the record itself, so it stays as `load` gives it.
        return r.values[place] isa Unfinished ? read_value(node) : r.values[place]
    end
    r.values[place] = Unfinished()
    built = build_value(r, node, node_type(r.types, node))
    return r.values[place] = only(share(r, (node.path, node.member, -1), Any[built], 1:1))
end

function build_value(r::Restoration, node::Node, source::SourceType)
    kind, T = layout(node), source.type
    T !== nothing && T !== Union{} && T <: Array{<:Any,0} && return restore_zero_dimensional(r, node, source)
    (kind == "scalar" && get(node.attributes, "kind", "") == "name") && return only(restore_leaves(r, node, source, [read_scalar(node)]))
    shape = haskey(node.attributes, "shape") ? integers(node.attributes["shape"]) : nothing
    shape == Int[] && return only(force(r, restore_rows(r, node, 1:1)))
    (T === nothing || kind == "opaque" || haskey(node.attributes, "mask")) && return read_value(node)
    kind == "scalar" && return only(restore_leaves(r, node, source, [read_scalar(node)]))
    kind == "sparse" && return wrap_array(T, read_sparse(node), source.uplo)
    kind == "keyed" && return restore_keyed(r, node, T)
    kind == "record" && (!haskey(node.attributes, "rows") || role(node) == "frame") && return restore_record(r, node, source)
    dims = kind == "dense" ? outer_dims(node) : (count_rows(node),)
    rows = 1:last(dims)
    shape === nothing || (dims = (Base.front(dims)..., reverse(shape)...))
    element = element_type(source, node)
    element.type === nothing && return read_value(node)
    array = only(restore_arrays(r, node, source, [0, prod(dims)], [dims]) do
        kind == "dense" ? restore_dense(r, node, element, rows, false) : restore_rows(r, node, rows, element)
    end)
    return is_offset(T) ? make_offset(T, array, source_attributes(node)["offsets"]) : array
end

"An array of no dimensions, which is stored as its element."
function restore_zero_dimensional(r::Restoration, node::Node, source::SourceType)
    element = element_type(source, node)
    element.type === nothing && return read_value(node)
    arrays = restore_arrays(r, node, source, [0, 1], [()]) do
        layout(node) == "scalar" ? restore_leaves(r, node, element, [read_scalar(node)]) : restore_rows(r, node, 1:1, element)
    end
    return only(arrays)
end

is_offset(@nospecialize(T)) = is_named(T, :OffsetArrays, :OffsetArray)

function restore_record(r::Restoration, node::Node, source::SourceType)
    T, members = source.type, fields(node)
    names = field_names(members)
    values() = Any[restore_value(r, member) for (_, member) in members]
    if role(node) == "frame"
        T === Any && return NamedTuple{Tuple(field_keys(node, names))}(Tuple(values()))
        return make_frame(T, names, values(), source_attributes(node), source.details)
    elseif is_dictionary(node)
        dict = new_collection(r, node, T, role(node) == "symbol_dict" ? Dict{Symbol,Any} : Dict{String,Any})
        push!(r.jobs, () -> insert_entries!(dict, field_keys(node, names), values(), eachindex(names)))
        return dict
    end
    T = struct_type(node, T, names)
    T === nothing && return plain_record(node, names, values())
    ismutabletype(T) || return new_immutable(T, in_field_order(T, names, values()))
    object = new_mutable(T)
    # Later, because a field may be a link to this struct.
    push!(r.jobs, () -> foreach((name, value) -> set_field!(object, Base.fieldindex(T, Symbol(name)), value), names, values()))
    return object
end

function restore_keyed(r::Restoration, node::Node, @nospecialize(T))
    keys_node = child(node, "keys")
    rows = 1:count_rows(keys_node)
    column(key) = force(r, restore_rows(r, child(node, key), rows))
    is_set = role(node) == "set"
    collection = new_collection(r, node, T, is_set ? Set{Any} : role(node) == "group" ? Dict{String,Any} : Dict{Any,Any})
    push!(r.jobs, function ()
        keys, values = column("keys"), is_set ? nothing : column("values")
        push!(r.hashing_jobs, () -> insert_entries!(collection, keys, values, rows))
        has_child(node, "rest") || return
        rest = child(node, "rest")
        members = fields(rest)
        names = field_names(members)
        others = Any[restore_value(r, member) for (_, member) in members]
        insert_entries!(collection, eltype(keys) === Symbol ? Symbol.(names) : names, others, eachindex(names))
    end)
    return collection
end
