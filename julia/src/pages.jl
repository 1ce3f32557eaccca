# The cache that bounds the memory of an opened store.

const PAGE_BYTES = 1 << 20
const SHARED_PAGES = 512

"One `PAGE_BYTES` of an array. `items` is replaced but never changed, so reading it needs no lock."
mutable struct Page{T}
    @atomic items::Union{Nothing,Vector{T}}  # `nothing` unless the page is cached.
end

"The cached pages of all arrays of one store, oldest first."
mutable struct PageCache
    const pages::Vector{Page}
    const lock::ReentrantLock
    capacity::Int
end

PageCache() = PageCache(Page[], ReentrantLock(), SHARED_PAGES)

"Add one page for each thread to the capacity, so that a pass over the rows of a wide table reads each page once."
reserve_for_array!(cache::PageCache) = @lock cache.lock cache.capacity += Threads.nthreads()

"Cache `items` as the contents of `page`, and evict the oldest pages if the cache is full."
function cache_page!(cache::PageCache, page::Page{T}, items::Vector{T}) where {T}
    @lock cache.lock begin
        @atomic :release page.items = items
        push!(cache.pages, page)
        while length(cache.pages) > cache.capacity
            oldest = popfirst!(cache.pages)
            @atomic :release oldest.items = nothing
        end
    end
    return items
end
