# The nodes of a store that is growing, and the changes of layout that new rows may need.

"A node with all that is below it."
mutable struct Tree
    const metadata::Object
    const children::Dict{String,Tree}
    array::Union{GrowingArray,Nothing}
end

"The root of `nodes`. `array_at(path)` gives a node's array, or `nothing`."
function tree_of(@nospecialize(array_at), nodes::Dict{String,Object})
    trees = Dict{String,Tree}(path => Tree(node, Dict{String,Tree}(), array_at(path)) for (path, node) in nodes)
    for (path, tree) in trees
        isempty(path) || (trees[dirname(path)].children[basename(path)] = tree)
    end
    return trees[""]
end

function new_tree(layout::String, array::Union{GrowingArray,Nothing}, children::Pair{String,Tree}...)
    metadata = object("zarr_format" => 3, "node_type" => "group", "attributes" => object(ATTRIBUTE => object("layout" => layout)))
    return Tree(metadata, Dict{String,Tree}(children), array)
end

copy_json(@nospecialize(value)) =
    value isa Object ? Object(key => copy_json(each) for (key, each) in value) :
    value isa Vector{Any} ? Any[copy_json(each) for each in value] : value

"A copy of a tree, with `array_for(array, path)` for each of its arrays."
function copy_tree(@nospecialize(array_for), tree::Tree, path::String)::Tree
    children = Dict{String,Tree}(key => copy_tree(array_for, child, joined(path, key)) for (key, child) in tree.children)
    return Tree(copy_json(tree.metadata), children, tree.array === nothing ? nothing : array_for(tree.array, path))
end

copy_tree(tree::Tree) = copy_tree((array, _) -> GrowingArray(array.data_type, array.shape, array.stored, copy(array.pieces)), tree, "")

"The next version of a store, as it gains rows."
struct Growth
    root::Tree
    spool::IOStream
    types::TypeTable
    known_keys::IdDict{Tree,Set{String}}  # Of keyed nodes, as `row_bytes` gives them.
end

Growth(root::Tree, spool::IOStream, types::TypeTable) = Growth(root, spool, types, IdDict{Tree,Set{String}}())

keys_of(tree::Tree) = attribute_of(tree.metadata)
key_of(tree::Tree, key::String) = get(keys_of(tree), key, nothing)
layout_of(tree::Tree) = keys_of(tree)["layout"]::String
fields_of(tree::Tree) = get!(keys_of(tree), "fields", Any[])::Vector{Any}
field_names(tree::Tree) = String[field["name"] for field in fields_of(tree)]
is_table(tree::Tree) = layout_of(tree) == "record" && haskey(keys_of(tree), "rows")
has_members(tree::Tree) = layout_of(tree) == "record" && (!is_table(tree) || key_of(tree, "role") == "frame")
stacked_ranks(tree::Tree) = integers(get(keys_of(tree), "stacked", Any[]))
values_of(tree::Tree) = tree.children["values"]

"Whether a node only counts slots, as the `values` of a nullable node do if no row is present."
is_placeholder(tree::Tree) = is_table(tree) && isempty(tree.children)

"A node's children, each with its true name if it is a field, and otherwise with its key."
named_children(tree::Tree) =
    layout_of(tree) != "record" ? collect(tree.children) :
    Pair{String,Tree}[field["name"] => tree.children[field["key"]] for field in fields_of(tree) if haskey(field, "key")]

function count_rows(tree::Tree)::Int
    tree.array === nothing || return tree.array.shape[1]
    is_table(tree) && return key_of(tree, "rows")
    haskey(tree.children, "offsets") && return count_rows(tree.children["offsets"]) - 1
    return count_rows(tree.children[first(key for key in ("mask", "tags", "codes", "keys", "values") if haskey(tree.children, key))])
end

"The number of axes of a dense node that are neither its first nor those of stacked arrays."
own_rank(tree::Tree) = length(tree.array.shape) - 1 - sum(stacked_ranks(tree)) - (key_of(tree, "meaning") in ("int128", "uint128"))

"The number of dimensions of each row of a csr or text node."
function row_rank(tree::Tree)::Int
    haskey(tree.children, "shapes") && return tree.children["shapes"].array.shape[2]
    return layout_of(values_of(tree)) == "dense" ? 1 + own_rank(values_of(tree)) : 1
end

function description(tree::Tree)
    name = decode_text(something(key_of(tree, "type"), tree.array === nothing ? "rows" : tree.array.data_type))
    tree.array === nothing && return "$name ($(layout_of(tree)))"
    return "$name (dense $(tree.array.data_type), of size $(join(reverse(tree.array.shape), '×')))"
end

type_at(growth::Growth, id::Int) = growth.types.entries[id+1]::Object

function set_type!(growth::Growth, tree::Tree, id::Union{Int,Nothing})
    keys = delete!(delete!(keys_of(tree), "type"), "type_id")
    id === nothing || ((keys["type_id"], keys["type"]) = (id, type_at(growth, id)["text"]))
    return tree
end

declared_id(growth::Growth, id::Union{Int,Nothing}) = id !== nothing && type_at(growth, id)["kind"] == "refined" ? type_at(growth, id)["type"]::Int : id

function element_id(growth::Growth, id::Union{Int,Nothing})
    id === nothing && return nothing
    haskey(type_at(growth, id), "element") && return type_at(growth, id)["element"]::Int
    return get(type_at(growth, declared_id(growth, id)), "parameters", Any[nothing])[1]::Union{Int,Nothing}
end

"The module and the name of a type, as in `Core.Array`."
function type_name(growth::Growth, id::Union{Int,Nothing})
    entry = id === nothing ? Object() : type_at(growth, declared_id(growth, id))
    return string(get(entry, "module", ""), '.', get(entry, "name", ""))
end

spooled(growth::Growth, @nospecialize(numbers::Array)) = spooled(growth.spool, array_plan(numbers).data)

integers_of(tree::Tree) = Vector{Int}(reinterpret(NUMBER_TYPES[tree.array.data_type], array_bytes(tree.array)))::Vector{Int}

"Add to a plain array of integers, such as codes. It is written again in a wider type if they need one."
function add_integers!(growth::Growth, tree::Tree, numbers::Vector{Int})
    T, largest = NUMBER_TYPES[tree.array.data_type], maximum(numbers; init=0)
    if largest > typemax(T)
        T = largest > typemax(Int32) ? Int64 : Int32
        tree.array = spooled(growth, Vector{T}(integers_of(tree)))
    end
    extend!(tree.array, spooled(growth, Vector{T}(numbers)))
end

"The bytes of each row of a column of numbers or text, or of a table of those."
function row_bytes(tree::Tree, path::String)::Vector{String}
    count = count_rows(tree)
    count == 0 && return String[]
    if is_table(tree)
        parts = Vector{String}[row_bytes(child, path) for (_, child) in sort!(named_children(tree); by=first)]
        return String[join(repr(part[row]) for part in parts) for row in 1:count]
    end
    layout_of(tree) in ("dense", "text") || throw(Refusal(path, "its keys or categories are not numbers or text, so only Python can add to them"))
    bytes = array_bytes(tree.array === nothing ? values_of(tree).array : tree.array)
    offsets = tree.array === nothing ? integers_of(tree.children["offsets"]) : collect(0:count) .* (length(bytes) ÷ count)
    return String[String(bytes[offsets[row]+1:offsets[row+1]]) for row in 1:count]
end

"Make the members of a record's blocks ordinary fields, which can grow one by one. A commit gathers them again."
function without_blocks!(growth::Growth, record::Tree)
    haskey(keys_of(record), "blocks") || return record
    placed, taken = Pair{Int,Any}[], taken_names(record)
    for key::String in pop!(keys_of(record), "blocks")
        block = pop!(record.children, key)
        paths, starts = key_of(block, "arrays")::Vector{Any}, Dict{String,Int}()
        index = reshape(integers_of(block.children["index"]), 1 + length(paths), :)
        for (number, name) in enumerate(row_bytes(block.children["names"], key))
            member = copy_tree(values_of(block), "values") do array, path
                if !haskey(starts, path)
                    starts[path] = position(seekend(growth.spool))
                    put_stored!(growth.spool, array.stored, 0)
                end
                shape = vcat(index[1+findfirst(==(path), paths), number], array.shape[2:end])
                piece = Piece(growth.spool, starts[path], prod(shape) * itemsize_of(array.data_type))
                starts[path] += piece.count
                GrowingArray(array.data_type, shape, nothing, [piece])
            end
            own_key = folder_name!(taken, name, index[1, number])
            record.children[own_key] = member
            push!(placed, Pair{Int,Any}(index[1, number], object("name" => encode_text(name), "key" => own_key)))
        end
    end
    foreach(each -> insert!(fields_of(record), each.first + 1, each.second), sort!(placed; by=first))
    return record
end

taken_names(record::Tree) = push!(Set{String}(folded(key) for key in keys(record.children)), METADATA, RESERVED_CHILD)

"Move the source's attributes from one node to another."
function move_attributes!(to::Tree, from::Tree)
    for key in ("attributes", "shadowed")
        haskey(keys_of(from), key) && (keys_of(to)[key] = pop!(keys_of(from), key))
    end
    own = from.metadata["attributes"]::Object
    from.metadata["attributes"] = object(ATTRIBUTE => pop!(own, ATTRIBUTE))
    merge!(to.metadata["attributes"]::Object, own)
end

"Give a node a new layout, with what it was as its child `values`."
function nest!(tree::Tree, layout::String, key::String, array::GrowingArray)
    inner = Tree(copy(tree.metadata), copy(tree.children), tree.array)
    outer = new_tree(layout, nothing, "values" => inner, key => new_tree("dense", array))
    move_attributes!(outer, inner)
    merge!(empty!(tree.metadata), outer.metadata)
    merge!(empty!(tree.children), outer.children)
    tree.array = nothing
    return tree
end

"The path from `above` to `tree`, as the identity table spells it, or `nothing`."
function steps_to(above::Tree, tree::Tree)::Union{Vector{Any},Nothing}
    above === tree && return Any[]
    for (name, child) in named_children(above)
        steps = steps_to(child, tree)
        steps === nothing || return pushfirst!(steps, name)
    end
    return nothing
end

"Replace `rest` by `moved(rest)` in the path of each of the identity table's columns, where `rest` is the part below `tree`."
function move_identities!(@nospecialize(moved), growth::Growth, tree::Tree)
    reserved = get(growth.root.children, RESERVED_CHILD, nothing)
    reserved !== nothing && haskey(reserved.children, "identity") && (steps = steps_to(growth.root, tree)) !== nothing || return
    for entry::Object in get(keys_of(reserved.children["identity"]), "columns", Any[])
        path = entry["path"]::Vector{Any}
        is_below = !haskey(entry, "table") && first(path, length(steps)) == steps
        is_below && (entry["path"] = append!(copy(steps), moved(path[length(steps)+1:end])))
    end
end

present_mask(count::Int) = GrowingArray("uint8", [count], nothing, [Piece(nothing, 0, count)])

function make_nullable!(growth::Growth, tree::Tree)
    layout_of(tree) == "nullable" && return tree
    move_identities!(rest -> pushfirst!(rest, "values"), growth, tree)
    return nest!(tree, "nullable", "mask", present_mask(count_rows(tree)))
end

"Make a dense node's rows those of a csr node. The values keep their bytes."
function make_csr!(growth::Growth, tree::Tree)
    layout_of(tree) == "dense" || return tree
    (count, width), id, stacked = tree.array.shape, key_of(tree, "type_id"), stacked_ranks(tree)
    # The rows are either the outermost stacked arrays, or slices that have no type of their own.
    has_row_type = own_rank(tree) == 0
    has_row_type && popfirst!(stacked)
    move_identities!(rest -> isempty(rest) ? rest : rest[1] == string(length(stacked)) ? Any["values"] : pushfirst!(rest, "values"), growth, tree)
    tree.array.shape = vcat(count * width, tree.array.shape[3:end])
    isempty(stacked) ? delete!(keys_of(tree), "stacked") : (keys_of(tree)["stacked"] = Vector{Any}(stacked))
    set_type!(growth, tree, has_row_type ? element_id(growth, id) : id)
    nest!(tree, "csr", "offsets", spooled(growth, collect(0:count) .* width))
    return set_type!(growth, tree, has_row_type ? declared_id(growth, id) : nothing)
end

"The dimensions that all rows of a csr node share, or `nothing` if it has `shapes`."
shared_shape(tree::Tree) = haskey(tree.children, "shapes") ? nothing : values_of(tree).array.shape[2:row_rank(tree)]

"Give a csr node of N-d rows `shapes`, so that its rows may differ in any dimension."
function add_shapes!(growth::Growth, tree::Tree)
    (shared = shared_shape(tree)) === nothing && return
    values, offsets = values_of(tree).array, integers_of(tree.children["offsets"])
    shapes = Int[axis == 0 ? count : shared[axis] for axis in 0:length(shared), count in diff(offsets)]
    values.shape = vcat(values.shape[1] * prod(shared), values.shape[length(shared)+2:end])
    tree.children["offsets"].array = spooled(growth, offsets .* prod(shared))
    tree.children["shapes"] = new_tree("dense", spooled(growth, shapes))
end

"A column in the layout of `like`, with `count` slots that hold zeros or empty rows."
function blank_rows(growth::Growth, like::Tree, count::Int, path::String)::Tree
    layout = layout_of(without_blocks!(growth, like))
    layout in ("padded", "reference") && refuse_layout(like, path)
    blank = new_tree(layout, like.array === nothing ? nothing : zeros_like(like.array, count))
    delete!(delete!(merge!(keys_of(blank), copy_json(keys_of(like))), "attributes"), "shadowed")
    is_table(like) && (keys_of(blank)["rows"] = count)
    is_ragged = layout in ("csr", "text")
    for (key, child) in like.children
        is_empty = (is_ragged && key == "values") || (layout == "union" && all(isdigit, key))
        slots = is_ragged && key == "offsets" ? count + 1 : is_empty ? 0 : count
        blank.children[key] = layout == "categorical" && key == "categories" ? copy_tree(child) : blank_rows(growth, child, slots, path)
    end
    return blank
end

refuse_layout(tree::Tree, path::String) = throw(Refusal(path, layout_of(tree) == "padded" ?
    "its rows are padded, so only Python can append to it" : "it refers to objects of a graph, so it cannot gain rows"))
