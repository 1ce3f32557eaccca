using Logging: with_logger
using ReshapeStore: restore

isdefined(Main, :originals) || include("originals.jl")

"The result of `action`, and the messages that it logged."
function with_warnings(action)
    logger = TestLogger()
    return with_logger(action, logger), [record.message for record in logger.logs]
end

# A converted store lacks what these need: JLD2's `rconvert`, a closure's code, or the rank 0.
const NOT_RESTORED = ("custom_serialization", "functions_and_types/closure", "scalars/zero_dim")

@testset "$name, $how" for (name, variables) in originals(), how in ("auto", "padded")
    (name in NOT_RESTORED || (how == "padded" && !(name in ("ragged", "vector_of_matrices")))) && continue
    restored, _ = with_warnings(() -> restore(corpus(name, how)))
    @test issetequal(filter(key -> is_available("$name/$key"), keys(restored)), first.(variables))
    kept = [pair for pair in variables if !("$name/$(pair.first)" in NOT_RESTORED)]
    @test difference(Dict{String,Any}(key => restored[key] for (key, _) in kept), Dict{String,Any}(kept)) === nothing
end

@testset "rows can grow, and paths lead into variables" begin
    rows = restore(corpus("vov_equal"), "x")
    @test length(push!(rows[1], 1.0)) == 9 && length(push!(rows, [])) == 101 && rows[2] == row(2, 8)
    @test restore(corpus("timeseries_groups"), "timeseries/u/20") == block(20, 4, 3)
    @test restore(corpus("structs_immutable"), "tracks/id") == 1:6
    @test restore(corpus("cycle"), "ring/next") isa Node
    @test ===(restore(corpus("shared_references"), "first_name", "second_name")...)
end

struct Renamed
    label::String
    id::Int32
    charge::Float32
    hits::Vector{Float64}
end

struct Shortened
    id::Int32
end

struct Retyped
    id::String
    charge::Float32
    hits::Vector{Float64}
    label::String
end

@testset "types that are renamed, changed or not defined" begin
    path = corpus("structs_immutable")
    tracks = restore(path, "tracks"; typemap=Dict("Main.Track" => Renamed))
    @test tracks isa Vector{Renamed} && tracks[2].label == "track 2"
    for changed in (Shortened, Retyped)
        variables, warnings = with_warnings(() -> restore(path; typemap=Dict("Main.Track" => changed)))
        @test variables["tracks"] == load(path, "tracks") && variables["single"] == load(path, "single")
        @test variables["points"] isa Vector{Vector{Point}} && contains(only(warnings), "Main.Track")
    end
    results, warnings = with_warnings(() -> restore(corpus("namedtuple_results"), "results"))
    @test results.spikes isa Vector{Vector{Float64}} && results.train.id == 1:8
    @test HAS_PACKAGES || contains(only(warnings), "DataFrames.DataFrame")
end

@testset "a name in a store is never run" begin
    resolver = ReshapeStore.Resolver(ReshapeStore.read_store(corpus("ragged")), Dict(), IdDict(), Dict(), [])
    for text in ("Core.Array{Base.exit(3), 1}", "Core.Array{@eval(exit(3))}", "Base.ARGS")
        @test ReshapeStore.named_value(resolver, Description(text)) === Description(text)
    end
end

@testset "what people type first after load" begin
    tracks = load(corpus("structs_immutable"), "tracks")
    @test tracks[2:3].id == [2, 3] && filter(track -> track.charge > 0, tracks).id == [2, 4, 6]
    @test ReshapeStore.open(store -> length(store["x"]), corpus("ragged")) == 10
    @test ReshapeStore.levels(corpus("dataframe_pooled"), "df/grade") == [10, 20, 30]
    @test ReshapeStore.levels(load(corpus("dataframe_pooled"), "df").size) == ["low", "mid", "high", "unused"]
    @test ReshapeStore.attributes(corpus("dataframe_edge"), "noted")["metadata"] == Dict("source" => ["formula", "note"])
    @test contains(refusal(() -> load(corpus("namedtuple_results"), "result/spkes")), "Did you mean \"results/spikes\"?")
    for (file, name) in (("ragged", "x"), ("vov_equal", "x"), ("vector_of_matrices", "same"), ("nested_deep", "three"))
        rows = load(corpus(file), name)
        copied = deepcopy(rows[2])
        @test copied == rows[2] && length(parent(copied)) == length(copied)
        @test contains(refusal(() -> push!(rows[2], 1)), "restore") && contains(refusal(() -> rows[1] = rows[2]), "restore")
    end
end

# The module in which meaning.jld2 was written.
module anonymous
abstract type State end
struct Healthy <: State end
struct Ill <: State end
struct Person
    id::Int
    state::State
end
@enum Spin::Int8 down = -1 up = 1
end
using .anonymous: Healthy, Ill, Person, down, up

@enum Turn::Int8 back = -1 forth = 1

@testset "abstract fields, negative enums and wrappers" begin
    path = joinpath(FOLDER, "meaning.zarr")
    @test load(path, "people", Vector{Person}) == [Person(1, Healthy()), Person(2, Ill())]
    @test load(path, "spins", Vector{Turn}) == [back, forth] && restore(path, "spins") == [down, up]
    square = [1.0 2; 3 4]
    for (name, want) in pairs((hermitian=Hermitian(square * (1 + im), :L), unit_lower=UnitLowerTriangular(square), angle=pi,
                               sparse_adjoint=sparse(square)', days=Date(2020, 1, 1):Day(1):Date(2020, 1, 3), bits=BitSet([1, 70])))
        @test difference(restore(path, String(name)), want) === nothing
    end
end
