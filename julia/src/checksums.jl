# The checksums that the root records for the metadata.

const STRUCTURE_KEYS = ("zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "codecs")

"The checksum of the structure of all nodes."
function structure_checksum(nodes::Dict{String,Object})
    parts = Object()
    for (path, metadata) in nodes
        part = parts[path] = Object(ATTRIBUTE => delete!(copy(attribute_of(metadata)), "checksum"))
        for key in STRUCTURE_KEYS
            haskey(metadata, key) && (part[key] = metadata[key])
        end
    end
    return metadata_checksum(parts, attribute_of(nodes[""])["version"]::Int)
end

"The checksum of the attributes that each node lists in `attributes`."
function attributes_checksum(nodes::Dict{String,Object})
    parts = Object()
    for (path, metadata) in nodes
        names = get(attribute_of(metadata), "attributes", Any[])::Vector{Any}
        parts[path] = Object(name => get(metadata["attributes"]::Object, name, nothing) for name in names)
    end
    return metadata_checksum(parts, attribute_of(nodes[""])["version"]::Int)
end

metadata_checksum(parts::Object, version::Int) =
    Int(crc32c(take!(version == 1 ? write_json(IOBuffer(), parts) : write_canonical(IOBuffer(), parts))))

"Write a JSON value as the bytes that a checksum covers, which do not depend on how the JSON was spelled."
function write_canonical(io::IOBuffer, @nospecialize(value))
    if value isa String
        write(io, 's')
        write(io, value)
        write(io, 0xff)
    elseif value isa Object
        write(io, '{')
        for key in sort!(collect(keys(value)))
            write_canonical(io, key)
            write_canonical(io, value[key])
        end
        write(io, '}')
    elseif value isa Vector{Any}
        write(io, '[')
        foreach(item -> write_canonical(io, item), value)
        write(io, ']')
    elseif value isa Union{Int,Decimal}
        write(io, 'd')
        write(io, htol(value isa Int ? Float64(value) : parse(Float64, value.text)))
    else
        write(io, value === nothing ? 'n' : value::Bool ? 't' : 'f')
    end
    return io
end
