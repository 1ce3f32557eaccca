# Each layout of the format as a Julia value.

const SPARSE_ARRAYS = Base.PkgId(Base.UUID("2f01184e-e22b-5df5-ae63-d93ebab69eaf"), "SparseArrays")

# Base's own structs that a store holds as records, by their names and fields.
const WELL_KNOWN = Dict{Tuple{String,Vector{String}},Any}(
    ("Rational", ["num", "den"]) => (//), ("Complex", ["re", "im"]) => Complex, ("Pair", ["first", "second"]) => Pair,
)

"The name of a node's source type, or of its elements' type if that is an array or may be absent."
function type_name(node::Node)
    wrappers = r"^(?:(?:Vector|Matrix|Array|Union|InlineUnionEl)\{(?:Missing, |Nothing, )*)*(\w*)"
    return String(match(wrappers, get(node.ours, "type", "")::String)[1])
end

is_ordered(node::Node) = startswith(type_name(node), "Ordered")

"A node as the value that it was in the source."
function value(node::Node)
    kind = layout(node)
    kind == "scalar" && return inline_scalar(node)
    kind == "opaque" && return Description(decode_text(node.ours["description"]::String))
    kind == "keyed" && return keyed(node)
    kind == "sparse" && return sparse_array(node)
    kind == "record" && (!haskey(node.ours, "rows") || role(node) == "frame") && return record(node)
    haskey(node.ours, "shape") || return elements(node)
    shape = integers(node.ours["shape"])
    isempty(shape) && return column(node)[1]
    dims = (reverse(shape)...,)
    return kind == "dense" ? dense(node, dims) : reshape(column(node), dims)
end

"A node that has rows, as an array. That of a dense node has the dimensions of its own."
function elements(node::Node)
    kind = layout(node)
    kind == "dense" && return dense(node, nothing)
    kind == "csr" && return csr(node)
    kind == "padded" && return padded(node)
    kind == "text" && return held(node, texts(TEXTS[node.ours["kind"]], ragged(node, part(node, "values"))))
    kind == "record" && return table(node)
    kind == "nullable" && return held(node, nullable(node))
    kind == "union" && return held(node, mixed(node))
    kind == "categorical" &&
        return held(node, categorical(part(node, "codes"), column(child(node, "categories"; has_blanks=false))))
    throw(Error("$(place(node)): it has the layout $(repr(kind)), which this release does not know; upgrade it"))
end

"A node that has rows, as a vector of them."
function column(node::Node)
    array = elements(node)
    return ndims(array) == 1 ? array : stacked(array, Val(ndims(array) - 1))
end

part(node::Node, key::String) = dense(child(node, key), nothing)

"What is loaded becomes an ordinary array, so that its elements are made once. A blank must not be made at all."
held(node::Node, @nospecialize(array::AbstractArray)) =
    node.store.access == :read && !node.has_blanks ? collect(array) : array

"`outer` is the size of the source's array, where the first stored axis is its flat form."
function dense(node::Node, outer::Union{Nothing,Dims})
    data_type = node.store.nodes[node.path]["data_type"]::String
    T = number_type(node, data_type)
    shards = Shards(node, sizeof(NUMBERS[data_type]))
    dims = reverse(shards.shape)
    T === NUMBERS[data_type] || popfirst!(dims)
    outer === nothing || splice!(dims, length(dims), outer)
    array = stored_array(T, shards, (dims...,))
    haskey(node.ours, "unit") && (array = held(node, moments(node, array, clock(node)...)))
    for rank in reverse!(integers(get(node.ours, "stacked", Any[])))
        array = stacked(array, Val(rank))
    end
    return array
end

function moments(node::Node, counts::AbstractArray{Int64}, ::Type{T}, moment) where {T}
    source = node.store.root["source"]
    is_julia = source !== nothing && source["format"] == "jld2"
    (is_julia || (node.store.access == :read && !(NOT_A_TIME in counts))) && return mapped(moment, T, counts)
    return mapped(count -> count == NOT_A_TIME ? missing : moment(count), Union{Missing,T}, counts)
end

ragged(node::Node, @nospecialize(values::AbstractArray)) = ragged(node, values, part(node, "offsets"))

function ragged(node::Node, values::AbstractArray, offsets::AbstractVector)
    first(offsets) == 0 && last(offsets) == size(values)[end] || damaged(node, "its offsets do not fit its values")
    return Ragged(values, offsets)
end

function csr(node::Node)
    items = child(node, "values"; has_blanks=false)
    # Allocated after the values, the offsets would set off a collection of garbage.
    offsets = part(node, "offsets")
    rows = ragged(node, elements(items), offsets)
    role(node) == "dict" && return held(node, dictionary_rows(rows, is_ordered(node)))
    role(node) == "set" && return held(node, set_rows(rows, is_ordered(node)))
    role(items) == "frame" && return mapped(columns, typeof(column_views(rows.values, 1:0)), rows)
    has_child(node, "shapes") || return rows
    shapes = part(node, "shapes")
    return shaped(rows, shapes, Val(size(shapes, 1)))
end

function padded(node::Node)
    shapes = has_child(node, "shapes") ? part(node, "shapes") : reshape(part(node, "lengths"), 1, :)
    return Padded(part(node, "values"), shapes)
end

texts(::Type{T}, rows::Ragged) where {T} = mapped(bytes -> from_text(T, String(bytes)), T, rows)

categorical(codes::AbstractVector, categories::AbstractVector) =
    mapped(code -> categories[Int(code)+1], eltype(categories), codes)

function nullable(node::Node)
    mask = part(node, "mask")
    found = Set{UInt8}(mask)
    found ⊆ 0:3 || damaged(node, "its mask has an unknown number")
    absent = Union{(typeof(ABSENCES[code]) for code in found if code != 0)...}
    values = column(child(node, "values"; has_blanks=true))
    is_blank = !(0 in found) && eltype(values) === typeof((;))
    return nullable(is_blank ? absent : Union{absent,eltype(values)}, mask, values)
end

nullable(::Type{T}, mask::AbstractVector{UInt8}, values::AbstractVector) where {T} =
    Computed{T}(size(mask)) do i
        code = mask[i]
        code == 0 ? values[i] : code == 1 ? missing : code == 2 ? nothing : undef
    end

function mixed(node::Node)
    variants = AbstractVector[column(child(node, string(tag))) for tag in 0:node.ours["variants"]::Int-1]
    # A Union of many types costs far more to compile than it saves.
    T = length(variants) <= 4 ? Union{map(eltype, variants)...} : Any
    return mixed(T, part(node, "tags"), part(node, "index"), variants)
end

mixed(::Type{T}, tags::AbstractVector, index::AbstractVector, variants::Vector{AbstractVector}) where {T} =
    Computed{T}(i -> variants[Int(tags[i])+1][index[i]+1], size(tags))

"The fields' names as a struct has them, or as `node` says that a dictionary has them."
function field_keys(node::Node, names::Vector{String})
    role(node) in ("group", "dict") && return names
    any(contains('\0'), names) && throw(Error("$(place(node)): a field's name holds a NUL, which a Symbol cannot"))
    return Symbol[Symbol(name) for name in names]
end

is_dictionary(node::Node) = role(node) in ("group", "dict", "symbol_dict")
well_known(node::Node, names::Vector{String}) = get(WELL_KNOWN, (type_name(node), names), nothing)

"The values in a vector of their own type, if they have only one."
narrowed(values::Vector{Any}) =
    !isempty(values) && allequal(typeof(each) for each in values) ? Vector{typeof(values[1])}(values) : values

function record(node::Node)
    members = fields(node)
    names, values = String[name for (name, _) in members], Any[value(member) for (_, member) in members]
    role(node) == "tuple" && return Tuple(values)
    role(node) == "group" && return as_dict(names, values)
    is_dictionary(node) && return dictionary(field_keys(node, names), narrowed(values), is_ordered(node))
    make = well_known(node, names)
    return make === nothing ? NamedTuple{Tuple(field_keys(node, names))}(Tuple(values)) : make(values...)
end

function table(node::Node)
    members, count = fields(node), node.ours["rows"]::Int
    names, parts = String[name for (name, _) in members], Any[column(member) for (_, member) in members]
    all(each -> length(each) == count, parts) || damaged(node, "its columns differ in length")
    role(node) == "tuple" && return Table(Tuple(parts), count)
    keys = field_keys(node, names)
    is_dictionary(node) &&
        return Computed{Dict{eltype(keys),Any}}(i -> as_dict(keys, Any[each[i] for each in parts]), (count,))
    rows = Table(NamedTuple{Tuple(keys)}(Tuple(parts)), count)
    role(node) == "sparse" && return held(node, sparse_rows(rows))
    make = well_known(node, names)
    return make === nothing ? rows : held(node, combined(make, parts...))
end

function combined(make::F, firsts::AbstractVector{A}, seconds::AbstractVector{B}) where {F,A,B}
    make === Pair && return Computed{Pair{A,B}}(i -> Pair{A,B}(firsts[i], seconds[i]), size(firsts))
    return Computed{Base.promote_op(make, A, B)}(i -> make(firsts[i], seconds[i]), size(firsts))
end

function keyed(node::Node)
    keys = column(child(node, "keys"))
    role(node) == "set" && return set_of(keys, is_ordered(node))
    values = column(child(node, "values"))
    if has_child(node, "rest")
        rest = child(node, "rest")
        members = fields(rest)
        keys = vcat(keys, field_keys(rest, String[name for (name, _) in members]))
        values = append!(Vector{Any}(values), Any[value(member) for (_, member) in members])
    end
    return dictionary(keys, values, is_ordered(node))
end

"SparseArrays takes longer to load than Julia to start, so only sparse data loads it."
from_sparse_arrays(name::Symbol) = invokelatest(getglobal, Base.require(SPARSE_ARRAYS), name)

"A function that makes a sparse array of rank `rank` from stored parts, and the type that it gives."
function sparse_maker(rank::Int, ::Type{V}, ::Type{I}) where {V,I}
    T = from_sparse_arrays(rank == 1 ? :SparseVector : :SparseMatrixCSC){V,I}
    return sparse_maker(T, I), T
end

sparse_maker(::Type{T}, ::Type{I}) where {T,I} = function (dims, data, indices, pointers)
    # SparseArrays trusts these, and would read outside its arrays.
    all(index -> 0 <= index < dims[end], indices) && issorted(pointers) && first(pointers) == 0 &&
        last(pointers) == length(data) == length(indices) ||
        throw(Error("the store is damaged: a sparse array's parts do not fit together"))
    from_one(numbers) = I[Int(number) + 1 for number in numbers]
    spans = (pointers[k]+1:pointers[k+1] for k in 1:length(pointers)-1)
    if all(span -> issorted(view(indices, span); lt=<=), spans)
        starts = T <: AbstractVector ? () : (from_one(pointers),)
        return invokelatest(T, reverse(dims)..., starts..., from_one(indices), Vector(data))::T
    end
    # SciPy allows indices in any order, and adds up repeated ones. Julia's types would miss some entries.
    owners = T <: AbstractVector ? () : (I[k for (k, span) in enumerate(spans) for _ in span],)
    assemble = from_sparse_arrays(T <: AbstractVector ? :sparsevec : :sparse)
    return invokelatest(assemble, from_one(indices), owners..., Vector(data), reverse(dims)...)::T
end

function sparse_array(node::Node)
    dims, data, indices = integers(node.ours["dims"]), part(node, "data"), part(node, "indices")
    # Julia counts the entries in the type of the indices, and a store need not.
    I = length(data) < typemax(eltype(indices)) && maximum(dims) <= typemax(eltype(indices)) ? eltype(indices) : Int64
    make, _ = sparse_maker(length(dims), eltype(data), I)
    return make(dims, data, indices, part(node, "indptr"))
end

function sparse_rows(rows::Table)
    isempty(rows) && return Any[]
    make, T = sparse_maker(maximum(length, rows.dims), eltype(eltype(rows.data)), eltype(eltype(rows.indices)))
    return mapped(row -> make(row.dims, row.data, row.indices, row.indptr), T, rows)
end
