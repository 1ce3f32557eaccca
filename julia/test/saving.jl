# Saves and appends. tests/julia/test_saving.py writes `python.zarr` first, and afterwards reads what this wrote.

using LinearAlgebra
using ReshapeStore: commit, save, writer

at(name) = joinpath(FOLDER, "$name.zarr")

mutable struct Neighbour
    id::Int
    next::Union{Nothing,Neighbour}
end

struct Hit
    id::Int
    label::String
    trace::Vector{Float64}
end

@enum Charge::Int32 negative = -1 positive = 1

@testset "values" begin
    shared, chain = [1.0, 2.0], foldl((next, id) -> Neighbour(id, next), 1:3000; init=nothing)
    ring, nest, wide = Neighbour(1, nothing), Any[1], reshape(collect(1.0:400_006), 200_003, 2)
    ring.next = Neighbour(2, ring)
    push!(nest, nest)
    save(at("values"), Dict(
        "ragged" => [[1.0], Float64[], [2.0, 3.0]], "equal" => [[1, 2], [3, 4]], "matrix" => [1 2 3; 4 5 6],
        "hits" => [Hit(1, "a", [0.5]), missing, Hit(2, "é", [1.5])], "mixed" => Any[1, "two", nothing, (3, 4.0)],
        "deep/er/model" => (rate=0.25, name=:rk4, day=Date(1970, 1, 3), large=Int128(2)^100, f=sin, nan=NaN32),
        "by_number" => Dict(2 => [1.0], 1 => Float64[]), "by_name" => Dict("k$i" => i for i in 1:10), "sets" => [Set([1]), Set{Int}()],
        "sparse" => sparse([1, 2], [1, 3], [5.0, 6.0]), "charges" => [negative, positive], "symmetric" => Symmetric([1 2; 3 4]),
        "first" => shared, "second" => shared, "twice" => [shared, [3.0], shared], "copies" => fill(zeros(100_000), 100),
        "ring" => ring, "chain" => chain, "nest" => nest, "wide" => wide))
    @test load(at("values"), "ragged") == [[1.0], [], [2.0, 3.0]]
    # As bytes, because the interpreter compares numbers slowly.
    @test sprint(write, load(at("values"), "wide")) == sprint(write, wide) && size(load(at("values"), "wide")) == size(wide)
end

@testset "refusals" begin
    save(at("kept"); x=[1])
    @test occursin("overwrite=true", refusal(() -> save(at("kept"); x=[2])))
    @test occursin("x/jobs: a Task", refusal(() -> save(at("kept"); x=(jobs=Any[1, current_task()],), overwrite=true)))
    @test occursin("p: a Ptr", refusal(() -> save(at("never"); p=C_NULL)))
    @test occursin("a: two variables", refusal(() -> save(at("never"), Dict("a" => 1, "a/b" => 2))))
    write(joinpath(at("kept"), "notes.txt"), "mine")
    @test occursin("notes.txt", refusal(() -> save(at("kept"); x=[2], overwrite=true)))
    rm(joinpath(at("kept"), "notes.txt"))
    @test occursin("not a store", refusal(() -> save(mkdir(at("folder")); x=[2], overwrite=true)))
    @test occursin("another run", refusal(() -> save(at("locked"); x=[2])))
    @test load(at("kept"), "x") == [1] && !ispath(at("never"))
    save(at("kept"); x=[3], overwrite=true)
    @test load(at("kept"), "x") == [3]
    save(at("kept"), "x", [4], "group/y", "x"; overwrite=true)
    @test load(at("kept")) == Dict("x" => [4], "group/y" => "x")
    @test occursin("in turn", refusal(() -> save(at("never"), "x", 1, "y")))
    @test occursin("in turn", refusal(() -> save(at("never"), "x", 1, 2, 3)))
end

@testset "writer" begin
    writer(at("grown")) do w
        row = [1.0, 2.0]
        append!(w; rows=[row, row], hits=[Hit(1, "a", [0.5])], late=[missing], grid=[1 2; 3 4], seed=7)
        row .= 0
        commit(w)
        @test occursin("another run", refusal(() -> save(at("grown"); overwrite=true)))
        append!(w; rows=[[3.0]], hits=[missing, Hit(2, "bc", [1.5, 2.5])], late=["x"], grid=[5; 6;;], seed=7)
    end
    for (cause, batch) in ("cannot append" => (rows=[[1]],), "single value" => (seed=8,), "cannot append" => (grid=[1; 2; 3;;],))
        @test occursin(cause, refusal(() -> writer(w -> append!(append!(w; rows=[[9.0]]), batch), at("grown"); append=true)))
    end
    @test load(at("grown"), "rows") == [[1.0, 2.0], [1.0, 2.0], [3.0]]

    writer(w -> append!(w; rows=[[4.0, 5.0, 6.0]], names=["c"], long=[-1.0, -2.0]), at("python"); append=true)
    @test occursin("checksum", refusal(() -> writer(w -> append!(w; long=[0.0]), at("damaged"); append=true)))
end
