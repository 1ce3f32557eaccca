# Reading an array's bytes from its data files, and checking them.
#
# Every byte is checked against a checksum that derives from the root that was opened. So a file that is damaged, or
# that belongs to a store which has replaced this one, gives an error and never a value.

const MAX_READ_BYTES = 32 << 20
const CHECKSUM_TABLE_MAGIC = "RSCRC32C"
const RECOVERY_HINT = "copy or convert the store again"

# Each read opens its file and closes it again. This bounds the open files, however many threads are reading.
const OPEN_FILES = Base.Semaphore(32)

"Throw an error about a data file, or about the whole store if the reason is that it was replaced."
function throw_file_error(store::Store, name::String, cause::String)
    check_not_replaced(store)
    throw(Error("$(joinpath(store.folder, name)): $cause"))
end

"The size and the CRC32C that the root records for a data file."
function recorded_file(store::Store, name::String)
    entry = get(store.root["files"]::Object, name, nothing)
    entry === nothing && throw_file_error(store, name, "the store is damaged: the root does not list this data file")
    size, checksum = integers(entry)
    return (; size, checksum=checksum % UInt32)
end

"""
Open a shard and call `f(io, base)`, where `base` is the offset of the shard in `io`, which is 0 except in a zip.

A missing file or a wrong size is an error, although Zarr's rule is to read a missing chunk as zeros.
"""
function with_shard(f, shards::Shards, shard::Shard)
    store, name = shards.node.store, shard.name
    fail(cause) = throw_file_error(store, name, cause)
    size = recorded_file(store, name).size
    any(in(("", ".", "..")), eachsplit(name, '/')) && fail("this path is not inside the store")
    Base.acquire(OPEN_FILES)
    try
        return Base.open(containing_file(store, name)) do io
            entries = store.zip_entries
            base, found = entries === nothing ? (0, filesize(stat(io))) : locate_member(fail, io, entries, name)
            found == size >= shard.chunk_count * shards.chunk_bytes ||
                fail("this data file has $found bytes and should have $size; $RECOVERY_HINT")
            f(io, base)
        end
    catch error
        error isa EOFError && fail("this data file was cut short while it was read; $RECOVERY_HINT")
        error isa SystemError || rethrow()
        error.errnum == Libc.ENOENT && fail("this data file is missing; $RECOVERY_HINT")
        fail("cannot read it: $(Libc.strerror(error.errnum))")
    finally
        Base.release(OPEN_FILES)
    end
end

function check_crc(shards::Shards, shard::Shard, found::UInt32, expected::UInt32)
    found == expected || throw_file_error(shards.node.store, shard.name,
        "this data file does not match its checksum, so it is damaged or was overwritten; $RECOVERY_HINT")
end

"Read `count` bytes only to continue the checksum `crc` over them."
crc_of_next(io::IOStream, count::Int, crc::UInt32) = count == 0 ? crc : crc32c(read!(io, Vector{UInt8}(undef, count)), crc)

"Whether a shard stores a checksum for each chunk. An array of one chunk does not, nor does the first release's output."
function has_checksum_table(shards::Shards, shard::Shard)
    index_bytes = 16 * shards.chunks_per_shard + 4
    return recorded_file(shards.node.store, shard.name).size > shard.chunk_count * shards.chunk_bytes + index_bytes
end

"""
The cumulative checksums of a shard: element `k + 1` is the CRC32C of its first `k` chunks.

They are checked against the root's checksum of the whole file. A shard with no table is read once to compute them.
"""
chunk_checksums(shards::Shards, shard::Shard) = @lock shards.lock get!(shards.checksums, shard.name) do
    recorded, data_bytes = recorded_file(shards.node.store, shard.name), shard.chunk_count * shards.chunk_bytes
    sums = zeros(UInt32, shard.chunk_count + 1)
    with_shard(shards, shard) do io, base
        if has_checksum_table(shards, shard)
            read!(seek(io, base + data_bytes + sizeof(CHECKSUM_TABLE_MAGIC)), view(sums, 2:length(sums)))
        else
            seek(io, base)
            chunk = Vector{UInt8}(undef, shards.chunk_bytes)
            for k in 1:shard.chunk_count
                sums[k+1] = crc32c(read!(io, chunk), sums[k])
            end
        end
        crc = crc_of_next(seek(io, base + data_bytes), recorded.size - data_bytes, last(sums))
        check_crc(shards, shard, crc, recorded.checksum)
    end
    sums
end

"""
Read consecutive extents of one shard to `origin + extent.start`, and check them.

With `whole_file` they are checked against the checksum of the file, and otherwise against those of their chunks. The
other bytes that the checksum covers, such as padding, are read and dropped.
"""
function read_extents!(origin::Ptr{UInt8}, shards::Shards, extents::Vector{Extent}, whole_file::Bool)
    shard = extents[1].shard
    if whole_file
        start, initial = 0, UInt32(0)
        stop, expected = recorded_file(shards.node.store, shard.name)
    else
        sums = chunk_checksums(shards, shard)
        first_chunk = fld(extents[1].offset, shards.chunk_bytes)
        end_chunk = cld(extents[end].offset + extents[end].bytes, shards.chunk_bytes)
        start, initial = first_chunk * shards.chunk_bytes, sums[first_chunk+1]
        stop, expected = end_chunk * shards.chunk_bytes, sums[end_chunk+1]
    end
    read_span!(origin, shards, extents, start, stop, initial, expected)
end

"Read bytes `start` up to `stop` of a shard, keeping `extents`. They must take the checksum `initial` to `expected`."
function read_span!(origin, shards::Shards, extents::Vector{Extent}, start::Int, stop::Int, initial, expected)
    with_shard(shards, extents[1].shard) do io, base
        seek(io, base + start)
        offset, crc = start, initial
        for extent in extents
            crc = crc_of_next(io, extent.offset - offset, crc)
            target = unsafe_wrap(Array, origin + extent.start, extent.bytes)
            crc = crc32c(read!(io, target), crc)
            offset = extent.offset + extent.bytes
        end
        check_crc(shards, extents[1].shard, crc_of_next(io, stop - offset, crc), expected)
    end
    return
end

"Read `count` bytes of an array from byte `start` into `target`. A large read is spread over Julia's threads."
function read_bytes!(target::Ptr{UInt8}, shards::Shards, start::Int, count::Int)
    # Split at the ends of chunks, so that no chunk is read twice.
    max_bytes = max(1, MAX_READ_BYTES ÷ max(1, shards.chunk_bytes)) * shards.chunk_bytes
    # To read all of a shard that has no table, one pass does both the reading and the checking.
    is_whole_file(shard) = count == shards.bytes && !has_checksum_table(shards, shard)
    batches = Vector{Extent}[]
    for extent in find_extents(shards, start, start + count, max_bytes)
        continues = !isempty(batches) && batches[end][1].shard == extent.shard && is_whole_file(extent.shard)
        continues ? push!(batches[end], extent) : push!(batches, [extent])
    end
    read_batch(extents) = read_extents!(target - start, shards, extents, is_whole_file(extents[1].shard))
    if count > MAX_READ_BYTES && Threads.nthreads() > 1
        tasks = [Threads.@spawn(try read_batch(batch) catch error; error end) for batch in batches]
        # Wait for every task before throwing, because the caller may free `target` after an error.
        foreach(outcome -> outcome isa Exception && throw(outcome), map(fetch, tasks))
    else
        foreach(read_batch, batches)
    end
end
