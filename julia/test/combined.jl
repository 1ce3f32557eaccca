# Stores that `combine` wrote.

using ReshapeStore: restore

isdefined(Main, :originals) || include("originals.jl")

@testset "$how" for (how, read) in pairs((; load, restore, open=(path, name) -> ReshapeStore.open(path)[name]))
    column(name) = read(joinpath(FOLDER, "combined.zarr"), "data/$name")
    @test column("file") == ["run1.h5", "run2.h5", "run10.h5"] && column("@seed") == [1, 2, 10]
    @test column("out/u") == [[0.5], [1, 1], [5, 5, 5]] && column("label") == [1, 2, "ten"]
    rows = read(joinpath(FOLDER, "combined.zarr"), "data")
    @test rows[2]["out"]["u"] == [1, 1] && [get(each, "late", nothing) for each in rows] == [nothing, [2, 2], [10, 10]]
    joined = joinpath(FOLDER, "concatenated.zarr")
    @test read(joined, "out/u") == [0.5, 1, 1, 5, 5, 5] && read(joined, "files/start/out.u") == [0, 1, 3]
    rings = read(joinpath(FOLDER, "combined_graphs.zarr"), "data/ring")
    @test rings[1].next.next === rings[1] !== rings[2] && rings[2].next.weights == row(2, 1)
    @test (rings[1] isa Node) == (how === :restore)
end
