# Writes frames_in_graph.jld2 with JLD2.jl:  julia make_frames_in_graph.jl

using DataFrames, JLD2

mutable struct Agent
    id::Int
    friends::Vector{Agent}
    secret::String
    w::Vector{Float64}
end
mutable struct Team
    id::Int
    next::Union{Nothing,Team}
    df::DataFrame
end

function pair()
    agents = [Agent(i, Agent[], "SECRET_$i", fill(1.0i, i)) for i in 1:2]
    push!(agents[1].friends, agents[2])
    push!(agents[2].friends, agents[1])
    return agents
end

t = [Team(i, nothing, DataFrame(x=[1, 2], who=pair())) for i in 1:3]
t[1].next, t[2].next = t[2], t[1]
jldsave("frames_in_graph.jld2"; t)
