# Appending across languages. tests/julia/test_appending.py writes the stores first, and afterwards checks their values.

using ReshapeStore: restore, save, writer

const BATCH = (
    mixed=Any[2.5, "b", missing, 3], records=[Dict("a" => 3, "b" => "z")], unlike=[Dict("b" => 5), Dict("c" => 6)],
    by_number=Dict(5 => [5.0]), matrix=sparse([3], [1], [7.0], 3, 1), sparse_rows=[sparse([2], [1], [4.0], 2, 1)],
    blocks=[[1.0 2; 3 4]], bytes=[UInt8[98, 99]], stamps=[DateTime(2021, 1, 1, 0, 0, 0, 5)], spans=[Minute(1)],
    shared=[[9.0], missing], frame=(id=[3], name=["c"]), wide=NamedTuple(Symbol(:c, k) => [-k] for k in 0:69),
    sets=[Set([7])], pairs=[(3, "c")], grid=[7.0; 8.0;;],
)

at_python(name) = joinpath(FOLDER, "$name.zarr")

@testset "to what $how wrote" for how in ("save", "writer")
    writer(w -> append!(w, BATCH), at_python(how); append=true)
    @test load(at_python(how), "wide").c69 == [69, 69, -69]
    for (cause, batch) in ("already" => (by_number=Dict(5 => [0.0]),), "sparse array of size 2×1" => (matrix=spzeros(2, 1),),
                           "exactly" => (spans=[Nanosecond(1)],), "same columns" => (frame=(id=[1], name=String[]),))
        @test contains(refusal(() -> writer(w -> append!(w, batch), at_python(how); append=true)), cause)
    end
end

@testset "to keyed groups" begin
    writer(w -> append!(append!(w; runs=Dict("r10" => [1.0, 2.0])); runs=Dict("log" => ["b"])), at_python("keyed"); append=true)
    writer(w -> append!(w; r10=[1.0, 2.0]), at_python("keyed_root"); append=true)
    @test contains(refusal(() -> writer(w -> append!(w; r3=[1.0]), at_python("keyed_root"); append=true)), "\"r3\" already")
end

@testset "what only Python can append to is refused" begin
    for name in ("compressed", "padded")
        @test contains(refusal(() -> writer(w -> append!(w; x=[[1.0]]), at_python(name); append=true)), "$name, so only Python")
    end
end

@testset "for Python to append to" begin
    save(at_python("from_julia"), pairs(BATCH))
end

@testset "to Julia's own values" begin
    path, row = joinpath(mktempdir(), "own.zarr"), zeros(100_000)
    save(path; steps=1:2, nested=[[[1], [2]]])
    writer(path; append=true) do w
        for k in 1:2
            append!(w; steps=10k:10k, rows=fill(row, 50), series=Dict("u$i" => [i] for i in 1:9), nested=[[[3, 4]]], images=[ones(k, k)])
        end
    end
    @test (@test_logs restore(path, "steps")) == [1, 2, 10, 20] && length(load(path, "rows")) == 100
    @test restore(path, "series")["u9"] == [9, 9] && restore(path, "nested") == [[[1], [2]], [[3, 4]], [[3, 4]]]
    @test restore(path, "images") == [ones(1, 1), ones(2, 2)]
end
