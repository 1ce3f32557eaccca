# The values that the benchmarks save and load. Each follows from its index i, which counts from 0.

row(i, n=i * 7919 % 21) = [i % 1000 + j / 8 for j in 0:n-1]
rows(count, shortest, spread) = [row(i, shortest + i * 7919 % spread) for i in 0:count-1]

struct Event
    id::Int64
    label::String
    hits::Vector{Float64}
end

struct Reading
    value::Real
    tags::AbstractVector
    note::Union{Nothing,String}
end

mutable struct Agent
    id::Int
    history::Vector{Float64}
    friends::Vector{Agent}
end

mutable struct Branch
    id::Int
    parent::Union{Nothing,Branch}
    children::Vector{Branch}
end

struct Mesh
    nodes::Matrix{Float64}
    cells::Vector{Vector{Int32}}
end

struct Member
    seed::Int
    mesh::Mesh
    u::Vector{Float64}
end

abstract type Term end
struct Constant <: Term
    value::Float64
end
struct Sum <: Term
    left::Term
    right::Term
end
struct Product <: Term
    left::Term
    right::Term
end

mutable struct Cell
    id::Int
    parent::Union{Nothing,Cell}
end

short(n) = rows(n, 0, 21)
structs(n) = [Event(i, "event $i", row(i, i * 7919 % 41)) for i in 0:n-1]
reading(i) = Reading(isodd(i) ? i : i / 8, isodd(i) ? row(i) : [i], i % 3 == 0 ? nothing : "n$i")

# Flocks of 50, in which each agent knows the next three.
function agents(n)
    all = [Agent(i, row(i), Agent[]) for i in 0:n-1]
    for agent in all, step in 1:3
        push!(agent.friends, all[agent.id÷50*50+(agent.id+step)%50+1])
    end
    return all
end

function tree(n)
    branches = [Branch(i, nothing, Branch[]) for i in 0:n-1]
    for child in branches[2:end]
        child.parent = branches[(child.id-1)÷2+1]
        push!(child.parent.children, child)
    end
    return branches[1]
end

function ensemble(n)
    mesh = Mesh(reshape(row(0, 90_000), 3, :), [Int32.(i:i+2+i%2) for i in 0:19_999])
    return [Member(i, mesh, row(i, 100)) for i in 0:n-1]
end

function term(k, depth)
    (depth == 0 || k % 7 == 0) && return Constant(k / 8)
    kind = isodd(k ÷ 3) ? Sum : Product
    return kind(term((31k + 1) % 10_007, depth - 1), term((17k + 5) % 10_007, depth - 1))
end
terms(n) = Term[term(i, 8) for i in 0:n-1]

chain(n, first=0) = foldl((parent, k) -> Cell(first + k, parent), 0:n-1; init=nothing)
lineages(n) = [chain(301, 1_000i) for i in 0:n-1]
