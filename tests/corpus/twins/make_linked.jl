# Writes linked.jld2 with JLD2.jl:  julia make_linked.jl
# tests/sources/jld2/test_graphs.py has the same formulas.

using JLD2, SparseArrays

mutable struct Ring
    id::Int
    next::Ring
    previous::Ring
    Ring(id) = new(id)
end

function ring(n)
    nodes = Ring.(0:n-1)
    for (i, node) in enumerate(nodes)
        node.next, node.previous = nodes[mod1(i + 1, n)], nodes[mod1(i - 1, n)]
    end
    return nodes
end

# Two types that refer to each other, through a dictionary, tuples and a set.
mutable struct Person
    name::String
    password::String
    diary::Any
    papers::Dict{String,Any}
end
mutable struct Paper
    year::Int
    authors::Vector{Tuple{Person,Float64}}
    cites::Set{Paper}
end
mutable struct Entry
    text::String
    earlier::Union{Nothing,Entry}
end

people = [Person("p$i", "hunter$i", Entry("private $i", Entry("private old", nothing)), Dict()) for i in 0:11]
papers = [Paper(2000 + i, [(people[(i + k) % 12 + 1], k / 4) for k in 0:1], Set()) for i in 0:29]
for (i, paper) in enumerate(papers)
    i > 1 && push!(paper.cites, papers[i÷2])
    foreach(author -> author[1].papers["t$(i - 1)"] = paper, paper.authors)
end

# Immutable, so that its recursion goes through a dictionary's pairs.
struct Trie
    depth::Int
    below::Dict{Char,Trie}
end
trie(depth) = Trie(depth, Dict(c => trie(depth + 1) for c in (depth < 4 ? "ab" : "")))

# The arrays of a sparse matrix and of a view are its own, though the struct around them is pooled.
mutable struct Level
    operator::SparseMatrixCSC{Float64,Int}
    window::SubArray{Float64,1,Vector{Float64},Tuple{UnitRange{Int}},true}
    coarser::Union{Nothing,Level}
end
operator, signal = sparse([1, 2], [2, 1], [0.5, 1.5]), collect(0.0:9.0)

# Containers alone: a vector and a dictionary that hold each other.
knot = Any[1]
push!(knot, Dict{Symbol,Any}(:back => knot, :n => 2))

struct Trial
    seed::Int
    grid::Vector{Float64}
    own::Vector{Float64}
end
grids = [collect(0.0:999.0) .+ k for k in 0:1]

mutable struct Link
    id::Int
    next::Union{Nothing,Link}
end
chain(n) = foldl((next, id) -> Link(id, next), 0:n-1; init=nothing)

nodes = ring(40)
# One call, since JLD2 shares no objects between separate writes.
jldsave(joinpath(@__DIR__, "linked.jld2");
    before=[Float64.(1:i) for i in 1:40],
    ring=nodes,
    seventh=nodes[8],
    other_ring=ring(5),
    people,
    trie=trie(0),
    levels=foldl((coarser, i) -> Level(operator, view(signal, i:i+1), coarser), 1:4; init=nothing),
    nested=foldl((inner, i) -> Any[i, inner], 1:150; init=nothing),
    knots=Any[knot, knot],
    trials=[Trial(i, grids[i%2+1], [i / 8]) for i in 0:299],
    chain=chain(1200),
    (Symbol("steps/$i") => chain(i) for i in 1:12)...)
