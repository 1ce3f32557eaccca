# What the corpus's JSON cannot say: types, and which absence is which.

row(i, n) = Float64[100i + j / 8 for j in 1:n]
ragged(lengths) = Vector{Float64}[row(i, n) for (i, n) in enumerate(lengths)]

@testset "flat values and the matrix, in every layout" begin
    rows = ragged([0, 3, 1, 0, 0, 7, 2, 12, 5, 0])
    for how in ("auto", "padded")
        @test load(corpus("ragged", how), "x") isa AbstractVector{<:AbstractVector{Float64}}
        @test flat(load(corpus("ragged", how), "x")) == reduce(vcat, rows)
        @test matrix(load(corpus("vov_equal", how), "x")) == load(corpus("vov_equal_matrix"), "x")
    end
    @test isequal(matrix(load(corpus("ragged", "padded"), "x")), stack([each; fill(NaN, 12 - length(each))] for each in rows))
    @test occursin("differ in size", refusal(() -> matrix(load(corpus("ragged"), "x"))))
    @test size(matrix(load(corpus("ragged_zero_rows"), "x"))) == (0, 0)
    @test flat(eachrow([1 2; 3 4])) == [1, 2, 3, 4]
    for name in ("ragged", "vov_equal")
        loaded = load(corpus(name), "x")
        @test pointer(flat(loaded), length(loaded[1]) + 1) == pointer(loaded[2])
        @test_throws BoundsError loaded[length(loaded)+1]
    end
end

@testset "absences" begin
    @test isequal(load(corpus("unions"), "three_way"), [1, missing, nothing])
    @test load(corpus("unions"), "flat") isa Vector{Union{Missing,Float64}}
    @test load(corpus("unions"), "optional_ints") isa Vector{Union{Nothing,Int}}
    @test load(corpus("unions"), "all_missing") isa Matrix{Missing}
    @test load(corpus("scalars"), "none", "absent") === (nothing, missing)
end

@testset "the slot of an absent row is never made into a value" begin
    store = joinpath(FOLDER, "foreign.zarr")
    for get in (name -> load(store, name), name -> ReshapeStore.open(store)[name])
        @test isequal(get("big"), [missing, (n=big(7),)])
        @test isequal(get("fractions"), [missing, 1 // 2])
        @test isequal(get("vectors"), [missing, [0, 1.5, 0]])
    end
end

@testset "sparse arrays that Julia would not have written" begin
    unsorted = load(joinpath(FOLDER, "unsorted.zarr"), "data")
    @test [unsorted[i, j] for j in 1:2, i in 1:3] == [2 3 1; 0 9 0]
    @test load(joinpath(FOLDER, "foreign.zarr"), "full") == (0:199)'
end

@testset "groups of several kinds are loaded by their members' paths" begin
    want = merge(Dict("runs/a$i/x" => i for i in 0:9), Dict("runs/b$i/y" => "$i" for i in 0:9))
    @test load(joinpath(FOLDER, "series.zarr")) == want
end

@testset "structs, tables and dictionaries" begin
    results = load(corpus("namedtuple_results"), "results")
    @test keys(results) == (:states, :spikes, :train, :test, :settings)
    @test results.settings === (dt=0.01, steps=10, method=:rk4, title="run 1")
    @test results.train isa NamedTuple{(:id, :time, :converged, :trace),<:NTuple{4,AbstractVector}}
    @test load(corpus("namedtuple_results"), "/results/train/id") == 1:8
    tracks, points = load(corpus("structs_immutable"), "tracks", "points")
    @test tracks[2] == (id=2, charge=1, hits=row(2, 2), label="track 2")
    @test tracks.id isa Vector{Int32} && tracks.label isa Vector{String}
    @test points[3].x == [15.5, 16]
    @test load(corpus("dict_keys"), "by_symbol") isa Dict{Symbol}
    @test load(corpus("dict_keys"), "by_tuple")[(2, 1)] == row(21, 2)
    @test collect(keys(load(corpus("dict_keys"), "ordered"))) == ["z", "a", "m"]
    @test load(corpus("sparse"), "matrices")[2] isa SparseMatrixCSC{Float32,Int32}
    @test load(corpus("appended"), "log/entry_3/note") == "opening 3"
end

@testset "groups" begin
    store = ReshapeStore.open(corpus("timeseries_groups"))
    @test keys(store["timeseries"]["t"]) == string.(0:10:110)
    @test store["timeseries/t/30"] == store[:timeseries]["t"]["30"] == 1.5
    @test haskey(store, "grid/Nx") && !haskey(store, "grid/Nz") && !haskey(store, 1)
    @test_throws KeyError store["timeseries/t/31"]
    @test occursin("\"timeseries\"", repr("text/plain", store))
    @test occursin(r"no \"y\" in it. It has \"x\"", refusal(() -> load(corpus("ragged"), "y")))
end

@testset "what only other sources hold" begin
    store = joinpath(FOLDER, "foreign.zarr")
    for get in (name -> load(store, name), name -> ReshapeStore.open(store)[name])
        @test isequal(get("seconds"), [DateTime(2020, 1, 2, 3, 4, 5), missing])
        @test get("months") == [Date(1969, 11)]
        @test get("nanoseconds") == [Nanosecond(1_000_000_001)]
        @test get("spans") == [Minute(30), Minute(-15)]
        @test get("blobs") == [UInt8[0, 255], UInt8[]]
        @test get("invalid") == "\xff\$int:1"
        @test get("nan") === reinterpret(Float32, 0x7fc00001)
        @test get("huge") === typemax(UInt64)
        @test collect(get("twins")) == [(a=1,) => 10, (a=1,) => 20]
        @test occursin("units of ps", refusal(() -> get("picoseconds")))
    end
end

struct Track
    id::Int32
    charge::Float32
    hits::Vector{Float64}
    label::String
    Track() = error("no constructor should run")
end

struct Point
    x::Float64
    flag::Bool
    y::Float32
end

struct Marker end

struct Shape{T}
    origin::Point
    marker::Marker
    nothing_here::Nothing
    outline::Vector{Point}
    weights::Vector{T}
end

mutable struct Lazy
    id::Int
    cache::Vector{Float64}
    name::String
    Lazy(id) = new(id)
end

mutable struct Eager
    id::Int
    cache::Vector{Float64}
    name::String
end

mutable struct Link
    weights::Vector{Float64}
    next::Union{Nothing,Link}
end

@enum Phase solid = 1 liquid = 2 gas = 7

struct Length
    metres::Float64
end
Base.convert(::Type{Length}, millimetres::Int) = Length(millimetres / 1000)

struct Frame
    names::Vector{Symbol}
    columns::Vector{Any}
end
Frame(table::NamedTuple) = Frame(collect(keys(table)), collect(table))

@testset "a type is rebuilt" begin
    function rebuilds(file, name, want, how="auto")
        got = load(corpus(file, how), name, typeof(want))
        return got isa typeof(want) && isequal(got, want)
    end
    @test rebuilds("ragged", "x", ragged([0, 3, 1, 0, 0, 7, 2, 12, 5, 0]))
    @test rebuilds("ragged", "x", ragged([0, 3, 1, 0, 0, 7, 2, 12, 5, 0]), "padded")
    @test rebuilds("vov_equal", "x", ragged(fill(8, 100)))
    @test rebuilds("ragged_zero_rows", "tracks", Track[])
    @test rebuilds("eltypes_special", "phase", [[solid, gas], [liquid]])
    @test rebuilds("custom_serialization", "lengths", [[Length(1.5), Length(0.25)], Length[]])
    @test rebuilds("vector_of_records", "long_tuples", [ntuple(j -> 100.0i + j, 12) for i in 1:2])
    @test rebuilds("vector_of_records", "dicts", [Dict("x" => row(i, 2), "y" => row(i, i)) for i in 1:3])
    @test rebuilds("unions", "optional_rows", Union{Nothing,Vector{Float64}}[row(1, 2), nothing, row(3, 0), nothing])
    @test rebuilds("unions", "grid", [1 missing 3; missing 5 6])
    @test rebuilds("scalars", "set", Set{Int8}([1, 2, 3]))
    @test rebuilds("scalars", "pair", :a => [1.0, 2.0])
    @test rebuilds("ranges_and_bits", "step", 10:-3:0)
    @test rebuilds("ranges_and_bits", "floats", 0.0:0.1:1.0)
    @test rebuilds("ranges_and_bits", "unit_rows", [1:3, 5:4, 10:11])
    @test rebuilds("ranges_and_bits", "bit_matrix", BitMatrix([i < j for i in 1:3, j in 1:4]))
    @test rebuilds("sparse", "empty", spzeros(3, 2))
    @test load(corpus("any_mixed"), "mixed", Vector{Any})[7] isa Vector{Float64}
    @test load(corpus("ragged"), "x", Vector) isa Vector{Vector{Float64}}

    track = load(corpus("structs_immutable"), "tracks", Vector{Track})[3]
    @test (track.id, track.charge, track.hits, track.label) == (3, -1, row(3, 3), "track 3")
    for file in ("structs_immutable", "structs_immutable_v0.4.55")
        shape = load(corpus(file), "shapes", Vector{Shape{Float32}})[2]
        @test shape.origin == shape.outline[2] == Point(1, false, -2) && shape.marker === Marker()
    end
    @test load(corpus("cycle"), "chain", Link).next.weights == row(2, 2)
    ring = load(corpus("cycle"), "ring", Link)
    @test ring.next.next === ring && ring.next.weights == row(2, 1)
    @test load(corpus("dataframe_vector_column"), "df", Frame).columns[4] isa Vector{Vector{Float64}}

    rows = load(corpus("undef_entries"), "rows", Vector{Vector{Float64}})
    @test [isassigned(rows, i) for i in 1:5] == [0, 1, 1, 0, 0] && rows[2] == row(2, 3)
    lazy = load(corpus("undef_entries"), "lazy", Vector{Lazy})
    @test lazy[1].id == 1 && !isdefined(lazy[1], :cache) && lazy[2].name == "full"
end

@testset "a type that does not fit is refused, with the place" begin
    says(file, name, T) = refusal(() -> load(corpus(file), name, T))
    @test occursin("x[2][1]: cannot make a Int64 of 200.125", says("ragged", "x", Vector{Vector{Int}}))
    @test occursin("without changing it", says("scalars", "float", Float32))
    @test occursin("its fields are (:x, :flag, :y)", says("structs_immutable", "tracks", Vector{Point}))
    @test occursin("all its parameters", says("structs_immutable", "shapes", Vector{Shape}))
    @test occursin("flat[2]: cannot make a Float64 of missing", says("unions", "flat", Vector{Float64}))
    @test occursin("of nothing", says("unions", "optional_ints", Vector{Union{Missing,Int}}))
    @test occursin("lazy[1]", says("undef_entries", "lazy", Vector{Eager}))
    @test occursin("more than one type", says("scalars", "int", Union{Int8,Int16}))
    @test occursin("array of size (8, 100)", says("vov_equal_matrix", "x", Vector{Float64}))
end
