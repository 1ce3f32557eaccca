# The types that values had in the source, from the root's table of types.

"The name of a node's type in the source, without any array or `Union` with `Missing` or `Nothing` around it."
function bare_type_name(node::Node)
    wrappers = r"^(?:(?:Vector|Matrix|Array|Union|InlineUnionEl)\{(?:Missing, |Nothing, )*)*(\w*)"
    return String(match(wrappers, get(node.attributes, "type", "")::String)[1])
end

type_entry(store::Store, id::Int) = (store.root["types"]::Vector{Any})[id+1]::Object

"A node's type as text, with module paths and all parameters if the store has them."
function full_type_name(node::Node)::String
    haskey(node.attributes, "type_id") || return decode_text(get(node.attributes, "type", "")::String)
    return memoize(() -> full_type_name(node.store, node.attributes["type_id"]::Int), node, :type)
end

function full_type_name(store::Store, id::Int)::String
    entry = type_entry(store, id)
    text(key) = decode_text(entry[key]::String)
    kind = text("kind")
    parts = String[full_type_name(store, each::Int) for each in get(entry, "parameters", Any[])::Vector{Any}]
    listed = join(parts, ", ")
    if kind == "type"
        name = haskey(entry, "module") ? string(text("module"), '.', text("name")) : text("name")
        return isempty(parts) ? name : "$name{$listed}"
    end
    kind == "union" && return "Union{$listed}"
    kind == "tuple" && return length(parts) == 1 ? "($listed,)" : "($listed)"
    kind == "unionall" && return "$(parts[2]) where $(parts[1])"
    kind == "typevar" && return parts == ["Union{}", "Core.Any"] ? text("name") : "($(parts[1]) <: $(text("name")) <: $(parts[2]))"
    type = full_type_name(store, entry["type"]::Int)
    kind == "refined" && return type
    haskey(entry, "value") || return "$type($listed)"
    type == "Core.Symbol" && return repr(Symbol(text("value")))
    value = String(take!(write_json(IOBuffer(), entry["value"])))
    return type in ("Core.Int64", "Core.Bool") ? value : "$type($value)"
end

"""
A struct or an enum in an array that holds several types. It reads as the NamedTuple or the integer that it wraps, and
equals it, but is unequal to a `Typed` of another type. [`typename`](@ref) gives its type.
"""
struct Typed{V}
    type::String
    value::V
end

"""
    typename(x) -> String

The type that a [`Typed`](@ref) or a [`Reference`](@ref) had in the source, such as `"Main.Agent"`.
"""
typename(x::Typed) = getfield(x, :type)

Base.getproperty(x::Typed, name::Symbol) = getproperty(getfield(x, :value), name)
Base.hash(x::Typed, seed::UInt) = hash(getfield(x, :value), seed)
Base.convert(::Type{T}, x::Typed{<:Integer}) where {T<:Number} = convert(T, getfield(x, :value))
(::Type{T})(x::Typed{<:Integer}) where {T<:Integer} = T(getfield(x, :value))

for equals in (:(==), :isequal)
    @eval Base.$equals(a::Typed, b::Typed) = typename(a) == typename(b) && $equals(getfield(a, :value), getfield(b, :value))
    @eval Base.$equals(x::Typed, plain::Union{NamedTuple,Number}) = $equals(getfield(x, :value), plain)
    @eval Base.$equals(plain::Union{NamedTuple,Number}, x::Typed) = $equals(plain, getfield(x, :value))
end

function Base.show(io::IO, x::Typed)
    print(io, escape_string(typename(x), ""))
    show_contents(io, getfield(x, :value))
end

"Show what a wrapper holds, without the field types that `show` gives for some NamedTuples."
show_contents(io::IO, @nospecialize(value)) = show(IOContext(io, :typeinfo => Any), value)
show_contents(io::IO, value::Integer) = print(io, '(', value, ')')

function show_contents(io::IO, @nospecialize(value::NamedTuple))
    print(io, '(')
    for (i, name) in enumerate(keys(value))
        print(io, i > 1 ? ", " : "", escape_string(String(name)), " = ")
        show(IOContext(io, :typeinfo => value[i] isa AbstractArray ? typeof(value[i]) : Any), value[i])
    end
    print(io, ')')
end

"Whether a node's type is one that a program defined, and not a NamedTuple or one of Julia's own numbers."
function has_own_type(node::Node, @nospecialize(T::Type))
    T <: NamedTuple && return role(node) == "struct" && !(bare_type_name(node) in ("", "NamedTuple"))
    return T <: Integer && layout(node) == "dense" && haskey(node.attributes, "type_id") && !startswith(full_type_name(node), "Core.")
end

"The columns that make up one array, with their rows wrapped in `Typed` where those of two columns could be mistaken."
function tell_apart(nodes::Vector{Node}, variants::Vector{AbstractVector})
    structs = count(each -> eltype(each) <: Union{NamedTuple,Typed,Reference}, variants)
    numbers = count(each -> eltype(each) <: Number, variants)
    return AbstractVector[
        has_own_type(node, eltype(rows)) && (eltype(rows) <: Number ? numbers : structs) > 1 ?
        typed_rows(full_type_name(node), rows) : rows for (node, rows) in zip(nodes, variants)
    ]
end

typed_rows(type::String, rows::AbstractVector{V}) where {V} = lazy_map(row -> Typed{V}(type, row), Typed{V}, rows)
