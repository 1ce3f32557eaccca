# Making the source's array and table types from the plain arrays that a store holds.
#
# Other packages' types are recognised by name and built through their own module, so that none is a dependency.

"Whether `T` is the type `name` of the package or standard library `package`."
is_named(@nospecialize(T), package::Symbol, name::Symbol) =
    T isa DataType && nameof(T) === name && nameof(Base.moduleroot(parentmodule(T))) === package

is_categorical(@nospecialize(T)) = is_named(T, :CategoricalArrays, :CategoricalArray)

"Call `make`, and return `nothing` if it fails as a conversion does when a value does not suit it."
function attempt(make)
    try
        return make()
    catch error
        error isa Union{MethodError,InexactError,ArgumentError,DimensionMismatch,BoundsError,TypeError,ErrorException,UnfitType} || rethrow()
        return nothing
    end
end

"`array` as a `T` with the same elements."
function wrap_array(@nospecialize(T), @nospecialize(array::AbstractArray), uplo::Symbol=:U)
    array isa T && return array
    made = T <: Union{AbstractArray,Tuple} ? attempt(() -> make_wrapper(T, array, uplo)) : nothing
    elements = made isa Tuple ? collect(made) : made
    # `==` too, because conjugation changes the sign of the zeros that a sparse array does not store.
    made isa T && (isequal(elements, array) || (elements == array) === true) && return made
    throw(UnfitType(T, "cannot be rebuilt from its elements"))
end

function make_wrapper(@nospecialize(T), @nospecialize(array), uplo::Symbol)
    T <: Tuple && return Tuple(array)
    T <: AbstractRange && return make_range(T, array)
    T <: SubArray && return make_view(T, array)
    T isa DataType && nameof(parentmodule(T)) === :LinearAlgebra && return make_structured(T, array, uplo)
    if T <: Base.ReshapedArray
        P = fieldtype(T, :parent)
        return reshape(wrap_array(P, collect(reshape(array, :, ntuple(Returns(1), ndims(P) - 1)...))), size(array))
    elseif T <: Base.ReinterpretArray
        P, how = fieldtype(T, :parent), T.parameters[5] ? (reshape,) : ()
        return reinterpret(how..., eltype(T), wrap_array(P, collect(reinterpret(how..., eltype(P), array))))
    elseif T <: PermutedDimsArray
        return PermutedDimsArray(wrap_array(fieldtype(T, :parent), permutedims(array, T.parameters[4])), T.parameters[3])
    elseif T <: Slices
        is_sliced = Bool[each !== Colon for each in fieldtypes(fieldtype(T, :slicemap))]
        whole = permutedims(stack(array), invperm(sortperm(is_sliced)))
        return eachslice(wrap_array(fieldtype(T, :parent), whole); dims=Tuple(findall(is_sliced)))
    end
    is_named(T, :SentinelArrays, :ChainedVector) && return Base.typename(T).wrapper([array])
    if is_named(T, :SentinelArrays, :SentinelArray)
        return copyto!(Base.typename(T).wrapper{T.parameters[1]}(undef, size(array)), array)
    end
    is_named(T, :PooledArrays, :PooledArray) && return Base.typename(T).wrapper(array, T.parameters[2])
    return @something attempt(() -> convert(T, array)) T(array)
end

"A view of a new parent that holds only the view's elements."
function make_view(@nospecialize(T), @nospecialize(array))
    lengths, dims, indices = collect(size(array)), Int[], Any[]
    for I in fieldtypes(fieldtype(T, :indices))
        push!(dims, I <: Integer ? 1 : popfirst!(lengths))
        push!(indices, I <: Integer ? 1 : I <: Base.Slice ? Colon() : wrap_array(I, collect(1:dims[end])))
    end
    return view(wrap_array(fieldtype(T, :parent), collect(reshape(array, dims...))), indices...)
end

"One of LinearAlgebra's matrix types."
function make_structured(@nospecialize(T), @nospecialize(array), uplo::Symbol)
    name, wrapper, P = nameof(T), Base.typename(T).wrapper, T.parameters[2]
    band(k) = wrap_array(P, collect(parentmodule(T).diag(array, k)))
    if name in (:Adjoint, :Transpose)
        flipped = copy(wrapper(array))
        return wrapper(wrap_array(P, ndims(P) == 1 ? flipped[:, 1] : flipped))
    end
    name === :Diagonal && return wrapper(band(0))
    name === :Bidiagonal && return wrapper(band(0), band(uplo === :U ? 1 : -1), uplo)
    name === :Tridiagonal && return wrapper(band(-1), band(0), band(1))
    name === :SymTridiagonal && return wrapper(band(0), band(1))
    return name in (:Symmetric, :Hermitian) ? wrapper(wrap_array(P, array), uplo) : wrapper(wrap_array(P, array))
end

"The first of the ranges that `save` listed which has exactly these elements, or `nothing`."
function listed_range(@nospecialize(T), ranges::Vector{Any}, @nospecialize(items))
    at = findfirst(range -> range isa T && length(range) == length(items) && all(splat(isequal), zip(range, items)), ranges)
    return at === nothing ? nothing : ranges[at]
end

"A range with exactly these elements, where the store does not hold the step. The likely ones are tried."
function make_range(@nospecialize(T), @nospecialize(items))
    E, count = eltype(T), length(items)
    start = count > 0 ? items[1] : E <: TimeType ? E(1) : oneunit(E)
    T <: Base.OneTo && return T(count)
    T <: AbstractUnitRange && return T(start, start + (count - 1) * oneunit(E))
    T <: LinRange && return LinRange{E}(start, count > 0 ? items[end] : start, count)
    S = E <: AbstractFloat ? E : fieldtype(T, :step)
    step = count < 2 ? oneunit(S) : step_between(S, items[1], items[2])
    T <: StepRange && return T(start, step, start + (count - 1) * step)
    candidates = Any[() -> range(start; step, length=count), () -> range(start, items[end], count), () -> T(start, step, count)]
    E <: AbstractFloat && append!(candidates, [() -> range(start; step=round(step; sigdigits), length=count) for sigdigits in 1:16])
    for make in candidates
        made = attempt(make)
        made isa T && isequal(collect(made), items) && return made
    end
    return nothing
end

step_between(::Type{S}, a, b) where {S} = convert(S, b - a)
step_between(::Type{S}, a::TimeType, b::TimeType) where {S<:Union{Month,Quarter,Year}} =
    convert(S, Month(12 * (year(b) - year(a)) + month(b) - month(a)))

"A CategoricalArrays.jl array of the type `T`, which may lack its parameters."
function make_categorical(@nospecialize(T), labels::Array, levels::Vector, ordered::Bool)
    plain = map(label -> label isa CategoricalValue ? label.value : label, labels)
    T isa DataType || return T(plain; levels, ordered)
    E, N, R = T.parameters
    return Base.typename(T).wrapper{E,N,R}(convert(Array{E}, plain); levels=convert(Vector{nonmissingtype(E)}, levels), ordered)
end

"An array of the OffsetArrays.jl type `T`."
make_offset(@nospecialize(T), @nospecialize(parent), offsets) =
    Base.typename(T).wrapper(wrap_array(fieldtype(T, :parent), parent), map(Int, Tuple(offsets)))

"A DataFrames.jl table of the type `T` that owns `columns`, with the metadata in `attributes`, whose `types` `save` lists."
function make_frame(@nospecialize(T), names::Vector{String}, columns::Vector{Any}, attributes::Dict{String,Any}, types::Vector{Any})
    is_view = is_named(T, :DataFrames, :SubDataFrame)
    is_view || is_named(T, :DataFrames, :DataFrame) || throw(UnfitType(T, "is not a DataFrame"))
    package = parentmodule(T)
    frame = package.DataFrame(AbstractVector[each for each in columns], Symbol.(names); copycols=false)
    listed = Dict{Any,Any}((each[1], String(each[2])) => each[3] for each in types if each isa Tuple)
    typed(column, key, value) = something(attempt(() -> Some(from_attribute(get(listed, (column, key), Any), value))), Some(value))
    for (key, (value, style)) in get(attributes, "metadata", ())
        package.metadata!(frame, key, typed(nothing, key, value); style=Symbol(style))
    end
    for (column, notes) in get(attributes, "colmetadata", ()), (key, (value, style)) in notes
        package.colmetadata!(frame, column, key, typed(Symbol(column), key, value); style=Symbol(style))
    end
    is_view || return frame
    rows, width = wrap_array(fieldtype(T, :rows), collect(1:size(frame, 1))), length(names)
    views = [view(frame, rows, chosen) for chosen in (:, 1:width, collect(1:width))]
    return views[something(findfirst(each -> each isa T, views), 1)]
end

"The `T` that was written as this value of an attribute."
function from_attribute(@nospecialize(T), @nospecialize(value))
    T === Any && return value
    value === nothing && return Missing <: T ? missing : nothing
    T = Base.typesplit(T, Union{Missing,Nothing})
    T <: Union{BigInt,BigFloat} && value isa String && return from_text(T, value)
    T === Char && return from_text(T, value)
    T <: Complex && return T(value...)
    T <: Tuple && return convert(T, Tuple(Any[from_attribute(fieldtype(T, k), each) for (k, each) in enumerate(value)]))
    T <: NamedTuple && return T(Any[from_attribute(fieldtype(T, name), value[String(name)]) for name in fieldnames(T)])
    T <: AbstractDict && return T(from_key(keytype(T), key) => from_attribute(valtype(T), each) for (key, each) in value)
    T <: Union{AbstractVector,AbstractSet} || return value isa T ? value : T(value)
    items = eltype(T)[from_attribute(eltype(T), each) for each in value]
    return T <: AbstractSet ? T(items) : T <: AbstractRange ? something(make_range(T, items)) : convert(T, items)
end

from_key(@nospecialize(K), key::String) = K <: Real ? parse(K, key) : from_attribute(K, key)
