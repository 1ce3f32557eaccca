# Writes symmetric.jld2 with JLD2.jl:  julia make_symmetric.jl
# tests/stores/version1_symmetric.zarr has its variable `s` in format version 1.

using JLD2, LinearAlgebra

jldopen("symmetric.jld2", "w") do file
    file["s"] = Symmetric([1.0 2; 3 4])
    file["f"] = sin
    file["v"] = [1, 2, 3]
    for i in 1:20
        file["g/$i/a"] = i
        isodd(i) && (file["g/$i/b"] = [1.0i])
    end
end
