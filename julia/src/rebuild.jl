# From what a store gives to the caller's own types.

"A value that does not fit the type asked for. `path` is filled in on the way out."
struct Misfit <: Exception
    cause::String
    path::Vector{String}
end

kind_of(@nospecialize(x)) =
    x isa NamedTuple ? "a struct with the fields $(keys(x))" :
    x isa AbstractArray ? "an array of size $(size(x))" :
    x isa AbstractDict ? "a dictionary" : x === undef ? "an unassigned value" : first(repr(x), 60)

@noinline misfit(@nospecialize(T), @nospecialize(x), why::String="") =
    throw(Misfit("cannot make a $T of $(kind_of(x))$why", String[]))

"Rebuild a part of a value. `step` is its index or field, for the message."
@inline function rebuild_at(::Type{T}, x, step) where {T}
    try
        return rebuild(T, x)
    catch error
        error isa Misfit && pushfirst!(error.path, step isa Symbol ? ".$step" : "[$(repr(step))]")
        rethrow()
    end
end

const Stored = Union{Array,SubArray,Base.ReshapedArray,Slices,Paged,Ragged,Padded,Computed,Table}

"The same value in Base's own containers, with no views."
plain(x) = x
plain(x::Union{Tuple,NamedTuple}) = map(plain, x)
plain(x::Pair) = plain(x.first) => plain(x.second)
plain(x::Stored) = isbitstype(eltype(x)) || eltype(x) <: Union{String,Symbol} ? convert(Array, x) : map(plain, x)
plain(x::AbstractDict) = dictionary(plain(collect(keys(x))), plain(collect(values(x))), x isa Entries)
plain(x::AbstractSet) = set_of(plain(collect(x)), !(x isa Set))

"`x` as a `T`, exactly, or a `Misfit`."
function rebuild(::Type{T}, x) where {T}
    # A container of the right type may still hold views, where its elements are of any type.
    isconcretetype(T) && return x isa T && !(T <: Union{Array,Dict,Set,Tuple,NamedTuple,Pair}) ? x : build(T, x)::T
    simple = plain(x)
    simple isa T && return simple
    T isa Union && return one_of(T, x)
    T <: Tuple && T isa DataType && return build(T, x)
    return converted(T, x, "; name a concrete type, with all its parameters")
end

function one_of(::Type{T}, x) where {T}
    choices = Base.uniontypes(Base.nonnothingtype(nonmissingtype(T)))
    length(choices) == 1 && return rebuild(choices[1], x)
    fitting = Any[]
    for choice in choices
        try
            push!(fitting, rebuild(choice, x))
        catch error
            error isa Misfit || rethrow()
        end
    end
    return length(fitting) == 1 ? fitting[1] : misfit(T, x, isempty(fitting) ? "" : ": it fits more than one type")
end

"`convert` is how a caller teaches us a type that is stored as something else."
function converted(::Type{T}, x, why::String="") where {T}
    x isa Union{Missing,Nothing,UndefInitializer} && misfit(T, x)
    simple = plain(x)
    return attempt(() -> convert(T, simple), T, x, why)
end

function attempt(make, ::Type{T}, x, why::String="") where {T}
    try
        return make()
    catch error
        error isa Union{MethodError,InexactError,ArgumentError,DimensionMismatch} || rethrow()
        misfit(T, x, why)
    end
end

exactly(made, x) = isequal(made, x) || (made == x) === true ? made : misfit(typeof(made), x, " without changing it")

build(::Type{T}, x) where {T} = converted(T, x)
build(::Type{T}, x::Number) where {T<:Number} = exactly(attempt(() -> convert(T, x), T, x), x)
build(::Type{T}, x::Integer) where {T<:Enum} = attempt(() -> T(x), T, x)
build(::Type{T}, x::TimeType) where {T<:TimeType} = exactly(attempt(() -> convert(T, x), T, x), x)

function build(::Type{T}, x::AbstractArray) where {T<:AbstractArray}
    ndims(T) == ndims(x) || misfit(T, x)
    T <: Array && return build_array(eltype(T), x)
    items = rebuild(Array{eltype(T),ndims(T)}, x)
    return exactly(attempt(() -> T <: AbstractRange ? as_range(T, items) : T(items), T, x), items)
end

function build_array(::Type{E}, x::AbstractArray) where {E}
    eltype(x) === E && isbitstype(E) && return convert(Array, x)
    array = Array{E}(undef, size(x))
    for (i, item) in enumerate(x)
        item === undef && !isbitstype(E) && !Base.isbitsunion(E) && continue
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
    fieldcount(T) == length(x) || misfit(T, x)
    return ntuple(k -> rebuild_at(fieldtype(T, k), x[k], k), Val(fieldcount(T)))
end

build(::Type{Pair{A,B}}, x::Pair) where {A,B} =
    Pair{A,B}(rebuild_at(A, x.first, :first), rebuild_at(B, x.second, :second))

function build(::Type{T}, x::AbstractDict) where {T<:AbstractDict}
    dict = T()
    for (key, value) in x
        dict[rebuild_at(keytype(T), key, key)] = rebuild_at(valtype(T), value, key)
    end
    return length(dict) == length(x) ? dict : misfit(T, x, ": some keys would be equal")
end

function build(::Type{T}, x::AbstractSet) where {T<:AbstractSet}
    set = T()
    foreach(item -> push!(set, rebuild(eltype(T), item)), x)
    return length(set) == length(x) ? set : misfit(T, x, ": some members would be equal")
end

# As in JLD2, no constructor runs: it may take other arguments than the fields, or change them.
@generated function build(::Type{T}, x::NamedTuple{names}) where {T,names}
    # Older files hold no trace of a field that has only one possible value.
    is_there(name) = name in names || Base.issingletontype(fieldtype(T, name))
    isstructtype(T) && !(T <: Union{Tuple,Array,String,Symbol}) && names ⊆ fieldnames(T) &&
        all(is_there, fieldnames(T)) || return :(build_unlike(T, x))
    parts = map(fieldnames(T)) do name
        F, key = fieldtype(T, name), QuoteNode(name)
        name in names ? :(rebuild_at($F, getfield(x, $key), $key)) : QuoteNode(F.instance)
    end
    has_gaps = foldl((found, name) -> :($found || getfield(x, $(QuoteNode(name))) === undef), names; init=false)
    return :($has_gaps ? build_partly(T, x) : $(Expr(:new, T, parts...)))
end

"A struct with other fields than were stored, such as a DataFrame from its columns."
function build_unlike(::Type{T}, x::NamedTuple) where {T}
    is_table = all(each -> each isa AbstractVector, x) && fieldcount(T) > 1 && applicable(T, x)
    why = isstructtype(T) ? "; its fields are $(fieldnames(T))" : ""
    return is_table ? attempt(() -> T(plain(x)), T, x, why) : converted(T, x, why)
end

"A struct that has unassigned fields. Only a mutable one can have an assigned field after those."
function build_partly(::Type{T}, x::NamedTuple) where {T}
    names = fieldnames(T)
    is_set(name) = get(x, name, nothing) !== undef
    field(name) = haskey(x, name) ? rebuild_at(fieldtype(T, name), x[name], name) : fieldtype(T, name).instance
    leading = Any[field(name) for name in Iterators.takewhile(is_set, names)]
    later = filter(is_set, names[length(leading)+1:end])
    # Julia takes a field that every constructor sets to be assigned, and would crash on it.
    length(leading) >= Core.Compiler.datatype_min_ninitialized(T) && (ismutabletype(T) || isempty(later)) ||
        misfit(T, x, ": its field $(names[length(leading)+1]) is unassigned")
    made = @ccall jl_new_structv(T::Any, leading::Ptr{Any}, length(leading)::UInt32)::Any
    foreach(name -> setfield!(made, name, field(name)), later)
    return made::T
end
