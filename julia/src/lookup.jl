# Finding a value by its name or path, without reading any other.

"A group of an opened store. Each member is opened when it is first looked up."
struct Group <: AbstractDict{String,Any}
    node::Node
end

"A node's members by name. Each is a child node, or the index of a row in a keyed node's values."
struct MemberIndex
    names::Vector{String}
    by_name::Dict{String,Union{Node,Int}}
end

"One row of a keyed node's values."
struct KeyedRow
    node::Node
    index::Int
end

"Whether a node has members that can be looked up by name."
function has_names(node::Node)
    layout(node) == "record" && return !haskey(node.attributes, "shape") && role(node) != "sparse"
    layout(node) == "keyed" && role(node) != "set" || return false
    return get(child(node, "keys").attributes, "kind", "") in ("string", "symbol")
end

member_index(node::Node)::MemberIndex = memoize(node, :members) do
    named = Pair{String,Union{Node,Int}}[]
    if layout(node) == "keyed"
        append!(named, (String(key) => i for (i, key) in enumerate(read_column(child(node, "keys")))))
        has_child(node, "rest") && append!(named, fields(child(node, "rest")))
    else
        append!(named, fields(node))
    end
    MemberIndex(String[name for (name, _) in named], Dict{String,Union{Node,Int}}(named))
end

"The node, row or value in `parent` that has exactly this name, wrapped in `Some`, or `nothing`."
function find_member(@nospecialize(parent), name::String)
    if parent isa Node
        layout(parent) == "reference" && return find_member(read_value(parent), name)
        has_names(parent) || return nothing
        found = get(member_index(parent).by_name, name, nothing)
        return found === nothing ? nothing : Some{Any}(found isa Int ? KeyedRow(parent, found) : found)
    end
    parent isa KeyedRow && return find_member(open_found(parent), name)
    parent isa Table && return find_member(columns(parent), name)
    parent isa Union{Handle,Typed} && return find_member(unwrap(parent), name)
    parent isa Selection && return eltype(parent) <: Union{NamedTuple,Reference} && hasproperty(parent, Symbol(name)) ?
                                   Some{Any}(getproperty(parent, Symbol(name))) : nothing
    parent isa Union{AbstractDict,NamedTuple} || return nothing
    for (key, each) in pairs(parent)
        key isa Union{String,Symbol} && String(key) == name && return Some{Any}(each)
    end
    return nothing
end

"Like `find_member`, for a path. A name may contain slashes, so try the whole path first and then each split."
function find_path(@nospecialize(parent), path::String)
    found = find_member(parent, path)
    for slash in findall('/', path)
        found === nothing || break
        head, tail = path[1:prevind(path, slash)], path[slash+1:end]
        inner = find_member(parent, head)
        inner === nothing && isempty(head) && (inner = Some{Any}(parent))
        inner === nothing || (found = isempty(tail) ? inner : find_path(something(inner), tail))
    end
    return found
end

"The result of `find_path` as a lazy value."
function open_found(@nospecialize(found))
    if found isa KeyedRow
        values = child(found.node, "values")
        rows = memoize(() -> read_column(with_store(values, lazy(values.store))), values, :rows)
        return rows[found.index]
    end
    found isa Node || return found
    role(found) == "group" && !haskey(found.attributes, "rows") && return Group(found)
    return read_value(found)
end

"The result of `find_path` as a value in memory."
load_found(@nospecialize(found)) = found isa Node ? read_value(found) : invokelatest(materialize, open_found(found))

"The result of `find_path` from the root. Throws if there is none."
function find_variable(store::Store, name::String)
    found = find_path(root_node(store), name)
    return found === nothing ? throw(unknown_name_error(store, name)) : something(found)
end

"The number of characters to insert, delete or replace to turn `a` into `b`."
function edit_distance(a::String, b::String)
    costs = collect(0:length(b))
    for (i, x) in enumerate(a)
        diagonal, costs[1] = costs[1], i
        for (j, y) in enumerate(b)
            diagonal, costs[j+1] = costs[j+1], min(costs[j+1] + 1, costs[j] + 1, diagonal + (x != y))
        end
    end
    return costs[end]
end

"The path below `node` that differs from `path` by a few characters in its names, or `nothing`."
function nearest_path(node::Node, path::String)
    has_names(node) && !isempty(member_index(node).names) || return nothing
    head, tail... = String.(split(lstrip(path, '/'), '/'; limit=2))
    names = member_index(node).names
    distance, at = head in names ? (0, findfirst(==(head), names)) : findmin(name -> edit_distance(lowercase(head), lowercase(name)), names)
    distance <= min(length(head) - 1, max(2, length(head) ÷ 3)) || return nothing
    all(isempty, tail) && return names[at]
    member = member_index(node).by_name[names[at]]
    rest = member isa Node ? nearest_path(member, tail[1]) : nothing
    return rest === nothing ? nothing : "$(names[at])/$rest"
end

function unknown_name_error(store::Store, name::String)
    for each in store.root["skipped"]
        path = decode_text(each["path"])
        startswith(name * "/", path * "/") &&
            return Error("$(store.folder): $path was skipped when the source was converted: $(each["cause"])")
    end
    root = root_node(store)
    nearest = nearest_path(root, name)
    nearest === nothing || return Error("$(store.folder): there is no $(repr(name)) in it. Did you mean $(repr(nearest))?")
    names = has_names(root) ? member_index(root).names : String[]
    listed = join(map(repr, first(names, 8)), ", ") * (length(names) > 8 ? ", ..." : "")
    return Error("$(store.folder): there is no $(repr(name)) in it" * (isempty(names) ? "" : ". It has $listed"))
end

member_names(group::Group) = member_index(group.node).names

Base.length(group::Group) = length(member_names(group))
Base.keys(group::Group) = copy(member_names(group))
Base.haskey(group::Group, name) =
    name isa Union{AbstractString,Symbol} && find_path(group.node, String(name)) !== nothing

function Base.get(group::Group, name, default)
    found = name isa Union{AbstractString,Symbol} ? find_path(group.node, String(name)) : nothing
    return found === nothing ? default : open_found(something(found))
end

function Base.iterate(group::Group, i::Int=1)
    names = member_names(group)
    return i > length(names) ? nothing : (Pair{String,Any}(names[i], group[names[i]]), i + 1)
end

# A link may lead back to a group that holds it.
object_key(group::Group) = (objectid(group.node.attributes), group.node.member)
Base.:(==)(a::Group, b::Group) = graphs_equal(a, b)

# Show only the names, because the default would open every member.
Base.show(io::IO, group::Group) = print(io, "ReshapeStore group ", repr(location(group.node)))

function Base.show(io::IO, ::MIME"text/plain", group::Group)
    names, limit = member_names(group), get(io, :limit, false) ? 20 : typemax(Int)
    print(io, group, " with ", length(names), length(names) == 1 ? " member" : " members")
    foreach(name -> print(io, "\n  ", repr(name)), first(names, limit))
    length(names) > limit && print(io, "\n  ⋮")
end
