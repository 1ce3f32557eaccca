# Writes frames.jld2.xz: many small data frames, a wide one, and groups whose members come and go.
#     julia make_frames.jl OUTPUT_DIR && xz OUTPUT_DIR/frames.jld2

using CategoricalArrays, DataFrames, JLD2

# A stand-in with the fields and parameters of the package's type.
module SentinelArrays
struct SentinelArray{T,N,S,V,A<:AbstractArray{T,N}} <: AbstractArray{Union{T,V},N}
    data::A
    sentinel::S
    value::V
end
Base.size(array::SentinelArray) = size(array.data)
end

numbers(i, n) = Float64[i + k / 8 for k in 1:n]
words(i, n) = String["w$(i + k)" for k in 1:n]
holed(values, i) = Union{Missing,eltype(values)}[(i + k) % 3 == 0 ? missing : v for (k, v) in enumerate(values)]
labels(i, n) = categorical(holed(String["l$((i + k) % 2)" for k in 1:n], i); levels=["l0", "l1", "x$(i % 2)"])
function marked(i, n)
    data = Int[(i + k) % 3 == 0 ? -1 - i % 2 : i + k for k in 1:n]
    SentinelArrays.SentinelArray{Int,1,Int,Missing,Vector{Int}}(data, -1 - i % 2, missing)
end
const COLUMNS = (
    numbers, words, (i, n) -> holed(numbers(i, n), i), (i, n) -> holed(words(i, n), i), labels, marked,
    (i, n) -> BitVector(isodd.(i .+ (1:n))), (i, n) -> Vector{Float64}[numbers(i, k) for k in 1:n],
)

# Frame i has i % 4 rows. Its column `cK` is COLUMNS[K + 1].
frame(i, kinds) = DataFrame(["c$kind" => COLUMNS[kind+1](i, i % 4) for kind in kinds]; copycols=false)

jldopen(joinpath(ARGS[1], "frames.jld2"), "w") do file
    file["alike"] = [frame(i, 0:7) for i in 0:199]
    file["unlike"] = [frame(i, (i%3):2:7) for i in 0:39]
    file["retyped"] = [DataFrame(["c" => COLUMNS[i%8+1](i, i % 5)]; copycols=false) for i in 0:39]
    file["by_number"] = Dict(i => frame(i, 0:1) for i in 0:39)
    file["tuples"] = [(c4=labels(i, i % 4), c5=marked(i, i % 4)) for i in 0:39]
    shared, noted = frame(1, 0:1), metadata!(frame(3, 0:1), "unit", "m"; style=:note)
    file["odd"] = [shared, frame(2, 0:1), noted, shared, DataFrame(), frame(5, 0:1)]
    file["wide"] = DataFrame(["c$i" => COLUMNS[i%4+1](i, 5) for i in 0:599])
    # Arrays whose headers differ only in the address of their elements' type.
    file["unions"] = [(Union{Nothing,String}, Union{Missing,String}, AbstractString)[i%3+1]["w$i"] for i in 0:59]
    for i in 1:255, bit in 0:7
        isodd(i >> bit) && (file["optional/$i/m$bit"] = numbers(i, bit))
    end
end
