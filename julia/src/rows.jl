# Arrays whose elements are views or are computed on indexing.
#
# None of them allows `rows[i] = row`. Copying `row` into the stored values, as `Base.Slices` does, would also change
# every view of row `i` that the caller holds, so a swap or a sort would lose rows.
#
# Offsets and shapes come from files, so they are checked even under @inbounds.

"The indices of a row. They have a type of their own, so that `deepcopy` and `push!` can tell a row from other views."
struct RowRange <: AbstractUnitRange{Int}
    start::Int
    stop::Int
end

Base.first(range::RowRange) = range.start
Base.last(range::RowRange) = range.stop
Base.length(range::RowRange) = range.stop - range.start + 1

"A view of `array` at `indices` on its last axes, with all of its other axes."
@propagate_inbounds trailing_view(array::AbstractArray{<:Any,N}, indices::Vararg{Any,K}) where {N,K} =
    view(array, ntuple(Returns(:), Val(N - K))..., indices...)

"A row that is the part of `array` at `indices` on its last axes."
@propagate_inbounds row_view(array::AbstractArray, range::UnitRange{Int}) = trailing_view(array, RowRange(first(range), last(range)))
@propagate_inbounds row_view(array::AbstractArray{<:Any,N}, indices::Vararg{Int,K}) where {N,K} =
    K == N ? view(array, indices...) : trailing_view(array, RowRange(1, size(array, N - K)), indices...)

"The size of row `i`. The stored shapes are in C order, so this reverses them."
@inline row_size(shapes::AbstractMatrix, i::Int, ::Val{R}) where {R} = ntuple(k -> Int(shapes[R+1-k, i]), Val(R))

@noinline throw_bad_row(i::Int) =
    throw(Error("the store is damaged: row $i does not fit its values; `reshape-store verify` names the file"))

"Rows of equal size, as views of one array. The last `N` axes of `block` index the rows."
struct Stacked{T,N,B<:AbstractArray} <: AbstractArray{T,N}
    block::B
end

"Split `block` into rows that have its first `R` axes."
function Stacked(block::B, ::Val{R}) where {B,R}
    N = ndims(B) - R
    return Stacked{Base.promote_op(row_view, B, ntuple(Returns(Int), N)...),N,B}(block)
end

Base.size(rows::Stacked{T,N}) where {T,N} = ntuple(k -> size(rows.block, ndims(rows.block) - N + k), Val(N))

@inline function Base.getindex(rows::Stacked{T,N}, indices::Vararg{Int,N}) where {T,N}
    @boundscheck checkbounds(rows, indices...)
    return @inbounds row_view(rows.block, indices...)
end

"Rows of different lengths, as views of their concatenated `values`."
struct Ragged{T,V<:AbstractArray,O<:AbstractVector{Int64}} <: AbstractVector{T}
    values::V
    offsets::O
end

Ragged(values::V, offsets::O) where {V,O} = Ragged{typeof(row_view(values, 1:0)),V,O}(values, offsets)

Base.size(rows::Ragged) = (length(rows.offsets) - 1,)

@inline function Base.getindex(rows::Ragged, i::Int)
    @boundscheck checkbounds(rows, i)
    start, stop = @inbounds (rows.offsets[i], rows.offsets[i+1])
    0 <= start <= stop <= size(rows.values)[end] || throw_bad_row(i)
    return @inbounds row_view(rows.values, start+1:stop)
end

"Rows of different sizes, as views of a padded `block` whose last axis indexes them. `R` of their axes are padded."
struct Padded{T,R,B<:AbstractArray,E<:AbstractMatrix} <: AbstractVector{T}
    block::B
    shapes::E
end

function Padded(block::B, shapes::E) where {B,E}
    rank = size(shapes, 1)
    T = Base.promote_op(trailing_view, B, ntuple(Returns(RowRange), rank)..., Int)
    return Padded{T,rank,B,E}(block, shapes)
end

Base.size(rows::Padded) = (size(rows.shapes, 2),)

@inline function Base.getindex(rows::Padded{T,R}, i::Int) where {T,R}
    @boundscheck checkbounds(rows, i)
    dims = row_size(rows.shapes, i, Val(R))
    padded_dims = ntuple(k -> size(rows.block)[end-1-R+k], Val(R))
    all(map((n, limit) -> 0 <= n <= limit, dims, padded_dims)) || throw_bad_row(i)
    return trailing_view(rows.block, map(n -> RowRange(1, n), dims)..., i)
end

"An array whose element `i` is `compute(i)`."
struct Computed{T,N,F} <: AbstractArray{T,N}
    compute::F
    dims::Dims{N}
end

Computed{T}(compute::F, dims::Dims{N}) where {T,N,F} = Computed{T,N,F}(compute, dims)

Base.size(array::Computed) = array.dims

@inline function Base.getindex(array::Computed{T}, i::Int) where {T}
    @boundscheck checkbounds(array, i)
    return array.compute(i)::T
end

"Like `map(f, array)` with the element type `T`, but `f` runs when an element is indexed."
lazy_map(f::F, ::Type{T}, array::AbstractArray) where {F,T} = Computed{T}(i -> f(array[i]), size(array))

"Reshape each flat row to its stored shape."
function reshape_rows(rows::Ragged, shapes::AbstractMatrix, rank::Val{R}) where {R}
    leading = Base.front(size(rows.values))
    example = reshape(row_view(rows.values, 1:0), leading..., ntuple(Returns(0), rank)...)
    return Computed{typeof(example)}(size(rows)) do i
        row, dims = rows[i], row_size(shapes, i, rank)
        # Multiply as floats, because `reshape` accepts an integer product that overflows to the right number.
        all(>=(0), dims) && prod(Float64, dims) == size(row)[end] || throw_bad_row(i)
        reshape(row, leading..., dims...)
    end
end

"A vector of NamedTuples or tuples that is stored as columns. `table.name` is a column."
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

const RowSpan = Union{UnitRange{Int},RowRange}

"The columns of a range of rows, as views."
@inline column_views(table::Table, range::RowSpan) =
    map(column -> view(column, RowRange(first(range), last(range))), columns(table))

# A view of a table is a table, so that each row of a vector of vectors of structs has columns too.
@inline function Base.view(table::Table{T}, range::RowSpan) where {T}
    @boundscheck checkbounds(table, range)
    views = column_views(table, range)
    return Table{T,typeof(views)}(views, length(range))
end

const RowIndices = Union{UnitRange{Int},StepRange{Int,Int},Vector{Int},Vector{Bool},BitVector}

# So is a selection of its rows, as in `events[1:3].id`.
function Base.getindex(table::Table{T}, indices::RowIndices) where {T}
    checkbounds(table, indices)
    chosen = map(column -> column[indices], columns(table))
    return Table{T,typeof(chosen)}(chosen, eltype(indices) === Bool ? count(indices) : length(indices))
end

Base.filter(keep, table::Table) = table[findall(keep, table)]

Base.IndexStyle(::Type{<:Union{Ragged,Padded,Computed,Table}}) = IndexLinear()

const ReadOnlyArray = Union{Stacked,Ragged,Padded,Computed,Table,Paged}

throw_read_only() = throw(Error("the elements of this array cannot be replaced or reordered in place; " *
                                "`copy` it, or use `ReshapeStore.restore`, which gives ordinary arrays"))
Base.setindex!(::ReadOnlyArray, value, indices...) = throw_read_only()

# Show short names, because the full types take several lines.
Base.showarg(io::IO, ::Union{Stacked,Ragged,Padded}, toplevel) = print(io, toplevel ? "" : "::", "array of views")
Base.showarg(io::IO, table::Table, toplevel) = print(io, toplevel ? "" : "::", "table ", propertynames(table))
Base.showarg(io::IO, ::Union{Computed{T},Paged{T}}, toplevel) where {T} =
    print(io, toplevel ? "" : "::", "lazy array of ", T)

"""
    flat(rows) -> AbstractVector

The elements of all rows, concatenated.

The result shares the rows' memory, except for padded rows and for rows that differ in more than their last
dimension, which are copied.
"""
function flat(rows::AbstractArray{<:AbstractArray})
    values = sizehint!(eltype(eltype(rows))[], sum(length, rows; init=0))
    foreach(row -> append!(values, row), rows)
    return values
end
flat(rows::Ragged) = vec(rows.values)
flat(rows::Stacked) = vec(rows.block)

"""
    matrix(rows) -> AbstractArray

The rows as one array, with row `i` at `[:, i]`. Rows that are matrices give three dimensions, and so on.

Rows that were stored as one block are not copied, and padded rows include their padding. Other rows must all
have the same size.
"""
function matrix(rows::AbstractArray{<:AbstractArray})
    isempty(rows) && return Array{eltype(eltype(rows))}(undef, ntuple(Returns(0), ndims(eltype(rows)))..., size(rows)...)
    allequal(size(row) for row in rows) ||
        throw(Error("the rows differ in size; use `flat`, or convert with --layout padded"))
    return reshape(flat(rows), size(first(rows))..., size(rows)...)
end
matrix(rows::Union{Stacked,Padded}) = rows.block
