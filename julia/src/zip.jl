# A store in one uncompressed zip, whose members are read where they lie.

const ZIP_SUFFIX = ".zarr.zip"
const MEMBER_HEADER, DIRECTORY_ENTRY = 0x04034b50, 0x02014b50
const DIRECTORY_END, DIRECTORY_END_64, LOCATOR_64 = 0x06054b50, 0x06064b50, 0x07064b50
# A field that holds this has its value in the zip64 extra field.
const OVERFLOWED = 0xffffffff

struct ZipEntry
    header::Int  # Where its own header starts.
    bytes::Int
    is_plain::Bool  # Neither compressed nor encrypted.
end

const ZipEntries = Dict{String,ZipEntry}

"The little-endian number of `width` bytes at `offset`, counted from 0."
function number_at(data::Vector{UInt8}, offset::Int, width::Int)
    value = 0
    for at in offset+width:-1:offset+1
        value = value << 8 | data[at]
    end
    return value
end

"Fewer bytes than asked for where the file ends first."
bytes_at(io::IOStream, offset::Int, count::Int) =
    offset < 0 || count < 0 ? UInt8[] : read(seek(io, min(offset, filesize(io))), min(count, filesize(io)))

"Whether a file is a zipped store: by its name, or by its first member, since sbcast may give it any name."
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
    length(header) == 30 + sizeof(name) && number_at(header, 0, 4) == MEMBER_HEADER &&
    number_at(header, 26, 2) == sizeof(name) && view(header, 31:length(header)) == codeunits(name)

function read_members(io::IOStream, path::String)
    members = try
        parse_directory(read_directory(io))
    catch error
        error isa BoundsError ? nothing : rethrow()
    end
    members === nothing && throw(Error("$path: it is cut short, damaged or no zip"))
    return members::ZipEntries
end

function read_directory(io::IOStream)
    # The end record may be followed by a comment of up to 64 KiB.
    count = min(filesize(io), 20 + 22 + 0xffff)
    tail = bytes_at(io, filesize(io) - count, count)
    at = length(tail) - 22
    while number_at(tail, at, 4) != DIRECTORY_END
        at -= 1
    end
    if at >= 20 && number_at(tail, at - 20, 4) == LOCATOR_64
        record = bytes_at(io, number_at(tail, at - 12, 8), 56)
        number_at(record, 0, 4) == DIRECTORY_END_64 || return UInt8[]
        return bytes_at(io, number_at(record, 48, 8), number_at(record, 40, 8))
    end
    return bytes_at(io, number_at(tail, at + 16, 4), number_at(tail, at + 12, 4))
end

function parse_directory(data::Vector{UInt8})
    members, at = ZipEntries(), 0
    while at < max(1, length(data))
        number_at(data, at, 4) == DIRECTORY_ENTRY || return nothing
        extra = at + 46 + number_at(data, at + 28, 2)
        stop = extra + number_at(data, at + 30, 2)
        name = String(data[at+47:extra])
        # The size, the packed size and the header's place, in the order of the zip64 field.
        numbers = [number_at(data, at + offset, 4) for offset in (24, 20, 42)]
        while extra < stop && number_at(data, extra, 2) != 1
            extra += 4 + number_at(data, extra + 2, 2)
        end
        for (place, which) in enumerate(findall(==(OVERFLOWED), numbers))
            extra < stop && (numbers[which] = number_at(data, extra + 8place - 4, 8))
        end
        is_plain = number_at(data, at + 10, 2) == 0 && iseven(number_at(data, at + 8, 2))
        members[name] = ZipEntry(numbers[3], numbers[1], is_plain)
        at = stop + number_at(data, at + 32, 2)
    end
    return members
end

"Where a member's bytes start, and their number. `refuse` is called with the cause if they cannot be read."
function locate_member(refuse, io::IOStream, members::ZipEntries, name::String)
    member = get(members, name, nothing)
    member === nothing && refuse("it is missing from the zip")
    member.is_plain || refuse("it is compressed or encrypted, so it cannot be read in place; unzip the store")
    header = bytes_at(io, member.header, 30 + sizeof(name))
    is_header_of(header, name) || refuse("its header in the zip is damaged")
    start = member.header + length(header) + number_at(header, 28, 2)
    0 <= member.bytes <= filesize(io) - start || refuse("it runs past the end of the zip, which is damaged")
    return start, member.bytes
end

"The text of the root's metadata, and all the members."
function read_zip_root(io::IOStream, path::String)
    members = read_members(io, path)
    start, bytes = locate_member(cause -> throw(Error("$path/$METADATA: $cause")), io, members, METADATA)
    return String(bytes_at(io, start, bytes)), members
end
