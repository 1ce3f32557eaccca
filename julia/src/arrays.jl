# A stored array as a Julia array: read whole, mapped, or read a page at a time.

const PAGE_BYTES = 1 << 20
const MOST_PAGES = 256
const HUGE_PAGE = 2 << 20

# From <sys/mman.h>. Linux and macOS agree on all but the last, which only Linux has.
const PROT_READ, MAP_SHARED, MAP_FIXED, MADV_HUGEPAGE = Cint(1), Cint(1), Cint(0x10), Cint(14)

# statfs's numbers for ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS.
const LOCAL_FILESYSTEMS = (0xef53, 0x58465342, 0x9123683e, 0x01021994, 0x794c7630, 0x2fc12fc1, 0xf2f52010)

"Whether to map files here. On a network mount a mapping can end the process with no message."
function is_mappable(folder::String)
    Sys.islinux() || return Sys.isapple()
    status = zeros(Culong, 32)
    return @ccall(statfs(folder::Cstring, status::Ptr{Culong})::Cint) == 0 && status[1] in LOCAL_FILESYSTEMS
end

function stored_array(::Type{T}, shards::Shards, dims::Dims) where {T}
    access = shards.node.store.access
    (access == :read || shards.bytes <= PAGE_BYTES) && return read_array(T, shards, dims, 0)
    mapped = access == :map ? map_array(T, shards, dims) : nothing
    return mapped === nothing ? Paged{T}(shards, dims) : mapped
end

function read_array(::Type{T}, shards::Shards, dims::Dims, start::Int) where {T}
    array = Array{T}(undef, dims)
    GC.@preserve array begin
        target = Ptr{UInt8}(pointer(array))
        advise_huge_pages(target, sizeof(array))
        read_bytes!(target, shards, start, sizeof(array))
    end
    return array
end

"Faulting in small pages takes longer than copying the data into them."
function advise_huge_pages(memory::Ptr{UInt8}, bytes::Int)
    Sys.islinux() && bytes >= 2HUGE_PAGE || return
    skip = Int(-UInt(memory) % HUGE_PAGE)
    @ccall madvise((memory + skip)::Ptr{UInt8}, (bytes - skip)::Csize_t, MADV_HUGEPAGE::Cint)::Cint
    return
end

"The shards mapped end to end as one read-only `Array`, or `nothing` where that cannot be done."
function map_array(::Type{T}, shards::Shards, dims::Dims) where {T}
    store, bytes = shards.node.store, shards.bytes
    pieces = extents(shards, 0, bytes)
    page = @ccall getpagesize()::Cint
    all(piece -> piece.offset == 0 && piece.start % page == 0, pieces) || return nothing
    map_piece(piece, address, count, flags) = with_file(store, piece) do io, start
        @ccall mmap(address::Ptr{Cvoid}, count::Csize_t, PROT_READ::Cint, flags::Cint, fd(io)::Cint, start::Int64)::Ptr{Cvoid}
    end
    failed = Ptr{Cvoid}(-1 % UInt)
    # The first mapping reserves the addresses of all, and the others replace parts of it.
    base = map_piece(pieces[1], C_NULL, bytes, MAP_SHARED)
    base == failed && return nothing
    array = unsafe_wrap(Array, Ptr{T}(base), dims)
    # Reshaped arrays keep this owner alive.
    owner = @static VERSION >= v"1.11" ? array.ref.mem : array
    finalizer(_ -> @ccall(munmap(base::Ptr{Cvoid}, bytes::Csize_t)::Cint), owner)
    GC.@preserve array for piece in pieces[2:end]
        map_piece(piece, base + piece.start, piece.bytes, MAP_SHARED | MAP_FIXED) == failed && return nothing
    end
    check_unchanged(store)
    return array
end

mutable struct Page{T}
    const number::Int
    const items::Vector{T}
end

mutable struct Slot{T}
    @atomic page::Page{T}
end

"""
An array that reads pages as they are indexed, and keeps a bounded number of them.

A page is never changed, only replaced, so threads need no lock.
"""
struct Paged{T,N} <: AbstractArray{T,N}
    dims::Dims{N}
    slots::Vector{Slot{T}}
    shards::Base.RefValue{Shards}  # Boxed, since every view copies this struct.
end

function Paged{T}(shards::Shards, dims::Dims{N}) where {T,N}
    for piece in unique(piece -> piece.name, extents(shards, 0, shards.bytes))
        with_file(Returns(nothing), shards.node.store, piece)
    end
    unread = Page(-1, T[])
    return Paged{T,N}(dims, [Slot(unread) for _ in 1:MOST_PAGES], Ref(shards))
end

Base.size(array::Paged) = array.dims
Base.IndexStyle(::Type{<:Paged}) = IndexLinear()

@inline function Base.getindex(array::Paged{T}, i::Int) where {T}
    @boundscheck checkbounds(array, i)
    number, within = divrem((i - 1) % UInt, (PAGE_BYTES ÷ sizeof(T)) % UInt)
    slot = @inbounds array.slots[number%MOST_PAGES+1]
    page = @atomic :acquire slot.page
    page.number == number % Int || (page = read_page!(slot, array.shards[], number % Int))
    return page.items[within%Int+1]
end

@noinline function read_page!(slot::Slot{T}, shards::Shards, number::Int) where {T}
    start = number * PAGE_BYTES
    page = Page(number, read_array(T, shards, (min(PAGE_BYTES, shards.bytes - start) ÷ sizeof(T),), start))
    @atomic :release slot.page = page
    return page
end
