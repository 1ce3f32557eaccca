# Finding an array's bytes in its data files. docs/store-format.md derives the arithmetic.

"""
The chunk and shard geometry of one uncompressed array.

The chunk axis is the last axis on which a chunk is shorter than the array, and the shard axis is the same for a
shard. A slab is the part of the array from one of those axes on, at one index of each earlier axis.
"""
struct Shards
    node::Node
    shape::Vector{Int}  # In C order, as is `shard_axis`.
    bytes::Int
    chunk_bytes::Int
    chunk_slab_bytes::Int  # Each such slab starts a new chunk, so its last chunk may be padded.
    chunks_per_shard::Int
    chunks_per_shard_slab::Int  # Each such slab starts a new shard.
    shard_axis::Int
    checksums::Dict{String,Vector{UInt32}}  # The results of `chunk_checksums`, by file name.
    lock::ReentrantLock  # Guards `checksums`.
end

"One data file. An array that is not sharded counts as one shard of one chunk."
struct Shard
    name::String
    chunk_count::Int
end

"A contiguous range of an array's bytes that is also contiguous in one shard."
struct Extent
    shard::Shard
    offset::Int  # In the shard.
    start::Int  # In the array.
    bytes::Int
end

function Shards(node::Node, itemsize::Int)
    metadata = node.store.nodes[node.path]
    shape = integers(metadata["shape"])
    chunk = shard = integers(get_nested(metadata, "chunk_grid", "configuration", "chunk_shape"))
    codecs = metadata["codecs"]::Vector{Any}
    if get_nested(codecs[1], "name")::String == "sharding_indexed"
        inner = get_nested(codecs[1], "configuration")::Object
        chunk, codecs = integers(inner["chunk_shape"]), inner["codecs"]::Vector{Any}
    end
    length(codecs) == 1 || throw_damaged(node, "this array is compressed, but the root says that the store is not")
    split_axis(edges) = something(findlast(axis -> edges[axis] < shape[axis], eachindex(shape)), 1)
    chunk_axis, shard_axis = split_axis(chunk), split_axis(shard)
    return Shards(node, shape, prod(shape) * itemsize, prod(chunk) * itemsize, prod(shape[chunk_axis:end]) * itemsize,
                  prod(shard) ÷ prod(chunk), prod(cld.(shape, chunk)[shard_axis:end]), shard_axis,
                  Dict{String,Vector{UInt32}}(), ReentrantLock())
end

"Shard `number` of slab `slab`, both counted from 0."
function shard_at(shards::Shards, slab::Int, number::Int)
    key = string(number, "/0"^(length(shards.shape) - shards.shard_axis))
    for axis in shards.shard_axis-1:-1:1
        slab, index = divrem(slab, shards.shape[axis])
        key = string(index, '/', key)
    end
    chunk_count = min(shards.chunks_per_shard, shards.chunks_per_shard_slab - number * shards.chunks_per_shard)
    return Shard(string(shards.node.path, "/c/", key), chunk_count)
end

"The fewest extents of at most `max_bytes` that cover the array's bytes from `start` up to `stop`, counted from 0."
function find_extents(shards::Shards, start::Int, stop::Int, max_bytes::Int=typemax(Int))
    extents = Extent[]
    while start < stop
        chunk_slab, offset_in_slab = divrem(start, shards.chunk_slab_bytes)
        chunk, offset_in_chunk = divrem(offset_in_slab, shards.chunk_bytes)
        chunk += chunk_slab * cld(shards.chunk_slab_bytes, shards.chunk_bytes)
        shard_slab, chunk_in_slab = divrem(chunk, shards.chunks_per_shard_slab)
        number, chunk_in_shard = divrem(chunk_in_slab, shards.chunks_per_shard)
        shard, offset = shard_at(shards, shard_slab, number), chunk_in_shard * shards.chunk_bytes + offset_in_chunk
        left_in_shard = shards.chunks_per_shard * shards.chunk_bytes - offset
        bytes = min(stop - start, shards.chunk_slab_bytes - offset_in_slab, left_in_shard, max_bytes)
        previous = isempty(extents) ? nothing : extents[end]
        if previous !== nothing && previous.shard == shard && previous.offset + previous.bytes == offset &&
           previous.bytes <= max_bytes - bytes
            extents[end] = Extent(shard, previous.offset, previous.start, previous.bytes + bytes)
        else
            push!(extents, Extent(shard, offset, start, bytes))
        end
        start += bytes
    end
    return extents
end
