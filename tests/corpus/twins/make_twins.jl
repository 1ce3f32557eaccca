# Writes the files in this folder with JLD2.jl:  julia make_twins.jl OUTPUT_DIR
#
# twins.jld2 holds each value as `odd/NAME`, and as `plain/NAME` what Julia itself makes of it with `collect`.
# The other files hold formulas, which the tests repeat.

using JLD2, LinearAlgebra, OrderedCollections, Random, SparseArrays

target(name) = joinpath(ARGS[1], name * ".jld2")
row(i, n) = Float64[100i + j / 8 for j in 1:n]

plain(x::AbstractArray) = map(plain, collect(x))
plain(x::AbstractSet) = plain(collect(x))
plain(x::AbstractDict) = [(plain(k), plain(v)) for (k, v) in x]
plain(x::AbstractString) = String(x)
plain(x) = x

rng = Xoshiro(1)
cube, matrix = rand(rng, 4, 3, 5), rand(rng, ComplexF32, 3, 2)
pruned = OrderedDict(k => row(k, k % 3) for k in (9, 2, 7, 4, 1))
delete!(pruned, 7)

twins = (
    float_ranges=[range(randn(rng); step=randn(rng) / 3, length=rand(rng, 0:40)) for _ in 1:30],
    spans=[range(randn(rng), 1e3randn(rng), rand(rng, 2:40)) for _ in 1:30],
    single_ranges=[range(randn(rng, Float32), 10f0, 13) for _ in 1:8],
    plain_steps=[StepRangeLen(randn(rng), randn(rng), 9, 3) for _ in 1:8],
    single_steps=[StepRangeLen(randn(rng, Float32), randn(rng, Float32), 9) for _ in 1:8],
    linear=[LinRange(randn(rng), randn(rng), rand(rng, 2:30)) for _ in 1:30],
    single_linear=[LinRange(randn(rng, Float32), 7f0, 11) for _ in 1:8],
    int_ranges=[a:s:b for a in (-3, 4), s in (-3, 2), b in (-8, 3, 11)],
    byte_range=0xf0:0x03:0xff,
    permuted=PermutedDimsArray(cube, (3, 1, 2)),
    slabs=[view(cube, 2:3, :, k) for k in 1:5],
    lines=[view(cube, i, [3, 1], 5:-2:1) for i in 1:4],
    linear_view=view(cube, 3:7:50),
    masked=view(row(1, 6), [true, false, true, true, false, false]),
    adjoints=[rand(rng, ComplexF64, n, 3)' for n in 0:8],
    adjoint_view=view(matrix', :, 2:3),
    by_row=eachrow(cube[:, :, 1]),
    by_slab=eachslice(cube; dims=2),
    by_line=eachslice(cube; dims=(3, 1)),
    text_view=view(["a", "", "ccc", "é"], 4:-1:2),
    row_view=view([row(i, i) for i in 1:5], 2:2:4),
    bit_cubes=[bitrand(rng, 3, n, 5) for n in 0:7],
    diagonals=[Diagonal(Int16.(1:n)) for n in 0:7],
    words=[split("one twö  three"[1:n], ' ') for n in (3, 6, 10, 15)],
    pruned,
    ordered_rows=[OrderedDict("z$j" => j for j in n:-1:1) for n in 0:3],
    shared_ordered=fill(OrderedDict(:b => row(1, 2), :a => row(2, 0)), 9),
    ordered_set=OrderedSet([5, 3, 9]),
    sets=[Set([n]) for n in 1:8],
)
jldopen(target("twins"), "w") do file
    for (name, value) in pairs(twins)
        file["odd/$name"], file["plain/$name"] = value, plain(value)
    end
end

struct Event
    id::Int
    label::String
    hits::Vector{Float64}
end

# Enough rows for headers to be matched in bulk, and for many batches if those are small.
lengths = [i * 7 % 11 for i in 1:300]
rows = row.(1:300, lengths)
jldsave(target("bulk"); rows, shuffled=rows[[i * 7 % 300 + 1 for i in 1:300]],
        events=[Event(i, "event $i"^(i % 4), row(i, i % 3)) for i in 1:100],
        words=["w$i"^(i % 5) for i in 1:1000],
        boxed=Any[i % 7 == 0 ? missing : i / 2 for i in 1:10, j in 1:6],
        mixed=Any[(i, "s"^i, row(i, 2), nothing)[i % 4 + 1] for i in 1:100],
        by_number=Dict(10i => row(i, i % 3) for i in 1:40),
        by_name=Dict("run-$i" => row(i, i % 3) for i in 1:12))
jldsave(target("bulk_deflate"), true; rows, long=Float64.(1:100_000) .÷ 1000)

jldopen(target("groups"), "w") do file
    for step in (0, 108, 36, 72, 9, 1000, 144, 180, 216)
        file["series/u/$step"] = row(step, 3)
        file["samples/s$step/x"], file["samples/s$step/y"] = step, row(step, step % 5)
    end
    file["series/u/serialized/grid"] = (n=3,)
    file["series/u/17"] = "unlike"
    for i in 1:7
        file["few/$i"] = row(i, 1)
    end
    for time in (0.5, -1.0, 0.25, 10.0, 2.0, 1.0e-5, -0.5, 3.0)
        file["times/t=$time"] = time
    end
    for (i, name) in enumerate(a * b for a in 'a':'h' for b in 'a':'h')
        file["alike/$name"] = i
    end
    dataset = JLD2.create_dataset(file, "noted")
    JLD2.add_attribute(dataset, "unit", "m/s")
    JLD2.add_attribute(dataset, "limits", [0.5, NaN])
    JLD2.write_dataset(dataset, row(1, 2))
end

mutable struct Link
    next::Union{Nothing,Link}
end
chain(n) = foldl((next, _) -> Link(next), 1:n; init=nothing)
doubled(wrap, n) = foldl((inner, _) -> wrap(inner), 1:n; init=1)
jldsave(target("limits"); fine=row(1, 2), deep=[chain(90)], too_deep=chain(120), vast_range=1:10^12,
        doubled_arrays=doubled(x -> Any[x, x], 60), doubled_dicts=doubled(x -> Dict{Symbol,Any}(:a => x, :b => x), 30))

mutable struct Fork
    left::Any
    right::Any
end
function graph(make, link!, n)
    nodes = [make() for _ in 1:n]
    foreach(i -> link!(nodes[i], k -> nodes[mod1(k, n)], i), 1:n)
    nodes
end
model = doubled(x -> Fork(x, x), 8)
jldsave(target("sharing"); runs=[Fork(i, model) for i in 1:40], wide=doubled(x -> Any[x for _ in 1:100], 8),
        complete=graph(() -> Any[], (node, at, i) -> append!(node, at.(i+1:i+19)), 20),
        sparse=graph(() -> Fork(0, 0), (node, at, i) -> (node.left = at(i + 1); node.right = at(7i + 3)), 60)[1])

jldopen(target("numbers"), "w") do file
    for T in (Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32)
        file[lowercase(string(T))] = Vector{T}[[typemin(T), typemax(T)], [], [0, 1, 2]]
    end
end

@enum Sign::Int8 down = -1 up = 1
struct Euler end
struct RK4 end
jldopen(target("odd"), "w") do file
    file["signs"] = [down, up]
    file["sweep"] = [(t=0:1e-4:100, seed=i) for i in 1:300]
    file["gappy"] = [(a=1, b=missing), (a=2, b=2.0)]
    file["wide"] = Any[2^53+1 0.5; missing "a"]
    file["by_method"] = Dict(Euler() => 1, RK4() => 2)
    file["by_spelling"] = Dict(:a => 1, "a" => 2, "b" => 3)
    file["runs"] = Dict("r$i" => Dict("a" => i, "v" => row(i, 2)) for i in 1:9)
    for i in 1:9, name in (i == 4 ? ("p", "u") : ("u", "p"))
        file["steps/$i/$name"] = name == "u" ? i : -i
    end
end
