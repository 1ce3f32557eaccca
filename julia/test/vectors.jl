# Every layout against the Vector that it stands for: an operation gives the same result, or throws before it writes.

using Random

const LAYOUTS = joinpath(FOLDER, "layouts.zarr")

numbers(lengths) = [Float64[(7i + 3j) % 10 for j in 1:n] for (i, n) in enumerate(lengths)]

const LENGTHS = [3, 0, 2, 5, 1, 2]
const IDS = [5, 3, 6, 1, 4, 2]

function partly_assigned(items)
    vector = similar(items)
    vector[2:2:end] = items[2:2:end]
    return vector
end

# The Vectors that `write_layouts` in tests/julia/stores.py stored.
const MODELS = Pair{String,Any}[
    "dense" => () -> copy(IDS),
    "equal" => () -> numbers(fill(4, 6)),
    "equal_matrices" => () -> reshape.(numbers(fill(4, 6)), 2, 2),
    "equal_nested" => () -> [[row[1:2], row[3:4]] for row in numbers(fill(4, 6))],
    "ragged" => () -> numbers(LENGTHS),
    "ragged_of_equal" => () -> [numbers(fill(4, 6))[range] for range in (1:2, 3:2, 3:5, 6:6)],
    "padded" => () -> numbers(LENGTHS),
    "shaped" => () -> reshape.(numbers(LENGTHS), 1, LENGTHS),
    "text" => () -> string.(IDS),
    "bytes" => () -> [Vector{UInt8}(string(id)) for id in IDS],
    "categorical" => () -> ["b", "a", "c", "a", "b", "b"],
    "nullable" => () -> [isodd(i) ? missing : row for (i, row) in enumerate(numbers(LENGTHS))],
    "unassigned" => () -> partly_assigned(numbers(LENGTHS)),
    "unassigned_numbers" => () -> partly_assigned(Vector{Any}(IDS)),
    "union" => () -> Any[5, "5", 3, "3", 6, "6"],
    "table" => () -> [(; id, hits) for (id, hits) in zip(IDS, numbers(LENGTHS))],
    "dicts" => () -> [Dict{String,Any}("id" => id) for id in IDS],
    "sets" => () -> [Set([id]) for id in IDS],
]

"The sizes and elements of a nested value as one flat list, so that values of different types can be compared."
function snapshot(@nospecialize(x), list::Vector{Any}=Any[])
    if x isa AbstractArray
        push!(list, size(x))
        for i in 1:length(x)
            isassigned(x, i) ? snapshot(x[i], list) : push!(list, :unassigned)
        end
    elseif x isa Union{NamedTuple,Pair,AbstractDict,AbstractSet}
        for item in x
            snapshot(item, list)
        end
    else
        push!(list, x)
    end
    return list
end

"Change an element in place."
modify!(x::AbstractArray{<:Number}) = x .+= true
modify!(x::AbstractArray) = modify!(first(x))
modify!(x::NamedTuple) = modify!(x.hits)
modify!(x::AbstractDict) = x["id"] = -1
modify!(x::AbstractSet) = push!(x, -1)

# Each takes the vector and two indices.
const OPERATIONS = Pair{String,Any}[
    "index" => (x, i, j) -> x[i],
    "range" => (x, i, j) -> x[i:j],
    "indices" => (x, i, j) -> x[[j, i, j]],
    "mask" => (x, i, j) -> x[eachindex(x).>i],
    "view" => (x, i, j) -> view(x, i:j),
    "isassigned" => (x, i, j) -> isassigned(x, i),
    "iterate" => (x, i, j) -> Any[each for each in x],
    "in" => (x, i, j) -> x[i] in x,
    "findfirst" => (x, i, j) -> findfirst(isequal(x[i]), x),
    "unique" => (x, i, j) -> unique(x),
    "vcat" => (x, i, j) -> vcat(x, x),
    "reverse" => (x, i, j) -> reverse(x),
    "sort" => (x, i, j) -> sort(x),
    "sum" => (x, i, j) -> sum(x),
    "reverse a copy" => (x, i, j) -> reverse!(copy(x)),
    "assign in a copy" => (x, i, j) -> setindex!(copy(x), x[i], j),
    "copy, then assign" => (x, i, j) -> (old = copy(x); x[i] = x[j]; old),
    "modify in a deep copy" => (x, i, j) -> (new = deepcopy(x); modify!(new[i]); new),
    "modify" => (x, i, j) -> (modify!(x[i]); nothing),
    "modify in a copy" => (x, i, j) -> (modify!(copy(x)[i]); nothing),
    "assign" => (x, i, j) -> (old = x[i]; x[i] = x[j]; old),
    "swap" => (x, i, j) -> ((x[i], x[j]) = (x[j], x[i]); nothing),
    "broadcast" => (x, i, j) -> x .= reverse(x),
    "reverse!" => (x, i, j) -> reverse!(x),
    "reverse! a view" => (x, i, j) -> reverse!(view(x, i:j)),
    "reverse! an element" => (x, i, j) -> reverse!(x[i]),
    "sort!" => (x, i, j) -> sort!(x; rev=true),
    "shuffle!" => (x, i, j) -> shuffle!(Xoshiro(i), x),
    "permute!" => (x, i, j) -> permute!(x, circshift(eachindex(x), i)),
    "fill!" => (x, i, j) -> fill!(x, x[i]),
    "copyto!" => (x, i, j) -> copyto!(x, i, x, j, 2),
    "filter!" => (x, i, j) -> filter!(!isequal(x[i]), x),
    "push!" => (x, i, j) -> push!(x, x[i]),
    "deleteat!" => (x, i, j) -> deleteat!(x, i),
]

# These only read, so they may not throw where a Vector does not.
const READING = first.(OPERATIONS[1:12])

"The snapshot of an operation's result, or `nothing` if it throws."
function outcome(operation, x, i, j)
    result = try
        operation(x, i, j)
    catch
        return nothing
    end
    return snapshot(result)
end

"Apply all operations in a random order to `stored` and `model`, and describe the first on which they disagree."
function first_difference(rng, stored, model)
    state = snapshot(model)
    isequal(snapshot(stored), state) || return "the values differ at the start"
    for (name, operation) in shuffle(rng, OPERATIONS)
        i, j = rand(rng, 1:max(1, length(model)), 2)
        name in ("index", "range", "view", "isassigned") && (i = rand(rng, 0:length(model)+1))
        got, after = outcome(operation, stored, i, j), snapshot(stored)
        may_throw = !(name in READING) || any(isequal(:unassigned), state)
        got === nothing && may_throw && isequal(after, state) && continue
        want, state = outcome(operation, model, i, j), snapshot(model)
        isequal(got, want) || return "$name with $i, $j gives $got, not $want"
        isequal(after, state) || return "$name with $i, $j leaves $after, not $state"
    end
    return nothing
end

@testset "$name, $way" for (seed, (name, model)) in enumerate(MODELS), way in ("load", "open")
    stored = way == "load" ? load(LAYOUTS, name) : ReshapeStore.open(LAYOUTS)[name]
    @test first_difference(Xoshiro(2seed + (way == "load")), stored, model()) === nothing
end

@testset "large opened arrays are read-only, with mmap=$mmap" for mmap in (false, true)
    rows = ReshapeStore.open(joinpath(FOLDER, "large.zarr"); mmap)["tall"]
    @test_throws Error reverse!(rows)
    @test_throws Union{Error,ReadOnlyMemoryError} rows[1][1] = 5
    @test rows[1] == 0:127
end

@testset "unassigned elements, by $way" for (way, get) in ("load" => load, "open" => (path, name) -> ReshapeStore.open(path)[name])
    rows = get(corpus("undef_entries"), "rows")
    @test [isassigned(rows, i) for i in 1:5] == [0, 1, 1, 0, 0]
    @test_throws UndefRefError rows[1]
    @test occursin("#undef", repr("text/plain", rows))
    @test get(corpus("undef_entries"), "lazy")[1].cache === undef
end

@testset "a group keeps its order" begin
    times = load(corpus("timeseries_groups"), "timeseries/t")
    @test collect(keys(times)) == string.(0:10:110) && issorted(collect(values(times)))
    @test collect(keys(load(corpus("timeseries_groups"), "timeseries")["t"])) == string.(0:10:110)
    @test collect(keys(filter(pair -> pair.second > 0, times))) == string.(10:10:110)
    @test load(corpus("timeseries_groups"), "timeseries/t", Dict{String,Float64}) == times
end

@testset "a loaded group changes as a Dict does" begin
    group = load(corpus("timeseries_groups"), "timeseries/t")
    model, rng = Dict(group), Xoshiro(1)
    operations = [(d, key) -> d[key] = 7.0, (d, key) -> get!(d, key, 8.0), (d, key) -> pop!(d, key, nothing),
                  (d, key) -> length(delete!(d, key)), (d, key) -> delete!(copy(d), key), (d, key) -> get(Returns(0), d, key),
                  (d, key) -> merge(d, Dict(key => 9.0))]
    for _ in 1:100
        operation, key = rand(rng, operations), string(rand(rng, 0:10:150))
        @test operation(group, key) == operation(model, key) && group == model
    end
end

@testset "an ordered categorical is ordered by its levels" begin
    path = corpus("dataframe_pooled")
    for sizes in (load(path, "df").size, ReshapeStore.open(path)["df/size"])
        @test sizes == ["low", "high", "low", "mid", "high"] && sizes[1] in Set(["low"])
        @test sizes[1] < sizes[4] < sizes[2] && maximum(sizes) == "high"
        @test sort(sizes) == ["low", "low", "mid", "high", "high"]
        @test (sizes .>= "mid") == ("low" .< sizes) == [0, 1, 0, 1, 1]
        @test occursin("not one of its levels", refusal(() -> sizes[1] < "huge"))
        @test "$(sizes[1])" == String(sizes[1]) == "low" && ismissing(sizes[1] < missing)
    end
    @test load(path, "df/size", Vector{String}) == ["low", "high", "low", "mid", "high"]
    @test load(path, "df").site isa Vector{String}
end
