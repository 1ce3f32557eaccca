# References, links, types, absent members and blocks. tests/julia/stores.py writes these stores.

using ReshapeStore: Reference, typename

store_path(name) = joinpath(FOLDER, "$name.zarr")
opened(path, name) = ReshapeStore.open(path)[name]

const GRAPHS = store_path("graphs")

@testset "$read" for read in (load, opened)
    @testset "a graph" begin
        agents = read(GRAPHS, "agents")
        @test agents.id == 0:4 && agents[3].history == [1, 2] && agents[4].friends.id == [4, 0]
        @test agents[4].friends[2] === agents[1] && agents[2].scores[agents[2]] == 0.5
        @test length(Set(friend for agent in agents for friend in agent.friends)) == 5
        @test agents == load(GRAPHS, "agents") && isequal(agents, load(GRAPHS, "agents")) && agents[1] != agents[2]
        @test startswith(repr(agents[1]), "Agent #1 (id = 0, ") && occursin("[Agent #2, Agent #3]", repr(agents[1]))
        @test length(repr("text/plain", agents)) < 2000
        @test keys(agents[1]) == propertynames(agents[1]) == (:id, :history, :friends, :scores)
        @test read(GRAPHS, "runs/b").friends[1].id == read(GRAPHS, "agents/id")[1] == 0
        @test occursin("cannot be replaced", refusal(() -> reverse!(agents)))
    end

    @testset "shared objects that are on no cycle are plain rows" begin
        members, rows = read(GRAPHS, "members"), read(GRAPHS, "rows")
        @test members[1].mesh isa NamedTuple && members[1].mesh === members[3].mesh && members[2].mesh.nodes == [3, 4]
        @test rows == [[2, 3, 4], [0, 1], [2, 3, 4]] && rows[1] === rows[3] && flat(rows) == [2, 3, 4, 0, 1, 2, 3, 4]
        @test occursin("points outside its table", refusal(() -> read(GRAPHS, "outside")[1]))
    end

    @testset "containers that hold themselves" begin
        array, dict = read(GRAPHS, "array"), read(GRAPHS, "dict")
        @test array isa AbstractVector && only(array) === array && array == load(GRAPHS, "array")
        @test dict isa AbstractDict && dict["self"] === dict && dict == load(GRAPHS, "dict")
        @test all(x -> length(repr(x)) + length(repr("text/plain", x)) < 400, (array, dict))
    end

    @testset "types" begin
        states, terms = read(GRAPHS, "states"), read(GRAPHS, "terms")
        @test states[1] == states[3] != states[2] && length(unique(states)) == 2 && repr(states[2]) == "Ill()"
        @test typename.(terms) == ["Sum", "Product", "Sum"] && terms[1].right === terms[2]
        @test terms[2] != terms[3] && NamedTuple(terms[2]) == NamedTuple(terms[3])
        @test terms[2] == (left=(value=1.5,), right=(value=1.5,))
    end

    @testset "a chain of a million links" begin
        last_cell = cell = read(store_path("chain"), "last")
        count = 1
        while cell.parent !== nothing
            cell, count = cell.parent, count + 1
        end
        @test (count, cell.id) == (1_000_000, 0)
        @test repr(last_cell) == "Cell #1000000 (id = 999999, parent = Cell #999999)"
    end

    @testset "links" begin
        ring, group = read(store_path("links"), "ring"), read(store_path("links"), "group")
        @test ring.next === ring && ring.x == [0, 1] && ring == load(store_path("links"), "ring")
        @test group["up"] === group && group["root"]["again"] === group["matrix"] == reshape(0:5, 3, 2)
        @test group == read(store_path("links"), "group") && length(repr("text/plain", group)) < 2000
    end

    @testset "absent members" begin
        steps = read(store_path("optional"), "steps")
        @test steps["5"] == Dict("a" => [5, 0], "inner" => Dict("c" => [5, 2])) && collect(keys(steps["2"])) == ["b"]
    end

    @testset "blocks" begin
        table = read(store_path("blocks"), "table")
        @test keys(table)[1:8] == (:n0, :t0, :m0, :n1, :t1, :m1, :flag, :n2) && length(table) == 211
        for k in 0:69
            @test table[Symbol("n$k")] == k:k+2999
            @test table[Symbol("t$k")] == ["x"^(k % 3); fill("$k", 2999)]
            @test flat(table[Symbol("m$k")]) == k:k+5999
        end
        @test read(store_path("blocks"), "table/n43") == 43:3042
    end
end

@testset "comparing long chains needs no recursion" begin
    a, b = load(store_path("short_chain"), "last"), load(store_path("short_chain"), "last")
    @test a == b && a != b.parent
end

@testset "all variables at once" begin
    linked = load(store_path("links"))
    @test keys(linked) == Set(["again", "group/matrix", "group/up", "group/root", "ring"])
    @test linked["again"] === linked["group/matrix"]
    names = ["a", "b", "inner/c", "inner/d"]
    @test load(store_path("optional")) == Dict("steps/$i/$(names[bit+1])" => [i, bit] for i in 1:15, bit in 0:3 if isodd(i >> bit))
end

@testset "a loaded graph needs no files" begin
    path = copy_of(GRAPHS)
    terms, agent = load(path, "terms", "runs/a")
    rm(path; recursive=true)
    @test terms[1].right.left.value == 1.5 && agent.friends[2].id == 0
end

mutable struct Agent
    const id::Int
    history::Vector{Float64}
    friends::Vector{Agent}
    scores::Dict{Agent,Float64}
end
Base.hash(agent::Agent, seed::UInt) = hash(agent.id, seed)

mutable struct Cell
    id::Int
    parent::Union{Nothing,Cell}
end

struct FrozenCell
    id::Int
    parent::Union{Nothing,FrozenCell}
end

struct FrozenRing
    x::Vector{Float64}
    next::Union{Nothing,FrozenRing}
end

@testset "a graph is rebuilt as your own types" begin
    agents = load(GRAPHS, "agents", Vector{Agent})
    @test agents[4].friends[2] === agents[1] && agents[3].history == [1, 2] && agents[2].scores[agents[2]] == 0.5
    for T in (Cell, FrozenCell)
        cell, ids = load(store_path("short_chain"), "last", T), Int[]
        while cell !== nothing
            push!(ids, cell.id)
            cell = cell.parent
        end
        @test ids == 49_999:-1:0
    end
    @test occursin("it contains itself", refusal(() -> load(store_path("links"), "ring", FrozenRing)))
end

@testset "an array with offset axes" begin
    array = ReshapeStore.OffsetArray([1 2 3; 4 5 6], (-1, 4))
    @test axes(array) == (0:1, 5:7) && array[1, 5] == 4 && sum(array) == 21 && array != parent(array)
    @test (array .+ 1)[0, 7] == map(x -> x + 1, array)[0, 7] == 4 && copy(array) == array && collect(array) == parent(array)
    @test array[0, :][6] == array[:, 6:7][0, 1] == 2 && occursin("0:1×5:7", repr("text/plain", array))
    vector = ReshapeStore.OffsetArray([3.0, 1, 2], (-2,))
    @test vector[-1] == 3 && (2 .* vector)[1] == 4 && argmin(vector) == 0 && repr(vector) == "[3.0, 1.0, 2.0]"
    @test_throws BoundsError vector[2]
end
