# Handles to objects that may be on a cycle. A handle reads its object only when it is used, so nothing that
# builds, hashes or prints one has to follow references.

"The objects that handles stand for: the rows of an object table, or the one value of a node that contains itself."
mutable struct Targets
    const node::Node
    const type::String
    const read::Function
    @atomic rows::Union{Nothing,AbstractVector}  # The result of `read()`, or `nothing` until it is needed.
end

Targets(read, node::Node) = Targets(node, full_type_name(node), read, nothing)

function target_rows(targets::Targets)
    rows = @atomic :acquire targets.rows
    rows === nothing || return rows
    return @lock targets.node.store.lock begin
        (@atomic targets.rows) === nothing && @atomic targets.rows = targets.read()
        (@atomic targets.rows)::AbstractVector
    end
end

"""
A struct or a tuple that is part of a graph. Its fields are read as those of a NamedTuple or a tuple are.

`===`, `isequal` and `hash` go by which object it is. `==` compares values, through any cycles.
"""
struct Reference
    targets::Targets
    row::Int
end

"A read-only array that is part of a graph. It compares and hashes as a [`Reference`](@ref) does."
struct ArrayReference{N} <: AbstractArray{Any,N}
    targets::Targets
    row::Int
end

"A read-only dictionary that is part of a graph. It compares and hashes as a [`Reference`](@ref) does."
struct DictReference <: AbstractDict{Any,Any}
    targets::Targets
    row::Int
end

"A read-only set that is part of a graph. It compares and hashes as a [`Reference`](@ref) does."
struct SetReference <: AbstractSet{Any}
    targets::Targets
    row::Int
end

const Handle = Union{Reference,ArrayReference,DictReference,SetReference}

target_node(handle::Handle) = getfield(handle, :targets).node
typename(handle::Handle) = getfield(handle, :targets).type

"The value that a handle or a `Typed` stands for. Any other value is returned as it is."
unwrap(handle::Handle) = target_rows(getfield(handle, :targets))[getfield(handle, :row)]
unwrap(x::Typed) = getfield(x, :value)
unwrap(x) = x

function Base.getproperty(handle::Reference, name::Symbol)
    rows, row = target_rows(getfield(handle, :targets)), getfield(handle, :row)
    return rows isa Table ? getproperty(rows, name)[row] : getproperty(rows[row], name)
end

const Wrapper = Union{Reference,Typed}

Base.propertynames(x::Wrapper) = propertynames(unwrap(x))
Base.keys(x::Wrapper) = keys(unwrap(x))
Base.values(x::Wrapper) = values(unwrap(x))
Base.haskey(x::Wrapper, key) = haskey(unwrap(x), key)
Base.getindex(x::Wrapper, key) = unwrap(x)[key]
Base.NamedTuple(x::Wrapper) = NamedTuple(unwrap(x))
Base.broadcastable(x::Wrapper) = Ref(x)

Base.length(x::Union{Wrapper,DictReference,SetReference}) = length(unwrap(x))

# The state keeps the unwrapped value, because `open` builds a dictionary anew each time.
function Base.iterate(x::Union{Wrapper,DictReference,SetReference}, (value, state)=(unwrap(x), ()))
    next = iterate(value, state...)
    return next === nothing ? nothing : (next[1], (value, (next[2],)))
end

Base.size(array::ArrayReference{N}) where {N} = size(unwrap(array))::Dims{N}
Base.IndexStyle(::Type{<:ArrayReference}) = IndexLinear()
Base.getindex(array::ArrayReference, i::Int) = unwrap(array)[i]
Base.get(dict::DictReference, key, default) = get(unwrap(dict), key, default)
Base.in(item, set::SetReference) = item in unwrap(set)

"What identifies an object, also between two loads of one store."
address(handle::Handle) = (target_node(handle).store.root["checksum"]::Int, target_node(handle).path, getfield(handle, :row))

for H in (Reference, ArrayReference, DictReference, SetReference)
    @eval Base.isequal(a::$H, b::$H) = a === b || address(a) == address(b)
    @eval Base.hash(handle::$H, seed::UInt) = hash(address(handle), seed)
    @eval Base.:(==)(a::$H, b::$H) = graphs_equal(a, b)
    @eval Base.show(io::IO, handle::$H) = show_handle(io, handle)
end

for Plain in (NamedTuple, Tuple, Pair, Typed)
    @eval Base.:(==)(a::Reference, b::$Plain) = graphs_equal(a, b)
    @eval Base.:(==)(a::$Plain, b::Reference) = graphs_equal(a, b)
    # Their hashes differ.
    @eval Base.isequal(::Reference, ::$Plain) = false
    @eval Base.isequal(::$Plain, ::Reference) = false
end

"What identifies an object in memory. It is plain bits, so that a set of millions is cheap."
object_key(handle::Handle) = (objectid(getfield(handle, :targets)), getfield(handle, :row))

"`a == b` with no recursion. A pair of handles that is met again counts as equal, so that cycles end."
function graphs_equal(@nospecialize(a), @nospecialize(b))
    pending, seen, result = Tuple{Any,Any}[(a, b)], Set{NTuple{2,Tuple{UInt,Int}}}(), true
    while !isempty(pending)
        x, y = pop!(pending)
        if x isa Union{Handle,Group} && y isa Union{Handle,Group}
            pair = (object_key(x), object_key(y))
            (x === y || pair in seen) && continue
            push!(seen, pair)
        end
        x isa Wrapper && y isa Wrapper && typename(x) != typename(y) && return false
        result &= compare_or_push!(pending, unwrap(x), unwrap(y))
        result === false && return false
    end
    return result
end

"Compare two values as far as is possible without their parts, and add the pairs of their parts to `pending`."
function compare_or_push!(pending::Vector{Tuple{Any,Any}}, @nospecialize(x), @nospecialize(y))
    both(T) = x isa T && y isa T
    if both(AbstractDict)
        length(x) == length(y) && all(key -> haskey(y, key), keys(x)) || return false
        foreach(((key, value),) -> push!(pending, (value, y[key])), x)
    elseif both(NamedTuple) || both(Tuple) || both(Pair) || (both(AbstractArray) && !isbitstype(eltype(x)))
        x isa Pair || keys(x) == keys(y) || return false
        append!(pending, zip(x, y))
    else
        return x == y
    end
    return true
end

"Show an object's own fields. The objects that it refers to are shown by their type and row alone."
function show_handle(io::IO, handle::Handle)
    print(io, escape_string(get(target_node(handle).attributes, "type", role(target_node(handle)))), " #", getfield(handle, :row))
    get(io, :is_inside_handle, false)::Bool && return
    print(io, ' ')
    show_contents(IOContext(io, :is_inside_handle => true), unwrap(handle))
end
