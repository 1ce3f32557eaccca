# Damaged and replaced data files give errors, never values. `first.zarr` and `second.zarr` have files of equal sizes.

const COUNT = 600_000

function flip_bit(path, offset)
    open(path, "r+") do io
        byte = read(seek(io, offset), UInt8)
        write(seek(io, offset), byte ⊻ 0x01)
    end
end

"Overwrite the files of `target` in place, as `cp` does."
copy_over(source, target) = run(`cp -R $source/. $target`)

"A copy of a store as the first release wrote it, with no table of checksums in its shards."
function without_tables(original)
    path = copy_of(original)
    index_bytes = 2 * 16 + 4
    for name in keys(ReshapeStore.read_store(path).root["files"])
        data = read(joinpath(path, name))
        table = findlast(b"RSCRC32C", data)
        table === nothing && continue
        write(joinpath(path, name), data[1:first(table)-1], last(data, index_bytes))
        record_checksum(path, name)
    end
    return path
end

@testset "$kind" for (kind, prepare) in ("chunk checksums" => identity, "file checksums" => without_tables)
    first_store, second_store = prepare(joinpath(FOLDER, "first.zarr")), prepare(joinpath(FOLDER, "second.zarr"))

    @testset "intact" begin
        @test load(first_store, "x") == ReshapeStore.open(first_store)["x"] == 0:COUNT-1
        @test vec(load(first_store, "wide")) == vec(ReshapeStore.open(first_store)["wide"]) == 0:COUNT-1
    end

    @testset "a flipped bit in $file" for (name, file, offset) in (
        ("small", "c/0", 9), ("x", "c/0", 0), ("x", "c/1", 1_500_000), ("x", "c/2", 77), ("wide", "c/1/0", 1_100_000),
    )
        path = copy_of(first_store)
        flip_bit(joinpath(path, name, file), offset)
        for read_all in (() -> load(path, name), () -> load(path), () -> sum(ReshapeStore.open(path)[name]))
            @test occursin("$name/$file: this data file does not match its checksum", refusal(read_all))
        end
    end

    @testset "one element of a damaged chunk" begin
        path = copy_of(first_store)
        flip_bit(joinpath(path, "x", "c", "1"), 0)
        x = ReshapeStore.open(path)["x"]
        @test occursin("checksum", refusal(() -> x[2^18+1]))
        @test x[1] == 0
    end

    @testset "replaced by $how" for (how, replace_store) in (
        "cp" => path -> copy_over(second_store, path),
        "a cp that has not reached the root" => path -> copy_over(joinpath(second_store, "x"), joinpath(path, "x")),
        "a cp that has only truncated" => path -> foreach(file -> write(file, ""), readdir(joinpath(path, "x", "c"); join=true)),
        "renaming" => path -> mv(copy_of(second_store), path; force=true),
    )
        path = copy_of(first_store)
        unread, x = ReshapeStore.open(path), ReshapeStore.open(path)["x"]
        @test x[1] == 0
        replace_store(path)
        @test x[2] == 1
        # In the shard that was already used, in another, and through a store that had read no data.
        for read_on in (() -> x[2^17+1], () -> x[end], () -> unread["x"][1])
            @test occursin(how in ("cp", "renaming") ? "replaced after it was opened" : "this data file", refusal(read_on))
        end
    end

    @testset "load refuses a store that is half copied over" begin
        path = copy_of(first_store)
        cp(joinpath(second_store, "x", "c", "1"), joinpath(path, "x", "c", "1"); force=true)
        @test occursin("c/1: this data file does not match its checksum", refusal(() -> load(path, "x")))
    end
end

@testset "replaced by convert --overwrite" begin
    path = copy_of(joinpath(FOLDER, "first.zarr"))
    store = ReshapeStore.open(path)
    x, source = store["x"], joinpath(FOLDER, "corpus", "ragged.jld2")
    run(pipeline(`$(ENV["RESHAPE_STORE_BIN"]) convert --overwrite $source $path`; stdout=devnull))
    @test occursin("replaced after it was opened", refusal(() -> x[end÷2]))
    @test occursin("replaced after it was opened", refusal(() -> store["small"]))
end
