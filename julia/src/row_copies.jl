# `deepcopy` of one row, and the errors for changing the size of what `load` gives.

"A view whose indices include a `RowRange`, and which is therefore one of our rows."
const RowView = SubArray{T,N,P,I} where {T,N,P,I<:Union{
    Tuple{RowRange,Vararg{Any}},Tuple{Base.Slice,RowRange,Vararg{Any}},Tuple{Base.Slice,Base.Slice,RowRange,Vararg{Any}}}}

# The copy must have the row's type, so it is a view of a parent that holds nothing else.
function Base.deepcopy_internal(row::RowView, copies::IdDict)
    haskey(copies, row) && return copies[row]
    indices = parentindices(row)
    span = first(indices[end]):last(indices[end])
    own = cut(parent(row), span)
    # Paged data cannot be changed, so it needs no copy.
    parent(row) isa Paged && return row
    own === nothing && return @invoke Base.deepcopy_internal(row::Any, copies::IdDict)
    last_index = indices[end] isa Int ? 1 : RowRange(1, length(span))
    return copies[row] = view(Base.deepcopy_internal(own, copies), Base.front(indices)..., last_index)
end

"An array of the type of `array` with only `span` of its last axis, or `nothing` if that type does not allow it."
cut(array, span::UnitRange{Int}) = nothing
cut(array::Array, span::UnitRange{Int}) = array[ntuple(Returns(:), ndims(array) - 1)..., span]

function cut(rows::Stacked, span::UnitRange{Int})
    block = cut(rows.block, span)
    return block === nothing ? nothing : typeof(rows)(block)
end

function cut(rows::Ragged{<:Any,<:Any,Vector{Int64}}, span::UnitRange{Int})
    offsets = rows.offsets[first(span):last(span)+1]
    values = cut(rows.values, offsets[1]+1:offsets[end])
    return values === nothing ? nothing : typeof(rows)(values, offsets .- offsets[1])
end

function cut(table::Table, span::UnitRange{Int})
    parts = map(column -> cut(column, span), columns(table))
    return any(isnothing, parts) ? nothing : typeof(table)(parts, length(span))
end

throw_fixed_size() = throw(Error("this array is a view of stored data, so its size cannot change; " *
                                 "`collect` it, or use `ReshapeStore.restore`, which gives ordinary arrays"))

for Fixed in (RowView, ReadOnlyArray, Selection)
    for change in (:push!, :pushfirst!, :append!, :prepend!, :deleteat!)
        @eval Base.$change(::$Fixed, item) = throw_fixed_size()
    end
    for change in (:pop!, :popfirst!, :empty!)
        @eval Base.$change(::$Fixed) = throw_fixed_size()
    end
    @eval Base.resize!(::$Fixed, ::Integer) = throw_fixed_size()
    @eval Base.insert!(::$Fixed, ::Integer, item) = throw_fixed_size()
end
