# Reading each layout of the store format as a Julia value.

# Constructors of the structs in Base that a store holds as records, by type name and field names.
const BASE_STRUCTS = Dict{Tuple{String,Vector{String}},Any}(
    ("Rational", ["num", "den"]) => (//), ("Complex", ["re", "im"]) => Complex, ("Pair", ["first", "second"]) => Pair,
)

"Whether a node is a group, or a dictionary or set that was ordered in the source."
keeps_order(node::Node) = role(node) == "group" || startswith(bare_type_name(node), "Ordered")

"Read a node as the value that it was in the source. Each node is read once, so that links to it give the same object."
read_value(node::Node) = layout(node) == "scalar" ? unpack(node, read_scalar(node)) : memoize(node, :value) do
    can_hold_links = layout(node) in ("record", "keyed") && !haskey(node.attributes, "rows")
    can_hold_links ? read_container(node) : restore_axes(node, unpack(node, read_layout(node)))
end

"Read a record or a keyed node. If a link inside it leads back to it, both it and the link give a handle."
function read_container(node::Node)
    memo, started = node.store.memo, memo_key(node, :started)
    haskey(memo, started) && return handle_type(node)(Targets(() -> Any[read_layout(node)], node), 1)
    memo[started] = true
    value = try
        read_layout(node)
    finally
        delete!(memo, started)
    end
    handle = get(memo, memo_key(node, :value), nothing)
    handle === nothing && return value
    @atomic getfield(handle, :targets).rows = Any[value]
    return handle
end

function read_layout(node::Node)
    kind = layout(node)
    kind == "opaque" && return Description(decode_text(node.attributes["description"]::String))
    kind == "keyed" && return read_keyed(node)
    kind == "sparse" && return read_sparse(node)
    kind == "record" && (!haskey(node.attributes, "rows") || role(node) == "frame") && return read_record(node)
    haskey(node.attributes, "shape") || return restore_unassigned(node, read_elements(node))
    shape = integers(node.attributes["shape"])
    isempty(shape) && return read_column(node)[1]
    dims = (reverse(shape)...,)
    return kind == "dense" ? read_dense(node, dims) : reshape(restore_unassigned(node, read_column(node)), dims)
end

"Read a node that has rows as an array. A dense node keeps all its dimensions, and any other gives a vector."
function read_elements(node::Node)
    kind = layout(node)
    kind == "dense" && return read_dense(node, nothing)
    kind == "reference" && return read_reference(node)
    kind == "csr" && return read_csr(node)
    kind == "padded" && return read_padded(node)
    kind == "record" && return read_table(node)
    kind == "text" && return collect_if_loading(node, read_text(node))
    kind == "nullable" && return collect_if_loading(node, read_nullable(node))
    kind == "union" && return collect_if_loading(node, read_union(node))
    kind == "categorical" && return collect_if_loading(node, read_categorical(node))
    throw(Error("$(location(node)): this release of ReshapeStore cannot read the layout $(repr(kind)); upgrade it"))
end

"Read a node that has rows as a vector with one element for each row."
function read_column(node::Node)
    array = read_elements(node)
    return ndims(array) == 1 ? array : Stacked(array, Val(ndims(array) - 1))
end

"The number of rows of a node, from the metadata and the index of its block."
function count_rows(node::Node)::Int
    kind = layout(node)
    kind == "record" && return node.attributes["rows"]
    kind in ("dense", "reference") && return stored_dims(node)[end]
    kind in ("csr", "text") && return count_rows(child(node, "offsets")) - 1
    return count_rows(child(node, kind == "nullable" ? "mask" : kind == "union" ? "tags" : kind == "padded" ? "values" : "codes"))
end

"The size of a node's array in Julia's order, without the axis that holds the halves of 128-bit integers."
function stored_dims(node::Node)
    shape = stored_shape(node)
    node.block === nothing || (shape[1] = only(diff(node.block.offsets[node.path][node.member:node.member+1])))
    get(node.attributes, "meaning", "") in ("int128", "uint128") && pop!(shape)
    return reverse!(shape)
end

"Read a child that is a plain array, such as `offsets`."
child_array(node::Node, key::String) = read_dense(child(node, key), nothing)

"""
Turn a lazy array into an `Array` for `load`, so that each element is computed once.

An array with placeholders stays lazy, because computing one may throw. Its nullable parent is collected instead.
"""
collect_if_loading(node::Node, @nospecialize(array::AbstractArray)) =
    node.store.access == :load && !node.has_placeholders ? collect(array) : array

"Read a dense node. If its first stored axis is a flattened array, `outer_dims` is the size of that array."
function read_dense(node::Node, outer_dims::Union{Nothing,Dims})
    data_type = node.store.nodes[node.path]["data_type"]::String
    T = number_type(node, data_type)
    itemsize = sizeof(NUMBER_TYPES[data_type])
    if node.block === nothing
        shards = Shards(node, itemsize)
        dims = reverse(shards.shape)
    else
        part, shape = read_block_part(T, node, itemsize)
        dims = reverse(shape)
    end
    # A 128-bit integer is stored as two halves on an extra axis.
    T === NUMBER_TYPES[data_type] || popfirst!(dims)
    outer_dims === nothing || splice!(dims, length(dims), outer_dims)
    array = node.block === nothing ? stored_array(T, shards, (dims...,)) : reshape(part, (dims...,))
    haskey(node.attributes, "unit") && (array = collect_if_loading(node, decode_times(node, array, time_decoder(node)...)))
    for rank in reverse!(integers(get(node.attributes, "stacked", Any[])))
        array = Stacked(array, Val(rank))
    end
    return array
end

"Counts of a time unit as values of type `T`. NumPy's NaT, which a JLD2 file cannot hold, becomes `missing`."
function decode_times(node::Node, counts::AbstractArray{Int64}, ::Type{T}, decode) where {T}
    source = node.store.root["source"]
    is_from_julia = haskey(node.attributes, "type_id") || (source !== nothing && source["format"] == "jld2")
    (is_from_julia || (node.store.access == :load && !(NOT_A_TIME in counts))) && return lazy_map(decode, T, counts)
    return lazy_map(count -> count == NOT_A_TIME ? missing : decode(count), Union{Missing,T}, counts)
end

function checked_ragged(node::Node, values::AbstractArray, offsets::AbstractVector)
    first(offsets) == 0 && last(offsets) == size(values)[end] ||
        throw_damaged(node, "its offsets do not fit its values")
    return Ragged(values, offsets)
end

function read_csr(node::Node)
    items = child(node, "values"; has_placeholders=false)
    # Read the offsets first: allocating them after the large values would trigger a garbage collection.
    offsets = child_array(node, "offsets")
    rows = checked_ragged(node, restore_unassigned(items, read_elements(items)), offsets)
    ordered, read_only = keeps_order(node), is_opened(node.store)
    role(node) == "dict" && return collect_if_loading(node, dict_rows(rows; ordered, read_only))
    role(node) == "set" && return collect_if_loading(node, set_rows(rows; ordered, read_only))
    role(items) == "frame" && return lazy_map(columns, typeof(column_views(rows.values, 1:0)), rows)
    has_child(node, "shapes") || return rows
    shapes = child_array(node, "shapes")
    return reshape_rows(rows, shapes, Val(size(shapes, 1)))
end

function read_padded(node::Node)
    shapes = has_child(node, "shapes") ? child_array(node, "shapes") : reshape(child_array(node, "lengths"), 1, :)
    return Padded(child_array(node, "values"), shapes)
end

function read_text(node::Node)
    T = TEXT_TYPES[node.attributes["kind"]]
    rows = checked_ragged(node, child_array(node, "values"), child_array(node, "offsets"))
    return text_rows(T === Vector{UInt8} && is_opened(node.store) ? Base.CodeUnits{UInt8,String} : T, rows)
end

text_rows(::Type{T}, rows::Ragged) where {T} = lazy_map(bytes -> from_text(T, String(bytes)), T, rows)

function read_categorical(node::Node)
    levels = read_column(child(node, "categories"; has_placeholders=false))
    if get(node.attributes, "ordered", false)::Bool
        labels = collect(levels)
        levels = [CategoricalValue(labels, code) for code in eachindex(labels)]
    end
    return categorical_rows(child_array(node, "codes"), levels)
end

categorical_rows(codes::AbstractVector, levels::AbstractVector) =
    lazy_map(code -> levels[Int(code)+1], eltype(levels), codes)

"Read a nullable node. An unassigned row is the value `undef`; see `restore_unassigned`."
function read_nullable(node::Node)
    mask = child_array(node, "mask")
    codes = Set{UInt8}(mask)
    codes ⊆ 0:4 || throw_damaged(node, "its mask has a code other than 0 to 4")
    Absent = Union{(typeof(ABSENT_VALUES[code]) for code in codes if code != 0)...}
    values = read_column(child(node, "values"; has_placeholders=true))
    # If no row is present, the values may be a table with no fields, which says nothing of their type.
    is_untyped = !(0 in codes) && eltype(values) === typeof((;))
    return nullable_rows(is_untyped ? Absent : Union{Absent,eltype(values)}, mask, values)
end

nullable_rows(::Type{T}, mask::AbstractVector{UInt8}, values::AbstractVector) where {T} =
    Computed{T}(size(mask)) do i
        code = mask[i]
        code == 0 ? values[i] : code == 2 ? nothing : code == 3 ? undef : missing
    end

"""
Replace each `undef` in a nullable node's array by an unassigned element, as the source's array had.

This is for arrays only. The field of a struct stays `undef`, because a NamedTuple cannot have an unassigned one.
"""
function restore_unassigned(node::Node, @nospecialize(array::AbstractArray))
    layout(node) == "nullable" && UndefInitializer <: eltype(array) || return array
    T = Base.typesplit(eltype(array), UndefInitializer)
    can_be_unassigned(T) || (T = Any)
    array isa Array || return lazy_map(item -> item === undef ? throw(UndefRefError()) : item, T, array)
    return copy_assigned!(similar(array, T), array)
end

"Whether an `Array{T}` can have unassigned elements. One of plain bits cannot."
can_be_unassigned(T::Type) = !(T === Union{} || isbitstype(T) || Base.isbitsunion(T))

function copy_assigned!(target::Array, source::Array)
    for (i, item) in enumerate(source)
        item === undef || (target[i] = item)
    end
    return target
end

variant_nodes(node::Node) = Node[child(node, string(tag)) for tag in 0:node.attributes["variants"]::Int-1]

# A Union of many types takes far longer to compile than it saves.
union_type(variants::Vector{AbstractVector}) = length(variants) <= 4 ? Union{map(eltype, variants)...} : Any

function read_union(node::Node)
    nodes = variant_nodes(node)
    variants = tell_apart(nodes, AbstractVector[read_column(each) for each in nodes])
    return union_rows(union_type(variants), child_array(node, "tags"), child_array(node, "index"), variants)
end

union_rows(::Type{T}, tags::AbstractVector, index::AbstractVector, variants::Vector{AbstractVector}) where {T} =
    Computed{T}(i -> variants[Int(tags[i])+1][index[i]+1], size(tags))

"Field names as keys: strings for a group or a dictionary with string keys, and otherwise symbols."
function field_keys(node::Node, names::Vector{String})
    role(node) in ("group", "dict") && return names
    any(contains('\0'), names) &&
        throw(Error("$(location(node)): a field's name contains a NUL character, so it cannot be a Symbol"))
    return Symbol[Symbol(name) for name in names]
end

is_dictionary(node::Node) = role(node) in ("group", "dict", "symbol_dict")

"The constructor of the struct in Base that a record stands for, or `nothing`."
base_constructor(node::Node, names::Vector{String}) = get(BASE_STRUCTS, (bare_type_name(node), names), nothing)

"`values` with a concrete element type, if they all have the same type."
narrow_eltype(values::Vector{Any}) =
    !isempty(values) && allequal(typeof(each) for each in values) ? Vector{typeof(values[1])}(values) : values

"Read a record as one value: a tuple, a dictionary or a NamedTuple."
function read_record(node::Node)
    members = fields(node)
    names, values = field_names(members), Any[read_value(member) for (_, member) in members]
    role(node) == "group" && return OrderedDict(names, values)
    is_dictionary(node) && return make_dict(field_keys(node, names), narrow_eltype(values), keeps_order(node))
    return plain_record(node, names, values)
end

"The values of a record's fields as a tuple, one of the `BASE_STRUCTS` or a NamedTuple."
function plain_record(node::Node, names::Vector{String}, values::Vector{Any})
    role(node) == "tuple" && return Tuple(values)
    construct = base_constructor(node, names)
    return construct === nothing ? NamedTuple{Tuple(field_keys(node, names))}(Tuple(values)) : construct(values...)
end

"Read a record that has rows as a vector of them."
function read_table(node::Node)
    members, count = fields(node), node.attributes["rows"]::Int
    names, vectors = field_names(members), Any[read_column(member) for (_, member) in members]
    all(each -> length(each) == count, vectors) || throw_damaged(node, "its columns differ in length")
    role(node) == "tuple" && return Table(Tuple(vectors), count)
    keys = field_keys(node, names)
    if is_dictionary(node)
        may_be_absent(member) = role(node) == "group" && layout(member) == "nullable"
        masks = Any[may_be_absent(member) ? child_array(member, "mask") : nothing for (_, member) in members]
        return collect_if_loading(node, table_dict_rows(node, keys, vectors, masks, count))
    end
    rows = Table(NamedTuple{Tuple(keys)}(Tuple(vectors)), count)
    role(node) == "offset" && return offset_rows(rows.parent, rows.offsets)
    role(node) == "sparse" && return collect_if_loading(node, sparse_rows(rows))
    construct = base_constructor(node, names)
    return construct === nothing ? rows : collect_if_loading(node, base_struct_rows(construct, vectors...))
end

"Each row of a table as a dictionary from `keys` to its elements of `vectors`, without those that `masks` say it lacks."
function table_dict_rows(node::Node, keys::Vector{K}, vectors::Vector{Any}, masks::Vector{Any}, count::Int) where {K}
    is_complete = all(isnothing, masks)
    function entries(i)
        is_complete && return keys, Any[each[i] for each in vectors]
        present = findall(mask -> mask === nothing || mask[i] != NOT_A_MEMBER, masks)
        return keys[present], Any[vectors[k][i] for k in present]
    end
    read_only = is_opened(node.store)
    (read_only || keeps_order(node)) && return Computed{OrderedDict{K,Any}}(i -> OrderedDict(entries(i)..., read_only), (count,))
    return Computed{Dict{K,Any}}(i -> to_dict(entries(i)...), (count,))
end

"A vector of one of the `BASE_STRUCTS`, from the columns of its two fields."
function base_struct_rows(construct::F, firsts::AbstractVector{A}, seconds::AbstractVector{B}) where {F,A,B}
    construct === Pair && return Computed{Pair{A,B}}(i -> Pair{A,B}(firsts[i], seconds[i]), size(firsts))
    return Computed{Base.promote_op(construct, A, B)}(i -> construct(firsts[i], seconds[i]), size(firsts))
end

function read_keyed(node::Node)
    keys = read_column(child(node, "keys"))
    role(node) == "set" && return make_set(keys, keeps_order(node))
    values = read_column(child(node, "values"))
    if has_child(node, "rest")
        rest = child(node, "rest")
        members = fields(rest)
        keys = vcat(keys, field_keys(rest, field_names(members)))
        values = append!(Vector{Any}(values), Any[read_value(member) for (_, member) in members])
    end
    return make_dict(keys, values, keeps_order(node))
end
