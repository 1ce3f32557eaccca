# julia user_types.jl save FILE: save values of a user's types with JLD2.jl.
# julia user_types.jl check FILE: load them, and print each difference in type, value or sharing.

using Dates, JLD2, SparseArrays

const FOLDER = dirname(@__DIR__)
include(joinpath(FOLDER, "..", "julia", "test", "originals.jl"))

module Zoo
abstract type Animal end
abstract type Pet <: Animal end
struct Cat <: Pet
    lives::Int
end
struct Fish <: Animal end
mutable struct Counter
    count::Int
end
struct Unseen
    x::Int
end
struct Pen{T,N}
    keeper::Union{Nothing,Counter}
    size::Real
    animals::Vector{T}
end
end

function zoo()
    counter, cat = Zoo.Counter(1), Zoo.Cat(9)
    return ["animals" => Zoo.Animal[cat, Zoo.Fish()], "pets" => Zoo.Pet[cat, Zoo.Cat(2)], "none" => Zoo.Unseen[],
            "either" => Union{Zoo.Cat,Zoo.Unseen}[cat], "counters" => [counter, Zoo.Counter(2), counter], "counter" => counter,
            "pens" => [Zoo.Pen{Zoo.Animal,2}(counter, 1.5, [cat]), Zoo.Pen{Zoo.Animal,2}(nothing, 2.5, [])],
            "by_name" => Dict("a" => cat), "by_cat" => Dict(cat => 1), "set" => Set([cat]), "pair" => (cat, liquid),
            "gaps" => [cat, missing], "grid" => fill(cat, 2, 3)]
end

const CHOSEN = ("structs_immutable", "structs_mutable", "cycle", "eltypes_special", "shared_references", "undef_entries")
variables = [zoo(); ["$file/$name" => value for (file, values) in originals() if file in CHOSEN for (name, value) in values]]

if ARGS[1] == "save"
    JLD2.jldopen(ARGS[2], "w") do file
        session = JLD2.JLDWriteSession()
        foreach(((name, value),) -> write(file, name, value, session), variables)
    end
else
    loaded = load(ARGS[2])
    for (name, value) in variables
        found = difference(loaded[name], value)
        found === nothing || println(name, found)
    end
    loaded["counter"] === loaded["counters"][1] === loaded["pens"][1].keeper || println("the counter is not shared")
end
