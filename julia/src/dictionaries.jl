# Dictionaries and sets, from their keys and values in order.

"A read-only dictionary that keeps its order, and keeps every entry even where two keys are equal."
struct Entries{K,V} <: AbstractDict{K,V}
    keys::Vector{K}
    values::Vector{V}
    places::Dict{K,Int}
end

Entries(keys::AbstractVector{K}, values::AbstractVector{V}) where {K,V} =
    Entries{K,V}(keys, values, places_of(keys))

places_of(keys::AbstractVector{K}) where {K} = Dict{K,Int}(key => place for (place, key) in enumerate(keys))

Base.length(entries::Entries) = length(entries.keys)

Base.iterate(entries::Entries{K,V}, place::Int=1) where {K,V} =
    place > length(entries) ? nothing : (Pair{K,V}(entries.keys[place], entries.values[place]), place + 1)

function Base.get(entries::Entries, key, default)
    place = get(entries.places, key, 0)
    return place == 0 ? default : entries.values[place]
end

function as_dict(keys::AbstractVector{K}, values::AbstractVector{V}) where {K,V}
    dict = sizehint!(Dict{K,V}(), length(keys))
    for (key, value) in zip(keys, values)
        dict[key] = value
    end
    return dict
end

"Mutable keys differ by identity, which a store does not keep. A `Dict` would drop all but one that are alike."
function dictionary(keys::AbstractVector, values::AbstractVector, ordered::Bool)
    dict = ordered ? nothing : as_dict(keys, values)
    return dict !== nothing && length(dict) == length(keys) ? dict : Entries(keys, values)
end

function set_of(items::AbstractVector{T}, ordered::Bool) where {T}
    set = ordered ? nothing : Set{T}(items)
    return set !== nothing && length(set) == length(items) ? set : keys(Entries(items, fill(nothing, length(items))))
end

"Whether distinct keys of this type stay distinct once they are read."
is_plain_key(K::Type) = K <: Union{Number,String,Symbol,Char,TimeType} || (K <: Tuple && all(is_plain_key, fieldtypes(K)))

function dictionary_rows(rows::Ragged, ordered::Bool)
    K, V = eltype(rows.values.keys), eltype(rows.values.values)
    T = ordered ? Entries{K,V} : is_plain_key(K) ? Dict{K,V} : AbstractDict{K,V}
    return mapped(row -> dictionary(row.keys, row.values, ordered), T, rows)
end

function set_rows(rows::Ragged, ordered::Bool)
    K = eltype(rows.values)
    return mapped(row -> set_of(row, ordered), !ordered && is_plain_key(K) ? Set{K} : AbstractSet{K}, rows)
end
