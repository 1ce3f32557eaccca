# Locating the members of an uncompressed zip, so that a zipped store can be read without unpacking it.

const ZIP_SUFFIX = ".zarr.zip"
const LOCAL_HEADER, DIRECTORY_ENTRY = 0x04034b50, 0x02014b50
const DIRECTORY_END, DIRECTORY_END_64, LOCATOR_64 = 0x06054b50, 0x06064b50, 0x07064b50
# A field with this value has its real value in the zip64 extra field.
const ZIP64_MARKER = 0xffffffff

struct ZipEntry
    header_offset::Int
    bytes::Int
    is_stored::Bool  # Neither compressed nor encrypted.
end

const ZipEntries = Dict{String,ZipEntry}

"The little-endian number of `width` bytes at `offset`, counted from 0."
function read_uint(data::Vector{UInt8}, offset::Int, width::Int)
    value = 0
    for at in offset+width:-1:offset+1
        value = value << 8 | data[at]
    end
    return value
end

"Read `count` bytes at `offset`, or fewer if the file ends first."
bytes_at(io::IOStream, offset::Int, count::Int) =
    offset < 0 || count < 0 ? UInt8[] : read(seek(io, min(offset, filesize(io))), min(count, filesize(io)))

"Whether a file is a zipped store: by its suffix, or by its first member, because sbcast may rename it."
function is_zip(path::String)
    endswith(lowercase(path), ZIP_SUFFIX) && return true
    start = try
        Base.open(io -> read(io, 30 + sizeof(METADATA)), path)
    catch error
        error isa SystemError ? UInt8[] : rethrow()
    end
    return is_header_of(start, METADATA)
end

is_header_of(header::Vector{UInt8}, name::String) =
    length(header) == 30 + sizeof(name) && read_uint(header, 0, 4) == LOCAL_HEADER &&
    read_uint(header, 26, 2) == sizeof(name) && view(header, 31:length(header)) == codeunits(name)

function read_members(io::IOStream, path::String)
    members = try
        parse_directory(read_directory(io))
    catch error
        error isa BoundsError ? nothing : rethrow()
    end
    members === nothing && throw(Error("$path: this file is cut short, damaged or not a zip"))
    return members::ZipEntries
end

function read_directory(io::IOStream)
    # The end record may be followed by a comment of up to 64 KiB.
    count = min(filesize(io), 20 + 22 + 0xffff)
    tail = bytes_at(io, filesize(io) - count, count)
    at = length(tail) - 22
    while read_uint(tail, at, 4) != DIRECTORY_END
        at -= 1
    end
    if at >= 20 && read_uint(tail, at - 20, 4) == LOCATOR_64
        record = bytes_at(io, read_uint(tail, at - 12, 8), 56)
        read_uint(record, 0, 4) == DIRECTORY_END_64 || return UInt8[]
        return bytes_at(io, read_uint(record, 48, 8), read_uint(record, 40, 8))
    end
    return bytes_at(io, read_uint(tail, at + 16, 4), read_uint(tail, at + 12, 4))
end

function parse_directory(data::Vector{UInt8})
    members, at = ZipEntries(), 0
    while at < max(1, length(data))
        read_uint(data, at, 4) == DIRECTORY_ENTRY || return nothing
        extra = at + 46 + read_uint(data, at + 28, 2)
        stop = extra + read_uint(data, at + 30, 2)
        name = String(data[at+47:extra])
        # The size, the compressed size and the header's offset, in the order of the zip64 field.
        numbers = [read_uint(data, at + offset, 4) for offset in (24, 20, 42)]
        while extra < stop && read_uint(data, extra, 2) != 1
            extra += 4 + read_uint(data, extra + 2, 2)
        end
        for (k, which) in enumerate(findall(==(ZIP64_MARKER), numbers))
            extra < stop && (numbers[which] = read_uint(data, extra + 8k - 4, 8))
        end
        is_stored = read_uint(data, at + 10, 2) == 0 && iseven(read_uint(data, at + 8, 2))
        members[name] = ZipEntry(numbers[3], numbers[1], is_stored)
        at = stop + read_uint(data, at + 32, 2)
    end
    return members
end

"The offset and size of a member's data. If it cannot be read, call `fail` with the cause."
function locate_member(fail, io::IOStream, members::ZipEntries, name::String)
    member = get(members, name, nothing)
    member === nothing && fail("it is missing from the zip")
    member.is_stored || fail("it is compressed or encrypted, so it cannot be read in place; unzip the store")
    header = bytes_at(io, member.header_offset, 30 + sizeof(name))
    is_header_of(header, name) || fail("its header in the zip is damaged")
    start = member.header_offset + length(header) + read_uint(header, 28, 2)
    0 <= member.bytes <= filesize(io) - start || fail("it runs past the end of the zip, which is damaged")
    return start, member.bytes
end

"Read the text of the root's metadata, and the zip's directory of members."
function read_zip_root(io::IOStream, path::String)
    members = read_members(io, path)
    start, bytes = locate_member(cause -> throw(Error("$path/$METADATA: $cause")), io, members, METADATA)
    return String(bytes_at(io, start, bytes)), members
end
