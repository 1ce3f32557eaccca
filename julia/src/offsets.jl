# Arrays whose indices do not start at 1.

"The indices along one dimension of an `OffsetArray`. They have a type of their own, for `similar` to dispatch on."
struct OffsetRange <: AbstractUnitRange{Int}
    start::Int
    stop::Int
end

Base.first(range::OffsetRange) = range.start
Base.last(range::OffsetRange) = range.stop
Base.show(io::IO, range::OffsetRange) = show(io, first(range):last(range))

const OffsetAxis = Base.IdentityUnitRange{OffsetRange}
const AnyAxis = Union{OffsetAxis,Base.OneTo,Int}
const OffsetAxes = Union{Tuple{OffsetAxis,Vararg{AnyAxis}},Tuple{Union{Base.OneTo,Int},OffsetAxis,Vararg{AnyAxis}}}

"An array with the axes that an OffsetArrays.jl array had in the source. `parent` gives the same elements from index 1."
struct OffsetArray{T,N,A<:AbstractArray{T,N}} <: AbstractArray{T,N}
    parent::A
    offsets::NTuple{N,Int}
end

Base.parent(array::OffsetArray) = array.parent
Base.size(array::OffsetArray) = size(array.parent)
Base.axes(array::OffsetArray) = map((n, offset) -> OffsetAxis(OffsetRange(offset + 1, offset + n)), size(array), array.offsets)
Base.getindex(array::OffsetArray{T,N}, indices::Vararg{Int,N}) where {T,N} = array.parent[(indices .- array.offsets)...]
Base.setindex!(array::OffsetArray{T,N}, value, indices::Vararg{Int,N}) where {T,N} =
    array.parent[(indices .- array.offsets)...] = value
Base.showarg(io::IO, ::OffsetArray, toplevel) = print(io, toplevel ? "" : "::", "OffsetArray")

function similar_with_axes(T::Type, axes::Tuple)
    ranges = map(axis -> axis isa Int ? (1:axis) : axis, axes)
    return OffsetArray(Array{T}(undef, map(length, ranges)), map(range -> first(range) - 1, ranges))
end

Base.similar(::AbstractArray, ::Type{T}, axes::OffsetAxes) where {T} = similar_with_axes(T, axes)
Base.similar(::Type{A}, axes::OffsetAxes) where {A<:AbstractArray} = similar_with_axes(eltype(A), axes)

"Give an array the axes that its node records, if it was an OffsetArray."
function restore_axes(node::Node, @nospecialize(array))
    "offsets" in get(node.attributes, "attributes", ()) && startswith(bare_type_name(node), "Offset") || return array
    return OffsetArray(array, Tuple(source_attributes(node)["offsets"]))
end

"Each row of a table with the role `offset` as an `OffsetArray`."
offset_rows(parents::AbstractVector{A}, offsets::AbstractVector) where {A} =
    Computed{isconcretetype(A) ? OffsetArray{eltype(A),ndims(A),A} : OffsetArray}(size(parents)) do i
        OffsetArray(parents[i], map(Int, Tuple(offsets[i])))
    end
