# Dictionaries and sets, built from their stored keys and values.

"A dictionary that iterates in insertion order. It keeps every stored entry, even where two keys are equal."
struct OrderedDict{K,V} <: AbstractDict{K,V}
    keys::Vector{K}
    values::Vector{V}
    indices::Dict{K,Int}
    is_read_only::Bool
end

OrderedDict(keys::AbstractVector{K}, values::AbstractVector{V}, is_read_only::Bool=false) where {K,V} =
    OrderedDict{K,V}(Vector{K}(keys), Vector{V}(values), index_keys!(Dict{K,Int}(), keys), is_read_only)

function index_keys!(indices::Dict, keys::AbstractVector)
    for (i, key) in enumerate(keys)
        indices[key] = i
    end
    return indices
end

Base.length(dict::OrderedDict) = length(dict.keys)
Base.copy(dict::OrderedDict) = OrderedDict(dict.keys, dict.values)
Base.empty(::OrderedDict, ::Type{K}, ::Type{V}) where {K,V} = OrderedDict(K[], V[])
Base.sizehint!(dict::OrderedDict, ::Integer) = dict

Base.iterate(dict::OrderedDict{K,V}, i::Int=1) where {K,V} =
    i > length(dict) ? nothing : (Pair{K,V}(dict.keys[i], dict.values[i]), i + 1)

Base.get(dict::OrderedDict, key, default) = get(Returns(default), dict, key)

function Base.get(default::Base.Callable, dict::OrderedDict, key)
    i = get(dict.indices, key, 0)
    return i == 0 ? default() : dict.values[i]
end

check_writable(dict::OrderedDict) =
    dict.is_read_only && throw(Error("this dictionary is read-only, because it came from `open`; `copy` it, or use `ReshapeStore.restore`"))

function Base.setindex!(dict::OrderedDict{K,V}, value, key) where {K,V}
    check_writable(dict)
    converted = convert(V, value)
    i = get!(dict.indices, key, length(dict) + 1)
    if i > length(dict)
        push!(dict.keys, key)
        push!(dict.values, converted)
    else
        dict.values[i] = converted
    end
    return dict
end

function Base.filter!(keep, dict::OrderedDict)
    check_writable(dict)
    kept = Bool[keep(pair) for pair in dict]
    keepat!(dict.keys, kept)
    keepat!(dict.values, kept)
    index_keys!(empty!(dict.indices), dict.keys)
    return dict
end

Base.delete!(dict::OrderedDict, key) = filter!(pair -> !isequal(pair.first, key), dict)
Base.empty!(dict::OrderedDict) = filter!(Returns(false), dict)
Base.pop!(dict::OrderedDict, key, default) = haskey(dict, key) ? pop!(dict, key) : default

function Base.pop!(dict::OrderedDict, key)
    value = dict[key]
    delete!(dict, key)
    return value
end

function to_dict(keys::AbstractVector{K}, values::AbstractVector{V}) where {K,V}
    dict = sizehint!(Dict{K,V}(), length(keys))
    for (key, value) in zip(keys, values)
        dict[key] = value
    end
    return dict
end

"""
A `Dict`, or an `OrderedDict` if the order matters or two keys are equal.

Mutable keys can differ by identity alone, and are read as equal values. A `Dict` would drop all but one of them.
"""
function make_dict(keys::AbstractVector, values::AbstractVector, ordered::Bool)
    ordered && return OrderedDict(keys, values)
    dict = to_dict(keys, values)
    return length(dict) == length(keys) ? dict : OrderedDict(keys, values)
end

"A read-only set that keeps the order of `items`, and keeps those that are equal."
ordered_set(items::AbstractVector) = keys(OrderedDict(items, fill(nothing, length(items)), true))

"A `Set`, or an `ordered_set` if the order matters or two items are equal."
function make_set(items::AbstractVector{T}, ordered::Bool) where {T}
    ordered && return ordered_set(items)
    set = Set{T}(items)
    return length(set) == length(items) ? set : ordered_set(items)
end

"Whether keys of this type are compared by value, so that distinct keys are still distinct after they are read."
is_value_type(K::Type) =
    K <: Union{Number,String,Symbol,Char,TimeType} || (K <: Tuple && all(is_value_type, fieldtypes(K)))

"Each row of keys and values as a dictionary."
function dict_rows(rows::Ragged; ordered::Bool, read_only::Bool)
    K, V = eltype(rows.values.keys), eltype(rows.values.values)
    read_only && return lazy_map(row -> OrderedDict(row.keys, row.values, true), OrderedDict{K,V}, rows)
    T = ordered ? OrderedDict{K,V} : is_value_type(K) ? Dict{K,V} : AbstractDict{K,V}
    return lazy_map(row -> make_dict(row.keys, row.values, ordered), T, rows)
end

"Each row as a set."
function set_rows(rows::Ragged; ordered::Bool, read_only::Bool)
    K = eltype(rows.values)
    (ordered || read_only) && return lazy_map(ordered_set, AbstractSet{K}, rows)
    return lazy_map(row -> make_set(row, false), is_value_type(K) ? Set{K} : AbstractSet{K}, rows)
end
