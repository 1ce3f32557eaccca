# Columns of values that are computed a batch at a time, so that the data is never copied whole.
# Only the loops over one batch are compiled for each element type.

const BATCH_BYTES = 1 << 18

"A column. `make(k)` gives batch `k` as a `Vector{type}`, which is valid until the next call. It ends at row `stops[k]`."
mutable struct Rows
    const type::Any
    const stops::Vector{Int}
    const make::Any
    Rows(@nospecialize(type), stops::Vector{Int}, @nospecialize(make)) = new(type, stops, make)
end

Base.length(rows::Rows) = isempty(rows.stops) ? 0 : rows.stops[end]
rows_before(rows::Rows, k::Int) = k == 1 ? 0 : rows.stops[k-1]
batch(rows::Rows, k::Int) = rows.make(k)::Vector
batch_numbers(rows::Rows) = eachindex(rows.stops)

"A function that gives one value whatever its argument. Unlike a closure, it is compiled once for all types."
struct Always
    value::Any
end
(always::Always)(::Int) = always.value

"A column of one row."
function single(@nospecialize(value))
    values = Vector{typeof(value)}(undef, 1)
    values[1] = value
    return Rows(typeof(value), [1], Always(values))
end

rows_of(@nospecialize(array::AbstractArray)) = flatten(single(array), eltype(array), [0, length(array)::Int])
first_row(rows::Rows) = batch(rows, findfirst(>(0), rows.stops)::Int)[1]

struct Mapping
    source::Rows
    type::Any
    transform::Any
end
(mapping::Mapping)(k::Int) = map_batch(mapping.transform, mapping.type, batch(mapping.source, k))

"The column of `transform(row)`, each of which has the type `T`."
mapped(@nospecialize(transform), @nospecialize(T), rows::Rows) = Rows(T, rows.stops, Mapping(rows, T, transform))

function map_batch(transform::F, ::Type{T}, values::Vector) where {F,T}
    result = Vector{T}(undef, length(values))
    for i in eachindex(values)
        result[i] = transform(values[i])
    end
    return result
end

struct Field{K} end

function map_batch(::Field{K}, ::Type{T}, values::Vector) where {K,T}
    result = Vector{T}(undef, length(values))
    for i in eachindex(values)
        isdefined(values[i], K) && (result[i] = getfield(values[i], K))
    end
    return result
end

"The column of one field of structs. A field that is not assigned stays so."
field_rows(rows::Rows, field::Union{Int,Symbol}) = mapped(Field{field}(), fieldtype(rows.type, field), rows)

struct Selecting
    source::Rows
    type::Any
    chosen::BitVector
end
(selecting::Selecting)(k::Int) =
    select_batch(selecting.type, batch(selecting.source, k), selecting.chosen, rows_before(selecting.source, k))

"The `chosen` rows, each of which has the type `T`."
function selected(rows::Rows, @nospecialize(T), chosen::BitVector)
    counts = Int[count(view(chosen, rows_before(rows, k)+1:rows.stops[k])) for k in batch_numbers(rows)]
    return Rows(T, cumsum(counts), Selecting(rows, T, chosen))
end

function select_batch(::Type{T}, values::Vector, chosen::BitVector, before::Int) where {T}
    result = T[]
    for i in eachindex(values)
        chosen[before+i] && push!(result, values[i]::T)
    end
    return result
end

item_count(items) = length(items)
item_count(text::String) = ncodeunits(text)

"Where each row's items start, from 0, and where the last row's end."
function item_offsets(rows::Rows)
    offsets = Vector{Int}(undef, length(rows) + 1)
    offsets[1] = 0
    for k in batch_numbers(rows)
        add_offsets!(offsets, batch(rows, k), rows_before(rows, k))
    end
    return offsets
end

function add_offsets!(offsets::Vector{Int}, values::Vector, before::Int)
    for i in eachindex(values)
        offsets[before+i+1] = offsets[before+i] + item_count(values[i])
    end
end

mutable struct Flattening
    const source::Rows
    const offsets::Vector{Int}
    const pieces::Vector{Tuple{Int,Int,Int}}  # A batch of the source, and the items that are taken from it, from 0.
    const type::Any
    buffer::Any
    loaded::Int  # The batch of the source that `arrays` is.
    arrays::Any
end

function (flattening::Flattening)(k::Int)
    number, start, stop = flattening.pieces[k]
    if flattening.loaded != number
        # A copy, because another column may ask the source for its next batch.
        flattening.arrays, flattening.loaded = copy(batch(flattening.source, number)), number
    end
    if !(isbitstype(flattening.type) && flattening.buffer !== nothing && length(flattening.buffer) == stop - start)
        flattening.buffer = Vector{flattening.type}(undef, stop - start)
    end
    items = flattening.buffer
    gather!(items, flattening.arrays, flattening.offsets, rows_before(flattening.source, number), start)
    k == length(flattening.pieces) && (flattening.loaded = 0; flattening.arrays = flattening.buffer = nothing)
    return items
end

"The items of all rows, end to end. Each has the type `T`."
function flatten(rows::Rows, @nospecialize(T), offsets::Vector{Int})
    step = max(1, BATCH_BYTES ÷ max(1, Base.elsize(Vector{T})::Int))
    pieces = Tuple{Int,Int,Int}[]
    for k in batch_numbers(rows)
        stop = offsets[rows.stops[k]+1]
        for start in offsets[rows_before(rows, k)+1]:step:stop-1
            push!(pieces, (k, start, min(stop, start + step)))
        end
    end
    return Rows(T, Int[piece[3] for piece in pieces], Flattening(rows, offsets, pieces, T, nothing, 0, nothing))
end

function gather!(items::Vector, arrays::Vector, offsets::Vector{Int}, before::Int, start::Int)
    row, done = searchsortedlast(offsets, start), 0
    while done < length(items)
        count = min(offsets[row+1] - start - done, length(items) - done)
        count > 0 && copy_items!(items, done, arrays[row-before], start + done - offsets[row], count)
        done += count
        row += 1
    end
end

@inline copy_items!(items::Vector{T}, done::Int, array::Array{T}, skipped::Int, count::Int) where {T} =
    copyto!(items, done + 1, array, skipped + 1, count)

function copy_items!(items::Vector{UInt8}, done::Int, text::String, skipped::Int, count::Int)
    checkbounds(text, skipped + count)
    GC.@preserve items text unsafe_copyto!(pointer(items, done + 1), pointer(text, skipped + 1), count)
end

copy_items!(items::Vector, done::Int, tuple::Tuple, skipped::Int, count::Int) = foreach(i -> items[done+i] = tuple[skipped+i], 1:count)

function copy_items!(items::Vector{T}, done::Int, array::AbstractArray, skipped::Int, count::Int) where {T}
    before = Int(first(LinearIndices(array))) - 1 + skipped
    for i in 1:count
        (isbitstype(T) || isassigned(array, before + i)) && (items[done+i] = array[before+i])
    end
end
