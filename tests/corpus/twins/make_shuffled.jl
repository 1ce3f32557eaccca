# Writes shuffled.jld2, whose rows lie in another order than a store has them: julia make_shuffled.jl
# Compress it with xz afterwards.

using JLD2

struct Track
    name::String
    points::Vector{Float64}
end

mutable struct Cell
    name::String
    extra::Any
end

row(i) = [i + j / 8 for j in 1:i%5]
extra(i) = (i, "s$i", row(i), missing)[i%4+1]
const KEYS = 0:599

cells = [Cell("cell $i", extra(i)) for i in KEYS]
jldsave("shuffled.jld2";
    vectors=Dict(i => row(i) for i in KEYS),
    strings=Dict(i => "text $i " * "x"^100 for i in KEYS),
    structs=Dict(i => Track("track $i", row(i)) for i in KEYS),
    named=Dict("run_$i" => row(i) for i in KEYS),
    cells,
    resorted=cells[[i * 277 % 600 + 1 for i in KEYS]])
