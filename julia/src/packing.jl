# Unpacking netCDF variables, by the key `packing` of the store format.

"The values of a node whose stored number or array is `stored`. Without `packing`, they are the same."
function unpack(node::Node, @nospecialize(stored))
    haskey(node.attributes, "packing") || return stored
    packing = node.attributes["packing"]::Object
    N = get(packing, "unsigned", false)::Bool ? unsigned(eltype(stored)) : eltype(stored)
    T = NUMBER_TYPES[packing["dtype"]::String]
    given(type, key) = haskey(packing, key) ? decode_number(type, packing[key]) : nothing
    absent = N[decode_number(N, each) for each in get(packing, "missing", Any[])]
    low, high = given(N, "min"), given(N, "max")
    decode = unpacker(N, T, absent, low, high, given(T, "scale"), given(T, "offset"))
    stored isa Number && return decode(stored)
    has_mask = !isempty(absent) || low !== nothing || high !== nothing
    return collect_if_loading(node, lazy_map(decode, has_mask ? Union{Missing,T} : T, stored))
end

function unpacker(::Type{N}, ::Type{T}, absent::Vector{N}, low, high, scale, offset) where {N,T}
    return function (stored)
        number = reinterpret(N, stored)
        any(each -> each == number || (isnan(each) && isnan(number)), absent) && return missing
        ((low !== nothing && number < low) || (high !== nothing && number > high)) && return missing
        scaled = scale === nothing ? T(number) : T(number) * scale
        return offset === nothing ? scaled : scaled + offset
    end
end
