# Replace ReshapeStore's own types, at any depth, by types that a session without that package can load.
#
# `restore` gives them where a type is not defined. Containers of other types are changed in place, which keeps cycles and sharing.

"The state of one call of `plain`."
struct Replacement
    done::IdDict{Any,Any}  # What each container that was met has become.
    own_types::IdDict{Any,Bool}
end

plain(@nospecialize(value)) = plain(Replacement(IdDict(), IdDict()), value)

"Whether a type, or a parameter of it, is ReshapeStore's."
is_own(r::Replacement, @nospecialize(T)) = get!(r.own_types, T) do
    T isa Union && return is_own(r, T.a) || is_own(r, T.b)
    T isa UnionAll && return is_own(r, T.body)
    T isa DataType && (Base.moduleroot(parentmodule(T)) === ReshapeStore || any(each -> is_own(r, each), T.parameters))
end

"Whether no value of a type can hold anything to replace."
function is_settled(r::Replacement, @nospecialize(T))
    T isa Union && return is_settled(r, T.a) && is_settled(r, T.b)
    T <: Union{String,Symbol,Type,Module,BigInt,BigFloat} && return true
    return isconcretetype(T) && (T <: Array ? is_settled(r, eltype(T)) : isbitstype(T) && !is_own(r, T))
end

function plain(r::Replacement, @nospecialize(value))
    T = typeof(value)
    is_settled(r, T) && return value
    haskey(r.done, value) && return r.done[value]
    value isa ReshapeStore.Description && return value.text
    value isa Union{ReshapeStore.Typed,ReshapeStore.CategoricalValue} && return plain(r, getfield(value, :value))
    value isa ReshapeStore.Reference && return plain_reference(r, value)
    # An array from index 1 would give other elements for the same indices.
    value isa ReshapeStore.OffsetArray && return (parent=plain(r, value.parent), offsets=value.offsets)
    if is_own(r, T)
        value isa AbstractArray && return plain_array(r, value)
        value isa AbstractDict && return refill!(r, value, Dict{plain_type(r, keytype(value)),plain_type(r, valtype(value))}())
        value isa AbstractSet && return refill!(r, value, Set{plain_type(r, eltype(value))}())
    end
    value isa Array && return replace_elements!(r, value, value)
    value isa Union{Dict,IdDict,Set} && return refill!(r, value, value)
    return plain_fields(r, value)
end

plain_type(r::Replacement, @nospecialize(T)) = is_own(r, T) ? Any : T

function plain_array(r::Replacement, @nospecialize(array))
    E = plain_type(r, eltype(array))
    # The views of two empty rows are `===`, although they were two arrays.
    isempty(array) && return Array{E}(undef, size(array))
    is_settled(r, E) && return r.done[array] = copyto!(Array{E}(undef, size(array)), array)
    copied = replace_elements!(r, array, Array{E}(undef, size(array)))
    is_final = E === eltype(array) || !all(k -> isassigned(copied, k), eachindex(copied))
    return r.done[array] = is_final ? copied : map(identity, copied)  # It narrows the element type.
end

function replace_elements!(r::Replacement, @nospecialize(source), @nospecialize(target))
    r.done[source] = target
    for k in eachindex(target)
        source isa Array && !isassigned(source, k) || (target[k] = plain(r, source[k]))
    end
    return target
end

"Give a dictionary or a set the entries of `source`, which may be itself."
function refill!(r::Replacement, @nospecialize(source), @nospecialize(target))
    r.done[source] = target
    if source isa AbstractSet
        items = Any[plain(r, each) for each in source]
        return union!(empty!(target), items)
    end
    entries = Pair{Any,Any}[Pair{Any,Any}(plain(r, key), plain(r, value)) for (key, value) in source]
    empty!(target)
    foreach(entry -> target[entry.first] = entry.second, entries)
    return target
end

"A struct or a tuple of a graph. Only a mutable container can hold itself, so it becomes a dictionary or a vector."
function plain_reference(r::Replacement, handle::ReshapeStore.Reference)
    found = ReshapeStore.unwrap(handle)
    found isa Union{Tuple,NamedTuple} || return plain(r, found)
    target = r.done[handle] = found isa Tuple ? Vector{Any}(undef, length(found)) : Dict{Symbol,Any}()
    return found isa Tuple ? replace_elements!(r, found, target) : refill!(r, pairs(found), target)
end

function plain_fields(r::Replacement, @nospecialize(value))
    T = typeof(value)
    ismutabletype(T) && (r.done[value] = value)
    before = Any[isdefined(value, k) ? getfield(value, k) : undef for k in 1:nfields(value)]
    after = Any[plain(r, each) for each in before]
    changed = [k for k in eachindex(after) if after[k] !== before[k]]
    isempty(changed) && return value
    value isa Tuple && return Tuple(after)
    value isa NamedTuple && return NamedTuple{keys(value)}(Tuple(after))
    value isa Pair && return Pair(after...)
    ismutabletype(T) || return ReshapeStore.new_immutable(T, after)
    foreach(k -> ReshapeStore.set_field!(value, k, after[k]), changed)
    return value
end
