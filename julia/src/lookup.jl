# Finding a value by its name or path, while reading nothing else.

"A group of a store, whose members are opened when they are asked for."
struct Group <: AbstractDict{String,Any}
    node::Node
end

"What a node has by name: other nodes, and the places of rows in its column of values."
struct Members
    names::Vector{String}
    found::Dict{String,Union{Node,Int}}
end

"One row of a keyed node."
struct Row
    node::Node
    place::Int
end

function has_names(node::Node)
    layout(node) == "record" && return !haskey(node.ours, "shape") && role(node) != "sparse"
    layout(node) == "keyed" && role(node) != "set" || return false
    return get(child(node, "keys").ours, "kind", "") in ("string", "symbol")
end

members(node::Node)::Members = remembered(node.store, "members of " * node.path) do
    named = Pair{String,Union{Node,Int}}[]
    if layout(node) == "keyed"
        append!(named, (String(key) => place for (place, key) in enumerate(column(child(node, "keys")))))
        has_child(node, "rest") && append!(named, fields(child(node, "rest")))
    else
        append!(named, fields(node))
    end
    Members(String[name for (name, _) in named], Dict{String,Union{Node,Int}}(named))
end

"`Some` node, row or value that has exactly this name in `parent`, or `nothing`."
function member(@nospecialize(parent), name::String)
    if parent isa Node
        has_names(parent) || return nothing
        found = get(members(parent).found, name, nothing)
        return found === nothing ? nothing : Some{Any}(found isa Int ? Row(parent, found) : found)
    end
    parent isa Row && return member(opened(parent), name)
    parent isa Table && return member(columns(parent), name)
    parent isa Union{AbstractDict,NamedTuple} || return nothing
    for (key, each) in pairs(parent)
        key isa Union{String,Symbol} && String(key) == name && return Some{Any}(each)
    end
    return nothing
end

"Try the exact name, then each way to split it at a slash."
function find(@nospecialize(parent), path::String)
    found = member(parent, path)
    for at in findall('/', path)
        found === nothing || break
        head, tail = path[1:prevind(path, at)], path[at+1:end]
        inner = member(parent, head)
        inner === nothing && isempty(head) && (inner = Some{Any}(parent))
        inner === nothing || (found = isempty(tail) ? inner : find(something(inner), tail))
    end
    return found
end

"What `find` found, as a lazy value."
function opened(@nospecialize(found))
    if found isa Row
        values = child(found.node, "values")
        rows = remembered(found.node.store, "rows of " * values.path) do
            column(Node(lazy(values.store), values.path, values.ours))
        end
        return rows[found.place]
    end
    found isa Node || return found
    role(found) == "group" && !haskey(found.ours, "rows") && return Group(found)
    # An inline node's path is made of true names, and may be spelled like a child's.
    is_child = haskey(found.store.nodes, found.path) && ours_of(found.store.nodes[found.path]) === found.ours
    return is_child ? remembered(() -> value(found), found.store, "value of " * found.path) : value(found)
end

"What `find` found, in memory."
loaded(@nospecialize(found)) = found isa Node ? value(found) : invokelatest(plain, opened(found))

function unknown_name(store::Store, name::String)
    for each in store.root["skipped"]
        path = decode_text(each["path"])
        startswith(name * "/", path * "/") &&
            return Error("$(store.folder): $path was left out when it was converted: $(each["cause"])")
    end
    root = root_node(store)
    names = has_names(root) ? members(root).names : String[]
    listed = join(map(repr, first(names, 8)), ", ") * (length(names) > 8 ? ", ..." : "")
    return Error("$(store.folder): there is no $(repr(name)) in it" * (isempty(names) ? "" : ". It has $listed"))
end

names_in(group::Group) = members(group.node).names

Base.length(group::Group) = length(names_in(group))
Base.keys(group::Group) = copy(names_in(group))
Base.haskey(group::Group, name) = name isa Union{AbstractString,Symbol} && find(group.node, String(name)) !== nothing

function Base.get(group::Group, name, default)
    found = name isa Union{AbstractString,Symbol} ? find(group.node, String(name)) : nothing
    return found === nothing ? default : opened(something(found))
end

function Base.iterate(group::Group, place::Int=1)
    names = names_in(group)
    return place > length(names) ? nothing : (Pair{String,Any}(names[place], group[names[place]]), place + 1)
end

# Showing a group opens none of its members.
Base.show(io::IO, group::Group) = print(io, "ReshapeStore group ", repr(place(group.node)))

function Base.show(io::IO, ::MIME"text/plain", group::Group)
    names, most = names_in(group), get(io, :limit, false) ? 20 : typemax(Int)
    print(io, group, " with ", length(names), length(names) == 1 ? " member" : " members")
    foreach(name -> print(io, "\n  ", repr(name)), first(names, most))
    length(names) > most && print(io, "\n  ⋮")
end
