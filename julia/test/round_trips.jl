# Values through `save` and `restore`. The corpus's stores stay in FOLDER/saved, for Python to read.

using Random
using ReshapeStore: restore, save

isdefined(Main, :originals) || include("originals.jl")

function test_round_trip(path::String, variables::Dict{String,Any})
    save(path, variables)
    restored = @test_logs restore(path)
    @test difference(restored, variables) === nothing
end

for script in ("twins/make_twins.jl", "twins/make_linked.jl", "twins/make_symmetric.jl", "types/make_meaning.jl", "types/make_wrappers.jl")
    run_script(Core.eval(Main, :(module $(Symbol(basename(script)[1:end-3])) end)), script)
end
HAS_PACKAGES && run_script(Core.eval(Main, :(module make_frames_in_graph end)), "twins/make_frames_in_graph.jl")

@testset "$name" for (name, variables) in [originals(); [name => available(name, file.variables) for (name, file) in RECORDED]]
    # These take minutes in the interpreter, so only the run with packages has them. saving.jl has smaller values like theirs.
    name in ("limits", "sharing", "bulk_deflate", "wrappers") && !HAS_PACKAGES && continue
    # An anonymous function is not looked up, because its name is only a number.
    test_round_trip(joinpath(mkpath(joinpath(FOLDER, "saved")), "$name.zarr"), delete!(Dict{String,Any}(variables), "closure"))
end

@testset "arrays of no dimensions, and blocks" begin
    shared = [0.5]
    test_round_trip(joinpath(FOLDER, "saved", "no_dimensions.zarr"), Dict{String,Any}(
        "a" => fill([1, 2]), "b" => fill("x"), "c" => fill(missing), "d" => [fill(1), fill(2)], "e" => fill((x=1, y=[2])), "f" => fill(sin)))
    columns = NamedTuple(Symbol(:c, k) => (k == 3 ? 7 : k in (5, 9) ? shared : isodd(k) ? [k / 2] : [string(k), missing]) for k in 1:140)
    test_round_trip(joinpath(FOLDER, "saved", "wide.zarr"), Dict{String,Any}("columns" => columns, "again" => [shared]))
end

@testset "a range keeps its start and its step" begin
    path, ranges = joinpath(mktempdir(), "ranges.zarr"), Any[5:4, 3:7:3, 0.0:0.1:0.0, range(pi; step=exp(-9), length=9), Date(2020):Month(2):Date(2020)]
    save(path; alone=Tuple(ranges), rows=ranges)
    @test restore(path, "alone") === Tuple(ranges) && all(restore(path, "rows") .=== ranges)
end

HAS_PACKAGES && include("packages.jl")

"A random value. It may hold any of the `earlier` ones again."
function random_value(rng, depth::Int, earlier::Vector{Any})
    depth == 0 && return rand(rng, Any[rand(rng), rand(rng, Int16), randstring(rng, 3), :name, 'é', missing, nothing, gas, Date(2020), rand(rng, 2)])
    inner() = random_value(rng, rand(rng, 0:depth-1), earlier)
    count = rand(rng, 0:3)
    makers = (
        () -> Any[inner() for _ in 1:count], () -> [rand(rng, rand(rng, 0:2)) for _ in 1:count], () -> (a=inner(), b=inner()),
        () -> (inner(), count), () -> Dict{String,Any}("k$i" => inner() for i in 1:count), () -> Set(rand(rng, 1:9, count)),
        () -> Dict{Int,Any}(i => inner() for i in 1:count), () -> [Walker(i, true, rand(rng, i), [i]) for i in 1:count],
        () -> isempty(earlier) ? rand(rng, 2, count) : rand(rng, earlier),
    )
    return last(push!(earlier, rand(rng, makers)()))
end

@testset "random values, seed $seed" for seed in 1:12
    rng, earlier, path = Xoshiro(seed), Any[], joinpath(mktempdir(), "random.zarr")
    want = Dict{String,Any}("v$i" => random_value(rng, 3, earlier) for i in 1:3)
    test_round_trip(path, want)
end
