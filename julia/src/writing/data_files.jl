# Cutting an array into chunks and shards, and writing those with their checksums.

const MAX_CHUNK_BYTES, MAX_SHARD_BYTES = 1 << 20, 256 << 20

"The shapes of an array, its chunks and its shards, in C order. An array that is one exact chunk has no shards."
struct Geometry
    shape::Vector{Int}
    itemsize::Int
    chunk::Vector{Int}
    shard::Union{Vector{Int},Nothing}
end

"Choose chunks and shards that are contiguous in the array."
function Geometry(shape::Vector{Int}, itemsize::Int)
    prod(shape) * itemsize <= MAX_CHUNK_BYTES && return Geometry(shape, itemsize, max.(1, shape), nothing)
    axis = findfirst(i -> prod(shape[i+1:end]) * itemsize <= MAX_CHUNK_BYTES, eachindex(shape))::Int
    edge = MAX_CHUNK_BYTES ÷ (prod(shape[axis+1:end]) * itemsize)
    if axis > 1  # Each row would be padded, so prefer an edge that divides it.
        fewest = cld(shape[axis], edge)
        edge = cld(shape[axis], fewest - 1 + something(findfirst(count -> shape[axis] % count == 0, fewest:8fewest-1), 1))
    end
    chunk = vcat(ones(Int, axis - 1), edge, shape[axis+1:end])
    grid, max_chunks = cld.(shape, chunk), MAX_SHARD_BYTES ÷ (prod(chunk) * itemsize)
    cut = findfirst(i -> prod(grid[i+1:end]) <= max_chunks, eachindex(shape))::Int
    counts = vcat(ones(Int, cut - 1), min(grid[cut], max_chunks ÷ prod(grid[cut+1:end])), grid[cut+1:end])
    return Geometry(shape, itemsize, chunk, counts .* chunk)
end

itemsize_of(data_type::String) = sizeof(NUMBER_TYPES[data_type])::Int
cut_axis(shape::Vector{Int}, edges::Vector{Int}) = something(findlast(axis -> edges[axis] < shape[axis], eachindex(shape)), 1)

"Takes an array's bytes in order, and writes its data files. docs/store-format.md defines lines and groups."
mutable struct ArrayWriter
    const folder::String
    const path::String
    const files::Object  # Gets the size and the checksum of each file.
    const geometry::Geometry
    const line_bytes::Int
    const chunks_per_shard::Int
    const chunks_per_group::Int
    const chunk::Vector{UInt8}
    const sums::Vector{UInt32}  # Of the open file, up to the end of each chunk.
    filled::Int  # Bytes in `chunk`.
    left_in_line::Int
    chunks_done::Int
    name::String
    file::Union{IOStream,Nothing}
end

function ArrayWriter(folder::String, path::String, files::Object, geometry::Geometry)
    (; shape, chunk, itemsize) = geometry
    shard, line_bytes = something(geometry.shard, chunk), prod(shape[cut_axis(shape, chunk):end]) * itemsize
    return ArrayWriter(folder, path, files, geometry, line_bytes, prod(shard) ÷ prod(chunk), prod(cld.(shape, chunk)[cut_axis(shape, shard):end]),
                       Vector{UInt8}(undef, 0 in shape ? 0 : prod(chunk) * itemsize), UInt32[], 0, line_bytes, 0, "", nothing)
end

"The name of the file that the next chunk belongs to."
function next_file_name(writer::ArrayWriter)
    shape = writer.geometry.shape
    axis = cut_axis(shape, something(writer.geometry.shard, writer.geometry.chunk))
    group, place = divrem(writer.chunks_done, writer.chunks_per_group)
    key = string(place ÷ writer.chunks_per_shard, "/0"^(length(shape) - axis))
    for earlier in axis-1:-1:1
        group, digit = divrem(group, shape[earlier])
        key = string(digit, '/', key)
    end
    return string(writer.path, "/c/", key)
end

"Write `count` bytes from `source`, or zeros if it is null."
function put_bytes!(writer::ArrayWriter, source::Ptr{UInt8}, count::Int)
    chunk = writer.chunk
    while count > 0
        step = min(count, length(chunk) - writer.filled, writer.left_in_line)
        step > 0 || error("an array has more bytes than its shape")
        if source == C_NULL
            fill!(view(chunk, writer.filled+1:writer.filled+step), 0)
        else
            GC.@preserve chunk unsafe_copyto!(pointer(chunk, writer.filled + 1), source, step)
            source += step
        end
        count -= step
        writer.filled += step
        writer.left_in_line -= step
        (writer.filled == length(chunk) || writer.left_in_line == 0) && finish_chunk!(writer)
    end
end

function finish_chunk!(writer::ArrayWriter)
    fill!(view(writer.chunk, writer.filled+1:length(writer.chunk)), 0)
    if writer.file === nothing
        writer.name = next_file_name(writer)
        mkpath(dirname(joinpath(writer.folder, writer.name)))
        writer.file = open(joinpath(writer.folder, writer.name), "w")
    end
    write_all(writer.file, writer.chunk)
    push!(writer.sums, crc32c(writer.chunk, isempty(writer.sums) ? UInt32(0) : writer.sums[end]))
    writer.filled = 0
    writer.left_in_line == 0 && (writer.left_in_line = writer.line_bytes)
    writer.chunks_done += 1
    (length(writer.sums) == writer.chunks_per_shard || writer.chunks_done % writer.chunks_per_group == 0) && finish_file!(writer)
    return
end

# A write to an IOStream reports a full disk only by its count.
write_all(file::IOStream, bytes::Vector{UInt8}) = systemerror("write", write(file, bytes) != length(bytes))

function finish_file!(writer::ArrayWriter)
    footer, chunk_bytes, count = IOBuffer(), length(writer.chunk), length(writer.sums)
    if writer.geometry.shard !== nothing
        index = fill(typemax(UInt64), 2, writer.chunks_per_shard)
        for slot in 1:count
            index[1, slot], index[2, slot] = (slot - 1) * chunk_bytes, chunk_bytes
        end
        write(footer, CHECKSUM_TABLE_MAGIC)
        write(footer, writer.sums)
        write(footer, index)
        write(footer, crc32c(collect(reinterpret(UInt8, vec(index)))))
    end
    bytes, file = take!(footer), writer.file::IOStream
    write_all(file, bytes)
    flush(file)
    close(file)
    writer.files[writer.name] = Any[count*chunk_bytes+length(bytes), Int(crc32c(bytes, writer.sums[end]))]
    writer.file = nothing
    empty!(writer.sums)
end

"Write an array's rows, with zeros for the slots that are not present."
function put_data!(writer::Union{ArrayWriter,IO}, data::Data)
    present, slot_bytes = data.present, prod(data.shape[2:end]) * itemsize_of(data.data_type)
    slot, left_in_run = 1, present === nothing ? typemax(Int) : 0
    for k in batch_numbers(data.rows)
        values = batch(data.rows, k)
        GC.@preserve values begin
            source, count = Ptr{UInt8}(pointer(values))::Ptr{UInt8}, sizeof(values)::Int
            while count > 0
                if left_in_run == 0
                    start = findnext(present::BitVector, slot)::Int
                    put_bytes!(writer, Ptr{UInt8}(0), (start - slot) * slot_bytes)
                    slot = something(findnext(!, present, start), length(present) + 1)
                    left_in_run = (slot - start) * slot_bytes
                end
                step = min(count, left_in_run)
                put_bytes!(writer, source, step)
                source, count, left_in_run = source + step, count - step, left_in_run - step
            end
        end
    end
    present === nothing || put_bytes!(writer, Ptr{UInt8}(0), (length(present) + 1 - slot) * slot_bytes)
end

"Call `put` to give a writer all its bytes."
function write_array(put, writer::ArrayWriter)
    try
        put(writer)
    finally
        writer.file === nothing || close(writer.file)
    end
    (; shape, chunk) = writer.geometry
    writer.chunks_done == prod(cld.(shape, chunk)) || throw(Refusal(writer.path, "it changed while it was being saved"))
end
