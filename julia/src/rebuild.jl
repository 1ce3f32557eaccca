# Converting a loaded value to the type that the caller asks for.

"A value does not fit the requested type. Each enclosing container adds its index or field to `path`."
struct TypeMismatchError <: Exception
    cause::String
    path::Vector{String}
end

describe(@nospecialize(x)) =
    x isa NamedTuple ? "a struct with the fields $(keys(x))" :
    x isa AbstractArray ? "an array of size $(size(x))" :
    x isa AbstractDict ? "a dictionary" : x === undef ? "an unassigned value" : first(repr(x), 60)

@noinline throw_mismatch(@nospecialize(T), @nospecialize(x), hint::String="") =
    throw(TypeMismatchError("cannot make a $T of $(describe(x))$hint", String[]))

"Rebuild one element or field. `step` is its index or name, for the error message."
@inline function rebuild_at(::Type{T}, x, step) where {T}
    try
        return rebuild(T, x)
    catch error
        error isa TypeMismatchError && pushfirst!(error.path, step isa Symbol ? ".$step" : "[$(repr(step))]")
        rethrow()
    end
end

const StoredArray = Union{Array,SubArray,Base.ReshapedArray,ReadOnlyArray,Selection}

"`x` with every view and lazy array in it replaced by an `Array`."
materialize(x) = x
materialize(x::Union{Tuple,NamedTuple}) = map(materialize, x)
materialize(x::Typed) = Typed(typename(x), materialize(unwrap(x)))
materialize(x::OffsetArray) = OffsetArray(materialize(parent(x)), x.offsets)
materialize(x::DictReference) = x
materialize(x::SetReference) = x
materialize(x::Pair) = materialize(x.first) => materialize(x.second)
materialize(x::AbstractDict) = make_dict(materialize(collect(keys(x))), materialize(collect(values(x))), x isa OrderedDict)
materialize(x::AbstractSet) = make_set(materialize(collect(x)), !(x isa Set))

function materialize(x::StoredArray)
    isbitstype(eltype(x)) && return convert(Array, x)
    all(i -> isassigned(x, i), 1:length(x)) && return map(materialize, x)
    assigned = filter(i -> isassigned(x, i), 1:length(x))
    items = map(i -> materialize(x[i]), assigned)
    array = Array{can_be_unassigned(eltype(items)) ? eltype(items) : Any}(undef, size(x))
    array[assigned] = items
    return array
end

"Convert `x` to a `T` without changing its value, or throw a `TypeMismatchError`."
function rebuild(::Type{T}, x) where {T}
    if isconcretetype(T) && !(x isa T)
        x isa Handle && return build_object(x, T)::T
        x isa Typed && return rebuild(T, unwrap(x))
    end
    # Rebuild a container even if it has the right type, because elements of type `Any` may still be views.
    isconcretetype(T) && return x isa T && !(T <: Union{Array,Dict,Set,Tuple,NamedTuple,Pair}) ? x : build(T, x)::T
    materialized = materialize(x)
    materialized isa T && return materialized
    T isa Union && return rebuild_union(T, x)
    x isa Union{Handle,Typed} && return rebuild(T, unwrap(x))
    T <: Tuple && T isa DataType && return build(T, x)
    return rebuild_by_convert(T, x, "; name a concrete type, with all its parameters")
end

"Rebuild `x` as the one member of the union `T` that it fits."
function rebuild_union(::Type{T}, x) where {T}
    choices = Base.uniontypes(Base.nonnothingtype(nonmissingtype(T)))
    length(choices) == 1 && return rebuild(choices[1], x)
    fitting = Any[]
    for choice in choices
        try
            push!(fitting, rebuild(choice, x))
        catch error
            error isa TypeMismatchError || rethrow()
        end
    end
    return length(fitting) == 1 ? fitting[1] : throw_mismatch(T, x, isempty(fitting) ? "" : ": it fits more than one type")
end

"Rebuild `x` with `convert`, which callers extend for a type that is stored as another."
function rebuild_by_convert(::Type{T}, x, hint::String="") where {T}
    x isa Union{Missing,Nothing,UndefInitializer} && throw_mismatch(T, x)
    materialized = materialize(x)
    return try_convert(() -> convert(T, materialized), T, x, hint)
end

"Call `make`, and report a failed conversion as a `TypeMismatchError`."
function try_convert(make, ::Type{T}, x, hint::String="") where {T}
    try
        return make()
    catch error
        error isa Union{MethodError,InexactError,ArgumentError,DimensionMismatch} || rethrow()
        throw_mismatch(T, x, hint)
    end
end

"Return `made`, or throw if converting `x` to it changed the value."
check_exact(made, x) = isequal(made, x) || (made == x) === true ? made : throw_mismatch(typeof(made), x, " without changing it")

"An enum is stored as its bits, and its type gives them a sign."
enum_number(::Type{<:Enum{B}}, x::Integer) where {B} = x isa Unsigned && sizeof(x) == sizeof(B) ? x % B : x

"Rebuild `x` as the concrete type `T`."
build(::Type{T}, x) where {T} = rebuild_by_convert(T, x)
build(::Type{T}, x::CategoricalValue) where {T} = rebuild(T, x.value)
build(::Type{T}, x::Number) where {T<:Number} = check_exact(try_convert(() -> convert(T, x), T, x), x)
build(::Type{T}, x::Integer) where {T<:Enum} = try_convert(() -> T(enum_number(T, x)), T, x)
build(::Type{T}, x::TimeType) where {T<:TimeType} = check_exact(try_convert(() -> convert(T, x), T, x), x)

function build(::Type{T}, x::AbstractArray) where {T<:AbstractArray}
    ndims(T) == ndims(x) || throw_mismatch(T, x)
    T <: Array && return build_array(eltype(T), x)
    items = rebuild(Array{eltype(T),ndims(T)}, x)
    return check_exact(try_convert(() -> T <: AbstractRange ? as_range(T, items) : T(items), T, x), items)
end

# Any type that can be made from an array and offsets will do, so that OffsetArrays.jl is no dependency.
function build(::Type{T}, x::OffsetArray) where {T<:AbstractArray}
    T <: Array && return rebuild(T, parent(x))
    return try_convert(() -> T(rebuild(Array{eltype(T),ndims(T)}, parent(x)), x.offsets), T, x)
end

function build_array(::Type{E}, x::AbstractArray) where {E}
    eltype(x) === E && isbitstype(E) && return convert(Array, x)
    array = Array{E}(undef, size(x))
    for i in 1:length(x)
        item = isassigned(x, i) ? x[i] : undef
        item === undef && can_be_unassigned(E) && continue
        array[i] = rebuild_at(E, item, i)
    end
    return array
end

function as_range(::Type{T}, items::Vector{E}) where {T,E}
    isempty(items) && return T(one(E):zero(E))
    E <: AbstractFloat && return T(range(first(items), last(items), length(items)))
    return T <: AbstractUnitRange || length(items) == 1 ? T(first(items):last(items)) :
           T(first(items):items[2]-items[1]:last(items))
end

function build(::Type{T}, x::Union{Tuple,AbstractVector}) where {T<:Tuple}
    fieldcount(T) == length(x) || throw_mismatch(T, x)
    return ntuple(k -> rebuild_at(fieldtype(T, k), x[k], k), Val(fieldcount(T)))
end

build(::Type{Pair{A,B}}, x::Pair) where {A,B} =
    Pair{A,B}(rebuild_at(A, x.first, :first), rebuild_at(B, x.second, :second))

function build(::Type{T}, x::AbstractDict) where {T<:AbstractDict}
    dict = T()
    for (key, value) in x
        dict[rebuild_at(keytype(T), key, key)] = rebuild_at(valtype(T), value, key)
    end
    return length(dict) == length(x) ? dict : throw_mismatch(T, x, ": some keys would be equal")
end

function build(::Type{T}, x::AbstractSet) where {T<:AbstractSet}
    set = T()
    foreach(item -> push!(set, rebuild(eltype(T), item)), x)
    return length(set) == length(x) ? set : throw_mismatch(T, x, ": some members would be equal")
end

# As in JLD2, no constructor runs: it may take other arguments than the fields, or change them.
@generated function build(::Type{T}, x::NamedTuple{names}) where {T,names}
    # Older versions of JLD2 do not write a field of a singleton type.
    is_available(name) = name in names || Base.issingletontype(fieldtype(T, name))
    isstructtype(T) && !(T <: Union{Tuple,Array,String,Symbol}) && names ⊆ fieldnames(T) &&
        all(is_available, fieldnames(T)) || return :(build_from_other_fields(T, x))
    parts = map(fieldnames(T)) do name
        F, key = fieldtype(T, name), QuoteNode(name)
        name in names ? :(rebuild_at($F, getfield(x, $key), $key)) : QuoteNode(F.instance)
    end
    has_unassigned = foldl((found, name) -> :($found || getfield(x, $(QuoteNode(name))) === undef), names; init=false)
    return :($has_unassigned ? build_incomplete(T, x) : $(Expr(:new, T, parts...)))
end

"Rebuild a type whose fields are not the stored ones, such as a DataFrame from its columns."
function build_from_other_fields(::Type{T}, x::NamedTuple) where {T}
    is_table = all(each -> each isa AbstractVector, x) && fieldcount(T) > 1 && applicable(T, x)
    hint = isstructtype(T) ? "; its fields are $(fieldnames(T))" : ""
    return is_table ? try_convert(() -> T(materialize(x)), T, x, hint) : rebuild_by_convert(T, x, hint)
end

"Rebuild a struct that has unassigned fields. Only in a mutable struct may an assigned field follow them."
function build_incomplete(::Type{T}, x::NamedTuple) where {T}
    names = fieldnames(T)
    is_assigned(name) = get(x, name, nothing) !== undef
    field(name) = haskey(x, name) ? rebuild_at(fieldtype(T, name), x[name], name) : fieldtype(T, name).instance
    leading = Any[field(name) for name in Iterators.takewhile(is_assigned, names)]
    later = filter(is_assigned, names[length(leading)+1:end])
    may_be_unassigned(T, length(leading) + 1) && (ismutabletype(T) || isempty(later)) ||
        throw_mismatch(T, x, ": its field $(names[length(leading)+1]) is unassigned")
    made = new_struct(T, leading)
    foreach(name -> setfield!(made, name, field(name)), later)
    return made::T
end
