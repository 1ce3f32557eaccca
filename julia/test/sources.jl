# Loading from a source or a compressed store, through the real command line.

const BIN = ENV["RESHAPE_STORE_BIN"]
const ROWS = load(corpus("ragged"), "x")

original(name) = joinpath(FOLDER, "corpus", "$name.jld2")

"A copy of a corpus file, alone in a folder."
source_named(name, from="ragged") = cp(original(from), joinpath(mktempdir(), name))

"Run with an empty scratch, and perhaps a cache."
as_job(action; cache=nothing) =
    withenv(action, "RESHAPE_STORE_SCRATCH" => mktempdir(), "RESHAPE_STORE_CACHE" => cache)

without_command(action) = withenv(action, "RESHAPE_STORE_BIN" => nothing, "PATH" => mktempdir())
convert_source(arguments...) = run(pipeline(`$BIN convert $arguments`; stdout=devnull))
stores_in(folder) = [path for (path, _, _) in walkdir(folder) if endswith(path, ".zarr")]

"Change a value in place, and put the file's time back."
function tamper(source)
    time, bytes = cp(source, source * ".time"), read(source)
    run(`touch -r $source $time`)
    bytes[findfirst(reinterpret(UInt8, [ROWS[2][1]]), bytes)] = reinterpret(UInt8, [-1.0])
    chmod(source, 0o644)
    write(source, bytes)
    run(`touch -r $time $source`)
end

@testset "only the variable asked for is converted" begin
    source = source_named("-a 'b' \$(c)\n.jld2", "names_awkward")
    as_job() do
        @test load(source, "α β", Vector{Vector{Float64}}) == [[100.125], [200.125, 200.25]]
        @test keys(ReshapeStore.open(only(stores_in(ENV["RESHAPE_STORE_SCRATCH"])))) == ["α β"]
        @test load(source, "Case", "fields/Δt") == (4, 0.5)
        @test ReshapeStore.open(source)["case"] == 5
        @test occursin("nowhere", refusal(() -> load(source, "nowhere")))
    end
    @test readdir(dirname(source)) == [basename(source)]
end

@testset "a store is not used once a linked file has changed" begin
    @test as_job(() -> load(joinpath(FOLDER, "linking.h5"), "x")) == [2]
end

@testset "a fresh store beside the source needs no command" begin
    source = source_named("data.jld2")
    @test occursin("not on the PATH", without_command(() -> refusal(() -> load(source, "x"))))
    @test occursin("not a program", withenv(() -> refusal(() -> load(source, "x")), "RESHAPE_STORE_BIN" => source))
    convert_source(source)
    @test without_command(() -> cd(() -> load("data.jld2", "x"), dirname(source))) == ROWS
    before = stat(source)
    tamper(source)
    @test (filesize(source), mtime(source)) == (before.size, before.mtime)
    @test occursin("no fresh", without_command(() -> refusal(() -> load(source, "x"))))

    cp(original("vov_equal"), source; force=true)
    @test length(as_job(() -> load(source, "x"))) == 100
end

@testset "a store is fresh only for the very file that it was compared with" begin
    source = source_named("sim_0.1")
    convert_source(source)
    moved = joinpath(mv(dirname(source), tempname()), "sim_0.1")
    @test without_command(() -> load(moved, "x")) == ROWS
    chmod(moved, 0o400)
    @test occursin("no fresh", without_command(() -> refusal(() -> load(moved, "x"))))
    convert_source(moved, "--resume")
    @test without_command(() -> load(moved, "x")) == ROWS

    # Another file of the same name, size and time, which is older than the store beside it.
    other = source_named("sim_0.1")
    run(`touch -r $moved $other`)
    tamper(other)
    cp(moved * ".zarr", other * ".zarr")
    @test occursin("no fresh", without_command(() -> refusal(() -> load(other, "x"))))
end

@testset "a store with a part of a variable does not stand for it" begin
    source = source_named("data.jld2", "namedtuple_results")
    convert_source(source, "--select", "results/train")
    @test without_command(() -> load(source, "results/train/id")) == 1:8
    @test length(as_job(() -> load(source, "results"))) == 5
end

@testset "a transposed store does not stand for its source" begin
    source = source_named("data.jld2", "vov_equal_matrix")
    convert_source(source, "--transpose", "x")
    @test as_job(() -> load(source, "x")) == load(corpus("vov_equal_matrix"), "x")
end

@testset "a store of the raw HDF5 structure does not stand for its source" begin
    @test load(joinpath(FOLDER, "scaled.zarr"), "x") == [1, 2]
    @test as_job(() -> load(joinpath(FOLDER, "scaled.nc"), "x")) == [0.5, 1.0]
end

@testset "the cache serves a second job" begin
    source, cache = source_named("data.jld2"), mktempdir()
    @test as_job(() -> load(source, "x"); cache) == ROWS
    cached = only(stores_in(cache))
    @test as_job(() -> without_command(() -> load(source, "x")); cache) == ROWS
    as_job(; cache) do
        @test load(source, "x") == ROWS
        @test read(joinpath(only(stores_in(ENV["RESHAPE_STORE_SCRATCH"])), "zarr.json")) == read(joinpath(cached, "zarr.json"))
    end
    cp(original("vov_equal"), source; force=true)
    @test occursin("no fresh", as_job(() -> without_command(() -> refusal(() -> load(source, "x"))); cache))
    @test length(as_job(() -> load(source, "x"); cache)) == 100
end

@testset "a compressed store" begin
    store = joinpath(mktempdir(), "small.zarr")
    convert_source(original("timeseries_groups"), store, "--compress", "zstd")
    want = load(corpus("timeseries_groups"), "timeseries/u/10")
    @test as_job(() -> load(store, "timeseries/u/10")) == want
    @test as_job(() -> ReshapeStore.open(store)["timeseries/u/10"]) == want
    @test occursin("it is compressed", without_command(() -> refusal(() -> load(store, "grid"))))
end
