# Where an array's bytes lie, and how they are read.

const READ_BYTES = 32 << 20

"The files of one uncompressed array. A line is a run of the array that starts on a new chunk."
struct Shards
    node::Node
    shape::Vector{Int}  # In C order, as are the axes below.
    bytes::Int
    line_bytes::Int
    chunk_bytes::Int
    chunks_per_shard::Int
    chunks_per_group::Int  # A group is the chunks that share their place on the axes before the shard's.
    shard_axis::Int
end

"Some bytes of an array, from byte `start`, that lie together in the file `name`."
struct Extent
    name::String
    offset::Int
    start::Int
    bytes::Int
end

function Shards(node::Node, itemsize::Int)
    metadata = node.store.nodes[node.path]
    shape = integers(metadata["shape"])
    chunk = shard = integers(under(metadata, "chunk_grid", "configuration", "chunk_shape"))
    codecs = metadata["codecs"]::Vector{Any}
    if under(codecs[1], "name")::String == "sharding_indexed"
        inner = under(codecs[1], "configuration")::Object
        chunk, codecs = integers(inner["chunk_shape"]), inner["codecs"]::Vector{Any}
    end
    length(codecs) == 1 || damaged(node, "it is compressed, and the root does not say so")
    cut_axis(edges) = something(findlast(axis -> edges[axis] < shape[axis], eachindex(shape)), 1)
    p, q = cut_axis(chunk), cut_axis(shard)
    per_group = prod(cld.(shape, chunk)[q:end])
    return Shards(node, shape, prod(shape) * itemsize, prod(shape[p:end]) * itemsize, prod(chunk) * itemsize,
                  prod(shard) ÷ prod(chunk), per_group, q)
end

function shard_name(shards::Shards, group::Int, number::Int)
    key = string(number, "/0"^(length(shards.shape) - shards.shard_axis))
    for axis in shards.shard_axis-1:-1:1
        group, digit = divrem(group, shards.shape[axis])
        key = string(digit, '/', key)
    end
    return string(shards.node.path, "/c/", key)
end

"The fewest extents of at most `most` bytes that hold the bytes from `start` up to `stop`, counted from 0."
function extents(shards::Shards, start::Int, stop::Int, most::Int=typemax(Int))
    found = Extent[]
    while start < stop
        line, rest = divrem(start, shards.line_bytes)
        chunk, within = divrem(rest, shards.chunk_bytes)
        chunk += line * cld(shards.line_bytes, shards.chunk_bytes)
        group, position = divrem(chunk, shards.chunks_per_group)
        number, slot = divrem(position, shards.chunks_per_shard)
        name, offset = shard_name(shards, group, number), slot * shards.chunk_bytes + within
        left_in_shard = shards.chunks_per_shard * shards.chunk_bytes - offset
        bytes = min(stop - start, shards.line_bytes - rest, left_in_shard, most)
        last = isempty(found) ? nothing : found[end]
        if last !== nothing && last.name == name && last.offset + last.bytes == offset && last.bytes <= most - bytes
            found[end] = Extent(name, last.offset, last.start, last.bytes + bytes)
        else
            push!(found, Extent(name, offset, start, bytes))
        end
        start += bytes
    end
    return found
end

"""
Call `use` with an extent's file and where the shard starts in that. It is checked first: Zarr's own rule would
make zeros of a lost one.
"""
function with_file(use, store::Store, extent::Extent)
    path = joinpath(store.folder, extent.name)
    function refuse(cause)
        check_unchanged(store)
        throw(Error("$path: $cause"))
    end
    listed = get(store.root["files"]::Object, extent.name, nothing)
    listed === nothing && refuse("the store is damaged: the root does not list this data file")
    any(in(("", ".", "..")), eachsplit(extent.name, '/')) && refuse("this is not a place inside the store")
    size = (listed::Vector{Any})[1]::Int
    advice = "copy or convert the store again"
    try
        return Base.open(file_holding(store, extent.name)) do io
            members = store.members
            start, found = members === nothing ? (0, filesize(stat(io))) : locate_member(refuse, io, members, extent.name)
            found == size >= extent.offset + extent.bytes ||
                refuse("this data file has $found bytes and should have $size; $advice")
            use(io, start)
        end
    catch error
        error isa EOFError && refuse("this data file was cut short while it was read; $advice")
        error isa SystemError || rethrow()
        error.errnum == Libc.ENOENT && refuse("this data file is missing; $advice")
        refuse("cannot read it: $(Libc.strerror(error.errnum))")
    end
end

"Read `count` bytes from byte `start` of the array. Julia's threads share a large read."
function read_bytes!(target::Ptr{UInt8}, shards::Shards, start::Int, count::Int)
    store = shards.node.store
    pieces = extents(shards, start, start + count, READ_BYTES)
    read_piece(piece) = with_file(store, piece) do io, base
        unsafe_read(seek(io, base + piece.offset), target + (piece.start - start), piece.bytes)
    end
    if count > READ_BYTES && Threads.nthreads() > 1
        tasks = [Threads.@spawn(try read_piece(piece) catch error; error end) for piece in pieces]
        # All must end before an error lets the target be freed.
        foreach(outcome -> outcome isa Exception && throw(outcome), map(fetch, tasks))
    else
        foreach(read_piece, pieces)
    end
    check_unchanged(store)
end
