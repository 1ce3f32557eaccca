# Values through `save` and `restore`. The corpus's stores stay in FOLDER/saved, for Python to read.

using Random
using ReshapeStore: restore, save

include("originals.jl")

# JLD2 stores these as other values, or they hold a closure.
const NOT_SAVED = ("custom_serialization", "functions_and_types")

@testset "$name" for (name, variables) in originals()
    name in NOT_SAVED && continue
    path, want = joinpath(mkpath(joinpath(FOLDER, "saved")), "$name.zarr"), Dict{String,Any}(variables)
    save(path, want; overwrite=true)
    @test difference(restore(path), want) === nothing
end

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
    save(path, want)
    @test difference(restore(path), want) === nothing
end
