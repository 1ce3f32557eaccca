# A stored array as a Julia array: read whole, memory-mapped, or read a page at a time.

const HUGE_PAGE_BYTES = 2 << 20

# From <sys/mman.h>. Linux and macOS agree on all but the last, which only Linux has.
const PROT_READ, MAP_SHARED, MAP_FIXED, MADV_HUGEPAGE = Cint(1), Cint(1), Cint(0x10), Cint(14)

# statfs's numbers for ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS.
const LOCAL_FILESYSTEMS = (0xef53, 0x58465342, 0x9123683e, 0x01021994, 0x794c7630, 0x2fc12fc1, 0xf2f52010)

"Whether `folder` is on a local filesystem. On a network mount, an I/O error in a mapping kills the process."
function is_mappable(folder::String)
    Sys.islinux() || return Sys.isapple()
    status = zeros(Culong, 32)
    return @ccall(statfs(folder::Cstring, status::Ptr{Culong})::Cint) == 0 && status[1] in LOCAL_FILESYSTEMS
end

"An array of the store, read in the way that the store's `access` asks for."
function stored_array(::Type{T}, shards::Shards, dims::Dims) where {T}
    access = shards.node.store.access
    (access == :load || shards.bytes <= PAGE_BYTES) && return read_array(T, shards, dims, 0)
    mapped = access == :open_mapped ? map_array(T, shards, dims) : nothing
    return mapped === nothing ? Paged{T}(shards, dims) : mapped
end

"Read an `Array` of size `dims`, from byte `start` of the stored array."
function read_array(::Type{T}, shards::Shards, dims::Dims, start::Int) where {T}
    array = Array{T}(undef, dims)
    GC.@preserve array begin
        target = Ptr{UInt8}(pointer(array))
        advise_huge_pages(target, sizeof(array))
        read_bytes!(target, shards, start, sizeof(array))
    end
    return array
end

"Ask Linux to back `memory` with huge pages. Faulting in small ones takes longer than reading the data."
function advise_huge_pages(memory::Ptr{UInt8}, bytes::Int)
    Sys.islinux() && bytes >= 2HUGE_PAGE_BYTES || return
    skip = Int(-UInt(memory) % HUGE_PAGE_BYTES)
    @ccall madvise((memory + skip)::Ptr{UInt8}, (bytes - skip)::Csize_t, MADV_HUGEPAGE::Cint)::Cint
    return
end

"Map the shards side by side as one read-only `Array`. Return `nothing` if they are not aligned or mapping fails."
function map_array(::Type{T}, shards::Shards, dims::Dims) where {T}
    store, bytes = shards.node.store, shards.bytes
    extents = find_extents(shards, 0, bytes)
    system_page = @ccall getpagesize()::Cint
    all(extent -> extent.offset == 0 && extent.start % system_page == 0, extents) || return nothing
    map_extent(extent, address, count, flags) = with_shard(shards, extent.shard) do io, offset
        @ccall mmap(address::Ptr{Cvoid}, count::Csize_t, PROT_READ::Cint, flags::Cint, fd(io)::Cint, offset::Int64)::Ptr{Cvoid}
    end
    failed = Ptr{Cvoid}(-1 % UInt)
    # The first mapping reserves the whole address range, and the others replace parts of it.
    base = map_extent(extents[1], C_NULL, bytes, MAP_SHARED)
    base == failed && return nothing
    array = unsafe_wrap(Array, Ptr{T}(base), dims)
    # Unmap when the owner of the memory is collected, because a reshaped array can outlive `array` itself.
    owner = @static VERSION >= v"1.11" ? array.ref.mem : array
    finalizer(_ -> @ccall(munmap(base::Ptr{Cvoid}, bytes::Csize_t)::Cint), owner)
    GC.@preserve array for extent in extents[2:end]
        map_extent(extent, base + extent.start, extent.bytes, MAP_SHARED | MAP_FIXED) == failed && return nothing
    end
    check_not_replaced(store)
    return array
end

"A read-only array that reads its pages when they are indexed, and keeps them in the store's `PageCache`."
struct Paged{T,N} <: AbstractArray{T,N}
    dims::Dims{N}
    pages::Vector{Page{T}}
    shards::Base.RefValue{Shards}  # A reference keeps this struct small, because every view copies it.
end

function Paged{T}(shards::Shards, dims::Dims{N}) where {T,N}
    # Report a missing or short file now, and not in the middle of a computation.
    for shard in unique(extent.shard for extent in find_extents(shards, 0, shards.bytes))
        with_shard(Returns(nothing), shards, shard)
    end
    reserve_for_array!(shards.node.store.page_cache)
    return Paged{T,N}(dims, [Page{T}(nothing) for _ in 1:cld(shards.bytes, PAGE_BYTES)], Ref(shards))
end

Base.size(array::Paged) = array.dims
Base.IndexStyle(::Type{<:Paged}) = IndexLinear()

@inline function Base.getindex(array::Paged{T}, i::Int) where {T}
    @boundscheck checkbounds(array, i)
    number, within = divrem((i - 1) % UInt, (PAGE_BYTES ÷ sizeof(T)) % UInt)
    return page_items(array, number % Int)[within%Int+1]
end

"The elements of page `number`, counted from 0."
@inline function page_items(array::Paged, number::Int)
    page = array.pages[number+1]
    items = @atomic :acquire page.items
    return items === nothing ? read_page!(page, array.shards[], number) : items
end

@noinline function read_page!(page::Page{T}, shards::Shards, number::Int) where {T}
    start = number * PAGE_BYTES
    items = read_array(T, shards, (min(PAGE_BYTES, shards.bytes - start) ÷ sizeof(T),), start)
    return cache_page!(shards.node.store.page_cache, page, items)
end
