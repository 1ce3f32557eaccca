# Vectors whose rows are made as they are indexed. Stored offsets are always checked, even under @inbounds.

"The part of an array that has these places on its last axes, and all of the axes before them."
@propagate_inbounds slab(array::AbstractArray{<:Any,N}, places::Vararg{Any,K}) where {N,K} =
    view(array, ntuple(Returns(:), Val(N - K))..., places...)

"Column `i` of the stored shapes, in Julia's order."
@inline shape_at(shapes::AbstractMatrix, i::Int, ::Val{R}) where {R} = ntuple(k -> Int(shapes[R+1-k, i]), Val(R))

"An array's first `R` axes as the elements of an array that has the others."
function stacked(array::AbstractArray{<:Any,N}, ::Val{R}) where {N,R}
    outer = ntuple(identity, Val(N - R))
    return Slices(array, (ntuple(Returns(:), Val(R))..., outer...), map(k -> axes(array, R + k), outer))
end

"Rows of differing lengths, held end to end."
struct Ragged{T,V<:AbstractArray,O<:AbstractVector{Int64}} <: AbstractVector{T}
    values::V
    offsets::O
end

Ragged(values::V, offsets::O) where {V,O} = Ragged{typeof(slab(values, 1:0)),V,O}(values, offsets)

Base.size(rows::Ragged) = (length(rows.offsets) - 1,)

@inline function Base.getindex(rows::Ragged, i::Int)
    @boundscheck checkbounds(rows, i)
    start, stop = @inbounds (rows.offsets[i], rows.offsets[i+1])
    0 <= start <= stop <= size(rows.values)[end] || misplaced(i)
    return @inbounds slab(rows.values, start+1:stop)
end

@noinline misplaced(i::Int) =
    throw(Error("the store is damaged: row $i does not fit its values; `reshape-store verify` names the file"))

"Rows of rank `R` or more, cut out of one block whose last axis counts the rows."
struct Padded{T,R,B<:AbstractArray,E<:AbstractMatrix} <: AbstractVector{T}
    block::B
    shapes::E
end

function Padded(block::B, shapes::E) where {B,E}
    rank = size(shapes, 1)
    T = Base.promote_op(slab, B, ntuple(Returns(UnitRange{Int}), rank)..., Int)
    return Padded{T,rank,B,E}(block, shapes)
end

Base.size(rows::Padded) = (size(rows.shapes, 2),)

@inline function Base.getindex(rows::Padded{T,R}, i::Int) where {T,R}
    @boundscheck checkbounds(rows, i)
    shape = shape_at(rows.shapes, i, Val(R))
    all(map((n, most) -> 0 <= n <= most, shape, ntuple(k -> size(rows.block)[end-1-R+k], Val(R)))) || misplaced(i)
    return slab(rows.block, map(n -> 1:n, shape)..., i)
end

"An array whose element `i` is `make(i)`."
struct Computed{T,N,F} <: AbstractArray{T,N}
    make::F
    dims::Dims{N}
end

Computed{T}(make::F, dims::Dims{N}) where {T,N,F} = Computed{T,N,F}(make, dims)

Base.size(array::Computed) = array.dims

@inline function Base.getindex(array::Computed{T}, i::Int) where {T}
    @boundscheck checkbounds(array, i)
    return array.make(i)::T
end

mapped(make::F, ::Type{T}, array::AbstractArray) where {F,T} = Computed{T}(i -> make(array[i]), size(array))

"Flat rows, each in its own shape."
function shaped(rows::Ragged, shapes::AbstractMatrix, rank::Val{R}) where {R}
    leading = Base.front(size(rows.values))
    example = reshape(slab(rows.values, 1:0), leading..., ntuple(Returns(0), rank)...)
    return Computed{typeof(example)}(size(rows)) do i
        row, shape = rows[i], shape_at(shapes, i, rank)
        # In floats, since `reshape` is content with a product that overflows to the right number.
        all(>=(0), shape) && prod(Float64, shape) == size(row)[end] || misplaced(i)
        reshape(row, leading..., shape...)
    end
end

"Rows that are NamedTuples or tuples, held as columns. `table.name` is a column."
struct Table{T,C<:Union{NamedTuple,Tuple}} <: AbstractVector{T}
    columns::C
    length::Int
end

function Table(columns::C, length::Int) where {C}
    types = Tuple{map(eltype, Tuple(columns))...}
    return Table{C <: Tuple ? types : NamedTuple{keys(columns),types},C}(columns, length)
end

columns(table::Table) = getfield(table, :columns)

Base.size(table::Table) = (getfield(table, :length),)
Base.propertynames(table::Table) = propertynames(columns(table))
Base.getproperty(table::Table, name::Symbol) = getfield(columns(table), name)

# Generated, because `map` stops inferring types past 32 columns.
@generated function Base.getindex(table::Table{T,C}, i::Int) where {T,C}
    row = :(($((:(getfield(columns(table), $k)[i]) for k in 1:fieldcount(C))...),))
    return quote
        @inline
        @boundscheck checkbounds(table, i)
        return $(C <: Tuple ? row : :(T($row)))
    end
end

"The columns of a range of rows, as views."
@inline column_views(table::Table, range::UnitRange{Int}) = map(column -> view(column, range), columns(table))

# A part of a table is a table, so that the rows of a vector of vectors of structs have columns too.
@inline function Base.view(table::Table{T}, range::UnitRange{Int}) where {T}
    @boundscheck checkbounds(table, range)
    parts = column_views(table, range)
    return Table{T,typeof(parts)}(parts, length(range))
end

Base.IndexStyle(::Type{<:Union{Ragged,Padded,Computed,Table}}) = IndexLinear()

# The full types run to several lines.
Base.showarg(io::IO, ::Union{Ragged,Padded}, toplevel) = print(io, toplevel ? "" : "::", "vector of views")
Base.showarg(io::IO, table::Table, toplevel) = print(io, toplevel ? "" : "::", "table ", propertynames(table))
Base.showarg(io::IO, ::Computed{T}, toplevel) where {T} = print(io, toplevel ? "" : "::", "lazy array of ", T)

"Whether the slices lie one after the other in their parent, as those of a store do."
function is_stacked(rows::Slices)
    outer, rank = ndims(rows), ndims(parent(rows))
    return rows.slicemap == (ntuple(Returns(:), rank - outer)..., ntuple(identity, outer)...)
end

"""
    flat(rows) -> AbstractVector

The elements of all rows, end to end, whichever layout they have.

This shares the rows' memory, except for padded rows and for rows that differ in more than their last
dimension, which are copied.
"""
flat(rows::AbstractArray{<:AbstractArray}) = concatenated(rows)
flat(rows::Ragged) = vec(rows.values)
flat(rows::Slices) = is_stacked(rows) ? vec(parent(rows)) : concatenated(rows)

function concatenated(rows::AbstractArray)
    values = sizehint!(eltype(eltype(rows))[], sum(length, rows; init=0))
    foreach(row -> append!(values, row), rows)
    return values
end

"""
    matrix(rows) -> AbstractArray

The rows as one array, with row `i` at `[:, i]`. Rows that are matrices give three dimensions, and so on.

Rows that were stored as one block are not copied, and padded rows come with their fill. Other rows must all
have one size.
"""
function matrix(rows::AbstractArray{<:AbstractArray})
    isempty(rows) && return Array{eltype(eltype(rows))}(undef, ntuple(Returns(0), ndims(eltype(rows)))..., size(rows)...)
    allequal(size(row) for row in rows) ||
        throw(Error("the rows differ in size; use `flat`, or convert with --layout padded"))
    return reshape(flat(rows), size(first(rows))..., size(rows)...)
end
matrix(rows::Padded) = rows.block
matrix(rows::Slices) = is_stacked(rows) ? parent(rows) : stack(rows)
