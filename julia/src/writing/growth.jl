# Adding the nodes of a batch to those of a store. `ours` is always the store's node, and `theirs` the batch's.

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

"What one batch is added with."
struct Growth
    spool::IOStream
    types::Vector{Any}
    has_identity::Bool  # The identity table names nodes by their paths, so none may move.
end

keys_of(tree::Tree) = attribute_of(tree.metadata)
key_of(tree::Tree, key::String) = get(keys_of(tree), key, nothing)
layout_of(tree::Tree) = keys_of(tree)["layout"]::String
fields_of(tree::Tree) = get!(keys_of(tree), "fields", Any[])::Vector{Any}
is_table(tree::Tree) = layout_of(tree) == "record" && haskey(keys_of(tree), "rows")
has_members(tree::Tree) = layout_of(tree) == "record" && (!is_table(tree) || key_of(tree, "role") == "frame")

"Whether a node only counts slots, as the `values` of a nullable node do if no row is present."
is_placeholder(tree::Tree) = is_table(tree) && isempty(tree.children)

function count_rows(tree::Tree)::Int
    tree.array === nothing || return tree.array.shape[1]
    is_table(tree) && return key_of(tree, "rows")
    haskey(tree.children, "offsets") && return count_rows(tree.children["offsets"]) - 1
    return count_rows(tree.children[first(key for key in ("mask", "tags", "codes", "values") if haskey(tree.children, key))])
end

function description(tree::Tree)
    name = decode_text(something(key_of(tree, "type"), tree.array === nothing ? "rows" : tree.array.data_type))
    return tree.array === nothing ? "$name ($(layout_of(tree)))" : "$name (dense, of size $(join(reverse(tree.array.shape), '×')))"
end

refuse_rows(ours::Tree, theirs::Tree, path::String) = throw(Refusal(path, "cannot append $(description(theirs)) to $(description(ours))"))

function set_type!(growth::Growth, tree::Tree, id::Union{Int,Nothing})
    keys = delete!(delete!(keys_of(tree), "type"), "type_id")
    id === nothing || ((keys["type_id"], keys["type"]) = (id, growth.types[id+1]["text"]))
    return tree
end

declared_id(growth::Growth, id::Union{Int,Nothing}) = id !== nothing && growth.types[id+1]["kind"] == "refined" ? growth.types[id+1]["type"]::Int : id

function element_id(growth::Growth, id::Union{Int,Nothing})
    id === nothing && return nothing
    haskey(growth.types[id+1], "element") && return growth.types[id+1]["element"]::Int
    return get(growth.types[declared_id(growth, id)+1], "parameters", Any[nothing])[1]
end

"The type of a container after it has gained the elements of another. It has none if its own may not allow them."
function joined_type(growth::Growth, ours::Union{Int,Nothing}, theirs::Union{Int,Nothing})
    ours == theirs && return ours
    declared_id(growth, ours) == declared_id(growth, theirs) && return declared_id(growth, ours)
    return element_id(growth, ours) == element_id(growth, theirs) ? ours : nothing
end

"Add the members of a group, a struct or a data frame. New ones are taken whole."
function add_members!(growth::Growth, ours::Tree, theirs::Tree, path::String)
    haskey(keys_of(ours), "blocks") && throw(Refusal(path, "its members are stored as blocks, which only Python can append to"))
    fields = fields_of(ours)
    if is_table(ours) || is_table(theirs)
        is_table(ours) && is_table(theirs) && issetequal(field_names(ours), field_names(theirs)) ||
            throw(Refusal(path, "a data frame can only gain rows with the same columns"))
        keys_of(ours)["rows"] += key_of(theirs, "rows")
    end
    for new in fields_of(theirs)
        at, name = findfirst(field -> field["name"] == new["name"], fields), decode_text(new["name"])
        if at === nothing
            if haskey(new, "key")
                taken = Set{String}([METADATA; RESERVED_CHILD; map(folded, collect(keys(ours.children)))])
                key = folder_name!(taken, name, length(fields))
                ours.children[key], new["key"] = theirs.children[new["key"]], key
            end
            push!(fields, new)
        elseif haskey(fields[at], "key") && haskey(new, "key")
            key = fields[at]["key"]
            ours.children[key] = add_variable!(growth, ours.children[key], theirs.children[new["key"]], joined(path, name))
        elseif !is_same_value(fields[at], new)
            throw(Refusal(joined(path, name), "it differs from the store's, and a single value or a second name has no rows to append"))
        end
    end
    return ours
end

field_names(tree::Tree) = Any[field["name"] for field in fields_of(tree)]

"Whether two pieces of metadata are equal, whatever the names of their types and the spelling of their numbers."
function is_same_value(@nospecialize(a), @nospecialize(b))
    a isa Object && b isa Object &&
        return all(key -> key in ("type", "type_id") || is_same_value(get(a, key, nothing), get(b, key, nothing)), union(keys(a), keys(b)))
    a isa Vector && b isa Vector && return length(a) == length(b) && all(splat(is_same_value), zip(a, b))
    return a isa Decimal && b isa Decimal ? parse(Float64, a.text) === parse(Float64, b.text) : isequal(a, b)
end

function add_variable!(growth::Growth, ours::Tree, theirs::Tree, path::String)
    has_members(ours) && has_members(theirs) && return add_members!(growth, ours, theirs, path)
    for tree in (ours, theirs)
        has_rows = !has_members(tree) && !(layout_of(tree) in ("keyed", "sparse")) && !haskey(keys_of(tree), "shape")
        has_rows || throw(Refusal(path, "rows can be appended only to a vector, an array of numbers or a data frame"))
    end
    own = Object(ours.metadata["attributes"])
    for name in get(keys_of(theirs), "attributes", Any[])
        is_same_value(get(own, name, nothing), theirs.metadata["attributes"][name]) || throw(Refusal(path, "its attribute $name differs from the store's"))
    end
    count_rows(theirs) == 0 && return ours
    our_type, their_type = key_of(ours, "type_id"), key_of(theirs, "type_id")
    # A variable's node has the type of the array, and rows are compared by their own.
    for tree in (ours, theirs)
        haskey(keys_of(tree), "type_id") && set_type!(growth, tree, layout_of(tree) in ("nullable", "union") ? nothing : element_id(growth, key_of(tree, "type_id")))
    end
    is_new = count_rows(ours) == 0
    result = add_rows!(growth, ours, theirs, path)
    if result !== ours  # The attributes stay on the variable's node.
        for key in ("attributes", "shadowed")
            haskey(keys_of(ours), key) && (keys_of(result)[key] = pop!(keys_of(ours), key))
        end
        ours.metadata["attributes"] = object(ATTRIBUTE => keys_of(ours))
        merge!(result.metadata["attributes"], delete!(own, ATTRIBUTE))
    end
    our_type === nothing && !is_new && return result
    id = is_new ? their_type : joined_type(growth, our_type, their_type)
    return set_type!(growth, result, layout_of(result) == "nullable" ? declared_id(growth, id) : id)
end

"Add rows to a column. Returns the column, which is a new node if its layout had to change."
function add_rows!(growth::Growth, ours::Tree, theirs::Tree, path::String)::Tree
    count_rows(theirs) == 0 && return ours
    count_rows(ours) == 0 && return theirs
    layouts = (layout_of(ours), layout_of(theirs))
    if "nullable" in layouts
        return add_nullable_rows!(growth, as_nullable(growth, ours, path), theirs, path)
    elseif layouts == ("dense", "dense") && ours.array.shape[2:end] == theirs.array.shape[2:end]
        is_alike = ours.array.data_type == theirs.array.data_type && all(key -> key_of(ours, key) == key_of(theirs, key), ("meaning", "unit"))
        is_alike && has_same_numbers(growth, ours, theirs) || refuse_rows(ours, theirs, path)
        extend!(ours.array, theirs.array)
        ours_type = key_of(ours, "type_id")
        ours_type === nothing || set_type!(growth, ours, joined_type(growth, ours_type, key_of(theirs, "type_id")))
    elseif has_array_rows(ours) && has_array_rows(theirs)
        "dense" == layouts[1] && require_movable(growth, path)
        return add_ragged_rows!(growth, as_csr(growth, ours), as_csr(growth, theirs), path)
    elseif layouts == ("text", "text") && key_of(ours, "kind") == key_of(theirs, "kind")
        return add_ragged_rows!(growth, ours, theirs, path)
    elseif layouts == ("record", "record")
        is_alike = !haskey(keys_of(ours), "blocks") && issetequal(field_names(ours), field_names(theirs)) &&
                   key_of(ours, "type_id") in (nothing, key_of(theirs, "type_id"))
        is_alike || refuse_rows(ours, theirs, path)
        for field in fields_of(ours)
            key, new = field["key"], fields_of(theirs)[findfirst(==(field["name"]), field_names(theirs))]
            add! = key_of(ours, "role") == "frame" ? add_variable! : add_rows!
            ours.children[key] = add!(growth, ours.children[key], theirs.children[new["key"]], joined(path, decode_text(field["name"])))
        end
        keys_of(ours)["rows"] += count_rows(theirs)
    elseif layouts == ("categorical", "categorical")
        key_of(ours, "ordered") == key_of(theirs, "ordered") && has_same_bytes(growth, ours.children["categories"], theirs.children["categories"]) ||
            throw(Refusal(path, "its categories differ from the store's"))
        codes, new = ours.children["codes"].array, theirs.children["codes"].array
        extend!(codes, spooled(growth, NUMBER_TYPES[codes.data_type].(numbers_of(growth, new))))
    else
        refuse_rows(ours, theirs, path)
    end
    return ours
end

"Whether the numbers of two dense nodes mean the same. An enum is stored as its bits, and a matrix as stacked vectors are."
function has_same_numbers(growth::Growth, ours::Tree, theirs::Tree)
    function innermost(tree)
        id = key_of(tree, "type_id")
        foreach(_ -> id = element_id(growth, id), get(keys_of(tree), "stacked", Any[]))
        return id
    end
    return innermost(ours) === nothing || (key_of(ours, "stacked") == key_of(theirs, "stacked") && innermost(ours) == innermost(theirs))
end

function has_same_bytes(growth::Growth, a::Tree, b::Tree)
    layout_of(a) == layout_of(b) && keys(a.children) == keys(b.children) || return false
    a.array === nothing && return all(key -> has_same_bytes(growth, a.children[key], b.children[key]), keys(a.children))
    return (a.array.data_type, all_bytes(a.array, growth.spool)) == (b.array.data_type, all_bytes(b.array, growth.spool))
end

spooled(growth::Growth, @nospecialize(numbers::Vector)) = spooled(growth.spool, array_plan(numbers).data)
numbers_of(growth::Growth, array::GrowingArray) = collect(reinterpret(NUMBER_TYPES[array.data_type], all_bytes(array, growth.spool)))

require_movable(growth::Growth, path::String) =
    growth.has_identity && throw(Refusal(path, "these rows would change its layout, which only Python can do in a store with shared objects"))

function as_nullable(growth::Growth, tree::Tree, path::String)
    layout_of(tree) == "nullable" && return tree
    require_movable(growth, path)
    return new_tree("nullable", nothing, "values" => tree, "mask" => new_tree("dense", present_mask(count_rows(tree))))
end

present_mask(count::Int) = GrowingArray("uint8", [count], nothing, [(-1, count)])

function add_nullable_rows!(growth::Growth, ours::Tree, theirs::Tree, path::String)
    values, is_nullable = ours.children["values"], layout_of(theirs) == "nullable"
    new, mask = is_nullable ? (theirs.children["values"], theirs.children["mask"].array) : (theirs, present_mask(count_rows(theirs)))
    if is_placeholder(new) && key_of(new, "type_id") === nothing
        new = blank_rows(growth, values, count_rows(new), path)
    elseif is_placeholder(values) && key_of(values, "type") === nothing
        values = blank_rows(growth, new, count_rows(values), path)
    end
    ours.children["values"] = add_rows!(growth, values, new, path)
    extend!(ours.children["mask"].array, mask)
    return ours
end

"A column in the layout of `like`, with `count` slots that hold zeros or empty rows."
function blank_rows(growth::Growth, like::Tree, count::Int, path::String)::Tree
    layout_of(like) in ("dense", "csr", "text", "record", "nullable", "categorical") ||
        throw(Refusal(path, "cannot append to the layout $(layout_of(like))"))
    blank = new_tree(layout_of(like), like.array === nothing ? nothing : zeros_like(like.array, count))
    delete!(delete!(merge!(keys_of(blank), keys_of(like)), "attributes"), "shadowed")
    is_table(like) && (keys_of(blank)["rows"] = count)
    is_ragged = layout_of(like) in ("csr", "text")
    for (key, child) in like.children
        slots = is_ragged && key == "offsets" ? count + 1 : is_ragged && key == "values" ? 0 : count
        blank.children[key] = layout_of(like) == "categorical" && key == "categories" ? child : blank_rows(growth, child, slots, path)
    end
    return blank
end

"Whether each row is an array. So it is in a matrix from Python, which has no Julia type."
has_array_rows(tree::Tree) = layout_of(tree) == "csr" || (layout_of(tree) == "dense" && (haskey(keys_of(tree), "stacked") ||
    (!haskey(keys_of(tree), "type_id") && length(tree.array.shape) > 1 && !(key_of(tree, "meaning") in ("int128", "uint128")))))

"Stacked rows as csr. The values keep their bytes."
function as_csr(growth::Growth, tree::Tree)
    layout_of(tree) == "csr" && return tree
    (count, width), id = tree.array.shape, key_of(tree, "type_id")
    tree.array.shape = vcat(count * width, tree.array.shape[3:end])
    stacked = pop!(keys_of(tree), "stacked", Any[])
    length(stacked) > 1 && (keys_of(tree)["stacked"] = stacked[2:end])
    offsets = new_tree("dense", spooled(growth, collect(0:count) .* width))
    rows = new_tree("csr", nothing, "values" => set_type!(growth, tree, element_id(growth, id)), "offsets" => offsets)
    return set_type!(growth, rows, declared_id(growth, id))
end

function add_ragged_rows!(growth::Growth, ours::Tree, theirs::Tree, path::String)
    shapes = (get(ours.children, "shapes", nothing), get(theirs.children, "shapes", nothing))
    values, new = ours.children["values"], theirs.children["values"]
    key_of(ours, "role") == key_of(theirs, "role") && row_rank(ours) == row_rank(theirs) && allequal(map(isnothing, shapes)) ||
        throw(Refusal(path, "cannot append $(description(theirs)) to $(description(ours)): their rows differ in kind or in shape"))
    offsets = numbers_of(growth, theirs.children["offsets"].array)::Vector{Int}
    extend!(ours.children["offsets"].array, spooled(growth, offsets[2:end] .+ count_rows(values)))
    shapes[1] === nothing || extend!(shapes[1].array, shapes[2].array)
    ours.children["values"] = add_rows!(growth, values, new, path)
    id = key_of(ours, "type_id")
    return id === nothing || layout_of(ours) == "text" ? ours : set_type!(growth, ours, joined_type(growth, id, key_of(theirs, "type_id")))
end

"The number of dimensions of each row of a csr or text node."
function row_rank(tree::Tree)
    haskey(tree.children, "shapes") && return tree.children["shapes"].array.shape[2]
    values = tree.children["values"]
    layout_of(values) == "dense" || return 1
    return length(values.array.shape) - sum(get(keys_of(values), "stacked", Any[]); init=0) - (key_of(values, "meaning") in ("int128", "uint128"))
end
