# Adding the nodes of a batch to those of a store. `ours` is always the store's node, and `theirs` the batch's.

refuse_rows(ours::Tree, theirs::Tree, path::String) = throw(Refusal(path, "cannot append $(description(theirs)) to $(description(ours))"))

"The type of a container after it has gained the elements of another. It has none if its own may not allow them."
function joined_type(growth::Growth, ours::Union{Int,Nothing}, theirs::Union{Int,Nothing})
    ours == theirs && return ours
    declared_id(growth, ours) == declared_id(growth, theirs) && return declared_id(growth, ours)
    element_id(growth, ours) == element_id(growth, theirs) || return nothing
    # A range or a static array cannot hold whatever an Array can.
    return type_name(growth, ours) != "Core.Array" == type_name(growth, theirs) ? theirs : ours
end

function join_types!(growth::Growth, ours::Tree, theirs::Tree)
    id = key_of(ours, "type_id")
    return id === nothing ? ours : set_type!(growth, ours, joined_type(growth, id, key_of(theirs, "type_id")))
end

"Add the members of a group, a struct or a data frame. New ones are taken whole."
function add_members!(growth::Growth, ours::Tree, theirs::Tree, path::String)
    fields = fields_of(without_blocks!(growth, ours))
    if is_table(ours) || is_table(theirs)
        counts = Int[has_rows(column) ? count_rows(column) : -1 for column in values(theirs.children)]
        is_table(ours) && issetequal(field_names(ours), field_names(theirs)) && length(counts) == length(fields) &&
            allequal(counts) && !(-1 in counts) || throw(Refusal(path, "a data frame can only gain rows with the same columns"))
        keys_of(ours)["rows"] += get(counts, 1, 0)
    end
    positions = Dict{String,Int}(name => position for (position, name) in enumerate(field_names(ours)))
    for new::Object in fields_of(theirs)
        at, name = get(positions, new["name"], nothing), decode_text(new["name"])
        if at === nothing
            if haskey(new, "key")
                key = folder_name!(taken_names(ours), name, length(fields))
                ours.children[key], new["key"] = theirs.children[new["key"]], key
            end
            push!(fields, new)
        elseif haskey(fields[at], "key") && haskey(new, "key")
            key = fields[at]["key"]::String
            ours.children[key] = add_variable!(growth, ours.children[key], theirs.children[new["key"]], joined(path, name))
        elseif !is_same_value(fields[at], new)
            throw(Refusal(joined(path, name), "it differs from the store's, and a single value or a second name has no rows to append"))
        end
    end
    return ours
end

"Whether two pieces of metadata are equal, whatever the names of their types and the spelling of their numbers."
function is_same_value(@nospecialize(a), @nospecialize(b))
    a isa Object && b isa Object &&
        return all(key -> key in ("type", "type_id") || is_same_value(get(a, key, nothing), get(b, key, nothing)), union(keys(a), keys(b)))
    a isa Vector && b isa Vector && return length(a) == length(b) && all(splat(is_same_value), zip(a, b))
    return a isa Decimal && b isa Decimal ? parse(Float64, a.text) === parse(Float64, b.text) : isequal(a, b)
end

has_rows(tree::Tree) = !has_members(tree) && !(layout_of(tree) in ("keyed", "sparse")) && !haskey(keys_of(tree), "shape")

function add_variable!(growth::Growth, ours::Tree, theirs::Tree, path::String)::Tree
    has_members(ours) && has_members(theirs) && return add_members!(growth, ours, theirs, path)
    layout_of(ours) == "keyed" && return add_entries!(growth, ours, theirs, path)
    layout_of(ours) == layout_of(theirs) == "sparse" && return add_sparse_rows!(growth, ours, theirs, path)
    if !(has_rows(ours) && has_rows(theirs))
        layout_of(ours) == layout_of(theirs) || refuse_rows(ours, theirs, path)
        throw(Refusal(path, "rows can be appended only to a vector, an array of numbers or a data frame"))
    end
    for name in get(keys_of(theirs), "attributes", Any[])
        is_same_value(get(ours.metadata["attributes"], name, nothing), theirs.metadata["attributes"][name]) ||
            throw(Refusal(path, "its attribute $name differs from the store's"))
    end
    count_rows(theirs) == 0 && return ours
    if count_rows(ours) == 0
        move_attributes!(theirs, ours)
        return theirs
    end
    our_type, their_type = key_of(ours, "type_id"), key_of(theirs, "type_id")
    # A variable's node has the type of the array, and rows are compared by their own.
    for tree in (ours, theirs)
        haskey(keys_of(tree), "type_id") && set_type!(growth, tree, layout_of(tree) in ("nullable", "union") ? nothing : element_id(growth, key_of(tree, "type_id")))
    end
    add_rows!(growth, ours, theirs, path)
    our_type === nothing && return ours
    id = joined_type(growth, our_type, their_type)
    return set_type!(growth, ours, layout_of(ours) == "nullable" ? declared_id(growth, id) : id)
end

"Add new keys to a keyed node, and rows to the members in its `rest`."
function add_entries!(growth::Growth, ours::Tree, theirs::Tree, path::String)
    rest = layout_of(theirs) == "keyed" ? get(theirs.children, "rest", nothing) : theirs
    if rest !== nothing
        names = haskey(ours.children, "rest") ? field_names(ours.children["rest"]) : String[]
        has_members(rest) && field_names(rest) ⊆ names || throw(Refusal(path, "it is keyed, so it takes only a dictionary or a set like itself"))
        isempty(names) || add_members!(growth, ours.children["rest"], rest, path)
        rest === theirs && return ours
    end
    (key_of(ours, "role") == "set") == (key_of(theirs, "role") == "set") || throw(Refusal(path, "a set and a dictionary cannot be joined"))
    known = get!(() -> Set{String}(row_bytes(ours.children["keys"], path)), growth.known_keys, ours)
    new = row_bytes(theirs.children["keys"], path)
    for key in intersect(("keys", "values"), keys(ours.children))
        haskey(keys_of(ours.children[key]), "attributes") && throw(Refusal(path, "its members have attributes, so only Python can add to them"))
        ours.children[key] = add_rows!(growth, ours.children[key], theirs.children[key], path)
    end
    at = findfirst(in(known), new)
    at === nothing || throw(Refusal(path, "the store has " * (layout_of(ours.children["keys"]) == "text" ? "the key $(repr(new[at]))" : "one of these keys") * " already"))
    union!(known, new)
    is_same_type = key_of(ours, "type_id") in (nothing, key_of(theirs, "type_id"))
    return is_same_type ? ours : set_type!(growth, ours, nothing)
end

function add_sparse_rows!(growth::Growth, ours::Tree, theirs::Tree, path::String)
    dims, new = integers(key_of(ours, "dims")), integers(key_of(theirs, "dims"))
    length(dims) == length(new) == 2 && dims[2] == new[2] ||
        throw(Refusal(path, "cannot append the columns of a sparse array of size $(join(reverse(new), '×')) to one of size $(join(reverse(dims), '×'))"))
    add_integers!(growth, ours.children["indptr"], integers_of(theirs.children["indptr"])[2:end] .+ count_rows(ours.children["data"]))
    add_integers!(growth, ours.children["indices"], integers_of(theirs.children["indices"]))
    ours.children["data"] = add_rows!(growth, ours.children["data"], theirs.children["data"], path)
    keys_of(ours)["dims"] = ours.metadata["attributes"]["shape"] = Any[dims[1]+new[1], dims[2]]
    return ours
end

"Add rows to a column, whose layout may change. Returns the column, which is `theirs` if it had no rows."
function add_rows!(growth::Growth, ours::Tree, theirs::Tree, path::String)::Tree
    count_rows(theirs) == 0 && return ours
    count_rows(ours) == 0 && return theirs
    layout_of(ours) in ("padded", "reference") && refuse_layout(ours, path)
    theirs = in_our_unit(growth, ours, theirs, path)
    layouts = (layout_of(ours), layout_of(theirs))
    if "nullable" in layouts
        add_nullable_rows!(growth, make_nullable!(growth, ours), theirs, path)
    elseif layouts[1] == "union"
        add_union_rows!(growth, ours, theirs, path)
    elseif layouts == ("dense", "dense") && ours.array.shape[2:end] == theirs.array.shape[2:end]
        has_same_numbers(growth, ours, theirs) || refuse_rows(ours, theirs, path)
        extend!(ours.array, theirs.array)
        join_types!(growth, ours, theirs)
    elseif has_array_rows(ours) && (has_array_rows(theirs) || (layouts == ("csr", "dense") && own_rank(theirs) > 0))
        add_ragged_rows!(growth, make_csr!(growth, ours), make_csr!(growth, theirs), path)
    elseif layouts == ("text", "text") && key_of(ours, "kind") == key_of(theirs, "kind")
        add_ragged_rows!(growth, ours, theirs, path)
    elseif layouts == ("record", "record")
        add_table_rows!(growth, without_blocks!(growth, ours), theirs, path)
    elseif layouts == ("categorical", "categorical")
        add_categorical_rows!(growth, ours, theirs, path)
    else
        refuse_rows(ours, theirs, path)
    end
    return ours
end

const NANOSECONDS = Dict{String,Int}(unit => Dates.tons(P(1)) for (unit, P) in PERIOD_TYPES if !(P in (Year, Month)))

"`theirs` as counts of our unit, if ours are times from NumPy, whose units Julia's types lack. No value is rounded."
function in_our_unit(growth::Growth, ours::Tree, theirs::Tree, path::String)
    unit, meaning = key_of(ours, "unit"), key_of(ours, "meaning")
    haskey(NANOSECONDS, unit) && !haskey(keys_of(ours), "type_id") && length(ours.array.shape) == 1 || return theirs
    period = findfirst(P -> "Dates.$(nameof(P))" == type_name(growth, key_of(theirs, "type_id")), PERIOD_TYPES)
    # `load` gives times in microseconds and nanoseconds as periods since 1970.
    is_period = is_table(theirs) && (meaning == "timedelta" || (meaning == "datetime" && period in ("us", "ns")))
    counts, given = is_period ? (get(theirs.children, "value", theirs), period) : (theirs, key_of(theirs, "unit"))
    haskey(NANOSECONDS, given) && (is_period || key_of(theirs, "meaning") == meaning) && length(counts.array.shape) == 1 || return theirs
    scaled = Int128.(integers_of(counts)) .* NANOSECONDS[given]
    all(each -> each % NANOSECONDS[unit] == 0 && abs(each ÷ NANOSECONDS[unit]) <= typemax(Int), scaled) ||
        throw(Refusal(path, "the store counts its times in $unit, which cannot hold the new ones exactly"))
    result = new_tree("dense", spooled(growth, Vector{Int}(scaled .÷ NANOSECONDS[unit])))
    merge!(keys_of(result), object("meaning" => meaning, "unit" => unit))
    return result
end

"Whether the numbers of two dense nodes mean the same. An enum is stored as its bits, and a matrix as stacked vectors are."
function has_same_numbers(growth::Growth, ours::Tree, theirs::Tree)
    innermost(tree) = foldl((id, _) -> element_id(growth, id), stacked_ranks(tree); init=key_of(tree, "type_id"))
    ours.array.data_type == theirs.array.data_type && all(key -> key_of(ours, key) == key_of(theirs, key), ("meaning", "unit")) || return false
    return innermost(ours) === nothing || (stacked_ranks(ours) == stacked_ranks(theirs) && innermost(ours) == innermost(theirs))
end

"Whether each row is an array. So it is in a matrix from Python, which has no Julia type, and in a column of bytes."
has_array_rows(tree::Tree) =
    layout_of(tree) == "csr" || key_of(tree, "kind") == "bytes" ||
    (layout_of(tree) == "dense" && (haskey(keys_of(tree), "stacked") || (!haskey(keys_of(tree), "type_id") && own_rank(tree) > 0)))

function add_ragged_rows!(growth::Growth, ours::Tree, theirs::Tree, path::String)
    key_of(ours, "role") == key_of(theirs, "role") && row_rank(ours) == row_rank(theirs) ||
        throw(Refusal(path, "cannot append $(description(theirs)) to $(description(ours)): their rows differ in kind or in rank"))
    if row_rank(ours) > 1 && shared_shape(ours) != shared_shape(theirs)
        add_shapes!(growth, ours)
        add_shapes!(growth, theirs)
    end
    values = values_of(ours)
    layout_of(ours) == "text" && (values_of(theirs).array === nothing || values_of(theirs).array.data_type != "uint8") && refuse_rows(ours, theirs, path)
    add_integers!(growth, ours.children["offsets"], integers_of(theirs.children["offsets"])[2:end] .+ count_rows(values))
    haskey(ours.children, "shapes") && extend!(ours.children["shapes"].array, theirs.children["shapes"].array)
    ours.children["values"] = add_rows!(growth, values, values_of(theirs), path)
    layout_of(ours) == "text" || join_types!(growth, ours, theirs)
end

function add_table_rows!(growth::Growth, ours::Tree, theirs::Tree, path::String)
    issetequal(field_names(ours), field_names(theirs)) && key_of(ours, "type_id") in (nothing, key_of(theirs, "type_id")) ||
        refuse_rows(ours, theirs, path)
    columns = Dict{String,Tree}(named_children(theirs))
    for field::Object in fields_of(ours)
        key, name = field["key"]::String, field["name"]::String
        key_of(ours, "role") == "sparse" && name == "indices" && match_integers!(growth, ours.children[key], columns[name])
        ours.children[key] = add_rows!(growth, ours.children[key], columns[name], joined(path, decode_text(name)))
    end
    keys_of(ours)["rows"] += count_rows(theirs)
end

"Give rows of indices the integer type of ours, since SciPy's are 32 bits wide and Julia's 64."
function match_integers!(growth::Growth, ours::Tree, theirs::Tree)
    leaf(tree::Tree) = tree.array === nothing ? values_of(tree) : tree
    T, numbers = NUMBER_TYPES[leaf(ours).array.data_type], integers_of(leaf(theirs))
    maximum(numbers; init=0) <= typemax(T) || return
    leaf(theirs).array = spooled(growth, reshape(Vector{T}(numbers), reverse(leaf(theirs).array.shape)...))
end

function add_nullable_rows!(growth::Growth, ours::Tree, theirs::Tree, path::String)
    values, is_nullable = values_of(ours), layout_of(theirs) == "nullable"
    new, mask = is_nullable ? (values_of(theirs), theirs.children["mask"].array) : (theirs, present_mask(count_rows(theirs)))
    if is_placeholder(new) && key_of(new, "type_id") === nothing
        new = blank_rows(growth, values, count_rows(new), path)
    elseif is_placeholder(values) && key_of(values, "type") === nothing
        values = blank_rows(growth, new, count_rows(values), path)
    end
    ours.children["values"] = add_rows!(growth, values, new, path)
    extend!(ours.children["mask"].array, mask)
end

variants_of(tree::Tree) = Tree[tree.children[string(tag)] for tag in 0:key_of(tree, "variants")::Int-1]

"Add each of their variants to the first of ours that takes it, or as a new one."
function add_union_rows!(growth::Growth, ours::Tree, theirs::Tree, path::String)
    is_union, count = layout_of(theirs) == "union", count_rows(theirs)
    tags = is_union ? integers_of(theirs.children["tags"]) : zeros(Int, count)
    index = is_union ? integers_of(theirs.children["index"]) : collect(0:count-1)
    numbers, starts = Int[], Int[]
    for new in (is_union ? variants_of(theirs) : [theirs])
        variants = variants_of(ours)
        # Only slots that are not in use name a variant that has no rows.
        at = count_rows(new) == 0 ? 1 : findfirst(variant -> takes_rows(growth, variant, new), variants)
        push!(numbers, something(at, length(variants) + 1) - 1)
        push!(starts, at === nothing || count_rows(new) == 0 ? 0 : count_rows(variants[at]))
        ours.children[string(numbers[end])] = at === nothing ? new : add_rows!(growth, variants[at], new, path)
        keys_of(ours)["variants"] += at === nothing
    end
    add_integers!(growth, ours.children["tags"], numbers[tags.+1])
    add_integers!(growth, ours.children["index"], starts[tags.+1] .+ index)
end

"Whether a variant takes these rows. It is tried on copies, since a refusal leaves nodes half changed."
function takes_rows(growth::Growth, variant::Tree, new::Tree)
    declared_id(growth, key_of(variant, "type_id")) in (nothing, declared_id(growth, key_of(new, "type_id"))) || return false
    try
        add_rows!(growth, copy_tree(variant), copy_tree(new), "")
    catch error
        error isa Refusal || rethrow()
        return false
    end
    return true
end

function add_categorical_rows!(growth::Growth, ours::Tree, theirs::Tree, path::String)
    categories, given = ours.children["categories"], theirs.children["categories"]
    key_of(ours, "ordered") == key_of(theirs, "ordered") || throw(Refusal(path, "only one of the store and the new rows has ordered categories"))
    takes_rows(growth, categories, given) || refuse_rows(categories, given, path)
    known, labels = row_bytes(categories, path), row_bytes(given, path)
    codes = Dict{String,Int}(label => code - 1 for (code, label) in enumerate(known))
    numbers = Int[get!(codes, label, length(codes)) for label in labels]
    key_of(ours, "ordered") === true && !(issorted(numbers) && length(codes) in (length(known), length(labels))) &&
        throw(Refusal(path, "its categories are ordered, so list the earlier ones first, in their order, and then the new ones"))
    new = labels[numbers.>=length(known)]
    isempty(new) || (ours.children["categories"] = add_rows!(growth, categories, with_rows(growth, given, new, path), path))
    add_integers!(growth, ours.children["codes"], Int[get(numbers, code + 1, 0) for code in integers_of(theirs.children["codes"])])
end

"Replace the rows of a column of numbers or text by those with these bytes."
function with_rows(growth::Growth, tree::Tree, rows::Vector{String}, path::String)
    is_table(tree) && throw(Refusal(path, "its categories are not numbers or text, so only Python can add to them"))
    bytes = spooled(growth, Vector{UInt8}(join(rows)))
    if tree.array === nothing
        values_of(tree).array, tree.children["offsets"].array = bytes, spooled(growth, pushfirst!(cumsum(map(ncodeunits, rows)), 0))
    else
        tree.array = GrowingArray(tree.array.data_type, vcat(length(rows), tree.array.shape[2:end]), nothing, bytes.pieces)
    end
    return tree
end
