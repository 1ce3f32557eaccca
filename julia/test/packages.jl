# What needs DataFrames, CategoricalArrays and Tables. round_trips.jl includes this if they are on the load path.

import Tables

@testset "DataFrames keep their metadata and their columns' types" begin
    function frame(count; is_noted)
        made = DataFrame(id=1:count, bits=trues(count), maybe=Union{Missing,Int}[1:count;], any=Any[1:count;], trace=[rand(k) for k in 1:count],
                         kind=categorical(fill("b", count); levels=["b", "a"]), pooled=PooledArray(fill(:x, count)), copycols=false)
        is_noted || return made
        for (key, value) in pairs((day=Date(2020), method=:rk4, rate=0.1f0, tags=[:a], size=(2, 3.0), none=missing, by=Dict(1 => 'x'), note="text"))
            metadata!(made, String(key), value; style=:note)
        end
        return colmetadata!(made, :id, "unit", :metre)
    end
    path = joinpath(mktempdir(), "frames.zarr")
    variables = Dict{String,Any}("one" => frame(2; is_noted=true), "plain" => [frame(k; is_noted=false) for k in 0:2],
                                 "noted" => [frame(k; is_noted=true) for k in 1:2], "wide" => DataFrame(rand(2, 70), :auto))
    test_round_trip(path, variables)
    @test levels(restore(path, "plain")[2].kind) == ["b", "a"]
end

@testset "DataFrames gain rows and categories" begin
    path = joinpath(mktempdir(), "grown.zarr")
    parts = [DataFrame(x=[k], kind=categorical([label])) for (k, label) in enumerate(["b", "a", "b"])]
    for part in parts
        ReshapeStore.writer(w -> append!(w; table=part, tables=[part]), path; append=true)
    end
    @test restore(path, "table") == reduce(vcat, parts) && levels(restore(path, "table").kind) == ["b", "a"]
    @test restore(path, "tables") == parts
end

@testset "what `load` gives is a table" begin
    tracks = load(corpus("structs_immutable"), "tracks")
    @test Base.get_extension(ReshapeStore, :ReshapeStoreTablesExt) !== nothing && Tables.columns(tracks).id === tracks.id
    @test DataFrame(tracks).label[2] == "track 2" && DataFrame(filter(track -> track.id > 4, tracks)).id == [5, 6]
    @test DataFrame(load(corpus("dataframe_missing"), "df")).plain == ["a", "b", "c", "d"]
    @test DataFrame(load(joinpath(FOLDER, "saved", "linked.zarr"), "ring")).id == 0:39
end
