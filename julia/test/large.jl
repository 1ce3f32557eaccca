# Arrays that span several shards, read whole, mapped and paged. Element i of each, from 0, is i.

const LARGE = joinpath(FOLDER, "large.zarr")
const WAYS = Dict(
    "load" => name -> load(LARGE, name),
    "mapped" => name -> ReshapeStore.open(LARGE; mmap=true)[name],
    "paged" => name -> ReshapeStore.open(LARGE)[name],
)

counts_up(numbers) = !isempty(numbers) && all(i -> numbers[i] == i - 1, eachindex(numbers))

function total(rows, part=identity)
    result = 0.0
    for i in eachindex(rows), number in part(rows[i])
        result += number
    end
    return result
end

hits(event) = event.hits
allocated(rows, part::F=identity) where {F} = (total(rows, part); @allocated total(rows, part))

@testset "$way" for (way, get) in WAYS
    @testset "$name" for name in ("ragged", "equal", "padded", "matrices", "tall")
        rows = get(name)
        @test counts_up(flat(rows))
        @test total(rows) == sum(0:length(flat(rows))-1)
        @test isconcretetype(eltype(rows)) && @inferred(rows[2]) isa eltype(rows)
        @test allocated(rows) <= 16
    end
    @test length.(get("ragged")) == length.(get("padded")) == [i % 21 for i in 0:59_999]
    @test size(get("matrices")[6]) == (3, 2)
    @test size(get("wide")) == (200_003, 3, 2) && counts_up(get("wide"))
    @test counts_up(get("beyond_one_read"))

    events = get("events")
    @test @inferred(events[3]) == (id=2, hits=[1, 2])
    @test allocated(events, hits) <= 16

    rows = get("ragged")
    tasks = [Threads.@spawn sum(i -> sum(rows[i]), circshift(eachindex(rows), 7_000k)) for k in 1:8]
    @test Threads.nthreads() > 1 && all(==(sum(0:length(flat(rows))-1)), fetch.(tasks))
end

@testset "mapping" begin
    @test !(flat(WAYS["paged"]("ragged")) isa Array)
    if ReshapeStore.is_mappable(LARGE)
        @test flat(WAYS["mapped"]("ragged")) isa Vector{Float64}
        numbers = flat(WAYS["mapped"]("tall"))
        GC.gc()
        @test counts_up(numbers)
        @test_throws ReadOnlyMemoryError numbers[1] = 1
    end
end

@testset "the arrays of a store share one bounded cache, from several threads" begin
    store = ReshapeStore.open(LARGE)
    arrays = [store["beyond_one_read"], store["wide"]]
    store.node.store.page_cache.capacity = 3
    is_right(numbers, k) = all(i -> numbers[i] == i - 1, k:100_003:length(numbers))
    @test all(fetch, [Threads.@spawn is_right(numbers, k) for numbers in arrays, k in 1:4])
    @test Base.summarysize(arrays) < 4 << 20
end

@testset "a lost or short shard is an error" begin
    store = copy_of(LARGE)
    shard = joinpath(store, "ragged", "values", "c", "1")
    ways = (() -> load(store, "ragged"), () -> ReshapeStore.open(store; mmap=true)["ragged"],
            () -> ReshapeStore.open(store; mmap=false)["ragged"])
    early = ReshapeStore.open(store; mmap=false)["ragged"]
    open(io -> truncate(io, 1000), shard, "r+")
    @test all(way -> occursin("c/1: this data file has 1000 bytes", refusal(way)), ways)
    @test occursin("has 1000 bytes", refusal(() -> total(early)))
    rm(shard)
    @test all(way -> occursin("c/1: this data file is missing", refusal(way)), ways)
    @test counts_up(flat(load(store, "equal")))
    rm(joinpath(store, "beyond_one_read", "c", "9"))
    @test occursin("c/9: this data file is missing", refusal(() -> load(store, "beyond_one_read")))
end

@testset "a row that does not fit its values is an error, even under @inbounds" begin
    second(rows) = @inbounds rows[2]
    store = copy_of(LARGE)
    # Row 2 has one element. The last shape's product overflows to that.
    for (name, part, at, numbers) in (("ragged", "offsets/c/0", 2, [-1]), ("ragged", "offsets/c/0", 2, [1 << 40]),
                                      ("padded", "lengths/c/0", 1, [-1]), ("padded", "lengths/c/0", 1, [21]),
                                      ("matrices", "shapes/c/0/0", 2, [7, invmod(big(7), big(2)^64) % Int]))
        open(io -> write(seek(io, 8at), numbers), joinpath(store, name, part), "r+")
        record_checksum(store, "$name/$part")
        @test occursin("row 2 does not fit", refusal(() -> second(load(store, name))))
    end
end

@testset "the root" begin
    function edited(change)
        store = copy_of(corpus("scalars"))
        root = joinpath(store, "zarr.json")
        write(root, change(read(root, String)))
        return refusal(() -> load(store, "int"))
    end
    @test occursin("version 9, and this release reads up to 2", edited(text -> replace(text, r"\"version\":\d" => "\"version\":9")))
    @test occursin("does not match its checksum", edited(text -> replace(text, "\"value\":42" => "\"value\":43")))
    @test occursin("the metadata is damaged", edited(text -> text[1:100]))
    @test occursin("not the root of a store", edited(_ -> "[]"))
    @test edited(text -> replace(text, "\"attributes\":{" => "\"attributes\": {\"mine\": NaN,\n")) == "no error"
    @test occursin("not the root of a store", refusal(() -> ReshapeStore.open(joinpath(LARGE, "ragged"))))
    @test occursin("no such file or store", refusal(() -> ReshapeStore.open(joinpath(FOLDER, "none.zarr"))))
    @test occursin("\\e[2J", refusal(() -> ReshapeStore.open(joinpath(FOLDER, "\e[2J"))))
end

@testset "a store that is replaced while it is open" begin
    path = copy_of(corpus("ragged"))
    store = ReshapeStore.open(path)
    mv(copy_of(corpus("ragged_one_huge_row")), path; force=true)
    @test occursin("replaced after it was opened", refusal(() -> store["x"]))
end
