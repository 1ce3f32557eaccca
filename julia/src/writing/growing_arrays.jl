# Arrays that gain rows. New bytes wait in one temporary file, the spool, until a commit. See "Growth" in docs/store-format.md.

"An array in the last version of a store."
struct StoredFiles
    store::String
    path::String
    geometry::Geometry
    files::Object  # The root's.
end

"Bytes in the spool, from `start`. Without a spool they are zeros."
struct Piece
    spool::Union{IOStream,Nothing}
    start::Int
    count::Int
end

"The bytes of `stored`, followed by those of `pieces`."
mutable struct GrowingArray
    const data_type::String
    shape::Vector{Int}
    const stored::Union{StoredFiles,Nothing}
    const pieces::Vector{Piece}
end

function stored_array(store::String, path::String, node::Object, files::Object)
    shape, edges = integers(node["shape"]), integers(get_nested(node, "chunk_grid", "configuration", "chunk_shape"))
    codec, itemsize = node["codecs"][1]::Object, itemsize_of(node["data_type"])
    geometry = codec["name"] == "sharding_indexed" ? Geometry(shape, itemsize, integers(codec["configuration"]["chunk_shape"]), edges) :
               Geometry(shape, itemsize, edges, nothing)
    return GrowingArray(node["data_type"], shape, StoredFiles(store, path, geometry, files), Piece[])
end

function put_bytes!(io::IO, source::Ptr{UInt8}, count::Int)
    written = source == C_NULL ? write(io, zeros(UInt8, count)) : unsafe_write(io, source, count)
    systemerror("write", written != count)
end

function spooled(spool::IOStream, data::Data)
    start = position(seekend(spool))
    put_data!(spool, data)
    return GrowingArray(data.data_type, data.shape, nothing, [Piece(spool, start, position(spool) - start)])
end

function extend!(ours::GrowingArray, theirs::GrowingArray)
    append!(ours.pieces, theirs.pieces)
    ours.shape = vcat(ours.shape[1] + theirs.shape[1], ours.shape[2:end])
    return ours
end

"`count` rows of zeros."
zeros_like(array::GrowingArray, count::Int) = GrowingArray(
    array.data_type, vcat(count, array.shape[2:end]), nothing, [Piece(nothing, 0, count * prod(array.shape[2:end]) * itemsize_of(array.data_type))])

"The name and the number of chunks of each data file of an array."
function file_list(path::String, geometry::Geometry)
    (; shape, chunk) = geometry
    cursor, files = ArrayWriter("", path, Object(), geometry), Pair{String,Int}[]
    while cursor.chunks_done < prod(cld.(shape, chunk))
        count = min(cursor.chunks_per_shard, cursor.chunks_per_group - cursor.chunks_done % cursor.chunks_per_group)
        push!(files, next_file_name(cursor) => count)
        cursor.chunks_done += count
    end
    return files
end

"Give `sink` the array's bytes, without those of its first `skipped` files. Each file is checked, so that damage gets no new checksum."
function put_stored!(sink, stored::StoredFiles, skipped::Int)
    files, cursor = file_list(stored.path, stored.geometry), ArrayWriter("", stored.path, Object(), stored.geometry)
    chunk = cursor.chunk
    cursor.chunks_done = sum(last, files[1:skipped]; init=0)
    for (name, count) in files[skipped+1:end]
        damaged = Refusal(name, "the store is damaged: this file does not match its checksum")
        filesize(joinpath(stored.store, name)) == stored.files[name][1] || throw(damaged)
        open(joinpath(stored.store, name)) do file
            crc = UInt32(0)
            for _ in 1:count
                crc = crc32c(read!(file, chunk), crc)
                GC.@preserve chunk put_bytes!(sink, pointer(chunk), min(length(chunk), bytes_to_end_of_line(cursor)))
                cursor.chunks_done += 1
            end
            crc32c(read(file), crc) == stored.files[name][2] || throw(damaged)
        end
    end
end

bytes_to_end_of_line(writer::ArrayWriter) =
    writer.line_bytes - writer.chunks_done % cld(writer.line_bytes, length(writer.chunk)) * length(writer.chunk)

function put_growing!(sink, array::GrowingArray, skipped::Int)
    array.stored === nothing || put_stored!(sink, array.stored, skipped)
    buffer = UInt8[]
    for (; spool, start, count) in array.pieces, done in 0:MAX_CHUNK_BYTES:count-1
        resize!(buffer, min(MAX_CHUNK_BYTES, count - done))
        spool === nothing ? fill!(buffer, 0) : read!(seek(spool, start + done), buffer)
        GC.@preserve buffer put_bytes!(sink, pointer(buffer), length(buffer))
    end
end

function array_bytes(array::GrowingArray)
    bytes = IOBuffer()
    put_growing!(bytes, array, 0)
    return take!(bytes)
end

"Write an array into a draft. The files that stay the same are links to the last version's."
function write_array(draft::Draft, path::String, array::GrowingArray)
    stored, geometry, kept = array.stored, Geometry(array.shape, itemsize_of(array.data_type)), Pair{String,Int}[]
    if stored !== nothing && stored.geometry.shape[2:end] == array.shape[2:end]
        files, is_same = file_list(stored.path, stored.geometry), stored.geometry.shape == array.shape
        if is_same || length(files) > 1
            geometry = Geometry(array.shape, geometry.itemsize, stored.geometry.chunk, stored.geometry.shard)
            kept = files[1:end-!is_same]
        end
    end
    writer = ArrayWriter(draft.folder, path, draft.files, geometry)
    for (name, count) in kept
        new_name = next_file_name(writer)
        source, target = joinpath(stored.store, name), joinpath(draft.folder, new_name)
        mkpath(dirname(target))
        ccall(:link, Cint, (Cstring, Cstring), source, target) == 0 || cp(source, target)
        draft.files[new_name] = stored.files[name]
        writer.chunks_done += count
    end
    isempty(kept) || (writer.left_in_line = bytes_to_end_of_line(writer))
    write_array(each -> put_growing!(each, array, length(kept)), writer)
    describe_array!(draft.nodes[path], array.data_type, geometry)
end
