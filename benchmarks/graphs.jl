# Writes a graph with JLD2.jl, or times loading one.
#
#     julia graphs.jl write FILE NAME [SIZE]
#     julia graphs.jl load FILE REPEATS

using JLD2

row(i, n=i * 7919 % 21) = [i % 1000 + j / 8 for j in 0:n-1]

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

# Flocks of 50, in which each agent knows the next three.
function agents(n=100_000)
    all = [Agent(i, row(i), Agent[]) for i in 0:n-1]
    for agent in all, step in 1:3
        push!(agent.friends, all[agent.id÷50*50+(agent.id+step)%50+1])
    end
    return all
end

function tree(n=65_535)
    branches = [Branch(i, nothing, Branch[]) for i in 0:n-1]
    for child in branches[2:end]
        child.parent = branches[(child.id-1)÷2+1]
        push!(child.parent.children, child)
    end
    return branches[1]
end

function ensemble(n=1_000)
    mesh = Mesh(reshape(row(0, 90_000), 3, :), [Int32.(i:i+2+i%2) for i in 0:19_999])
    return [Member(i, mesh, row(i, 100)) for i in 0:n-1]
end

function term(k, depth)
    (depth == 0 || k % 7 == 0) && return Constant(k / 8)
    kind = isodd(k ÷ 3) ? Sum : Product
    return kind(term((31k + 1) % 10_007, depth - 1), term((17k + 5) % 10_007, depth - 1))
end
terms(n=1_000) = Term[term(i, 8) for i in 0:n-1]

chain(n, first=0) = foldl((parent, k) -> Cell(first + k, parent), 0:n-1; init=nothing)
lineages(n=100) = [chain(301, 1_000i) for i in 0:n-1]

function main(command, file, arguments...)
    if command == "write"
        name, size... = arguments
        value = getfield(Main, Symbol(name))(parse.(Int, size)...)
        # JLD2.jl recurses for each link of a chain.
        wait(schedule(Task(() -> jldsave(file; value), typemax(Int32) - 4095)))
    else
        load(file)
        println(join((begin GC.gc(); @elapsed load(file) end for _ in 1:parse(Int, only(arguments))), " "))
    end
end

main(ARGS...)
