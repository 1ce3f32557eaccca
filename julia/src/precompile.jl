# Save and read a small store during precompilation, so that a job's first calls do not wait for the compiler.

struct ExampleRow
    id::Int
    label::String
    trace::Vector{Float64}
end

if @ccall(jl_generating_output()::Cint) == 1
    mktempdir() do folder
        path, variables = joinpath(folder, "example.zarr"), Dict{String,Any}()
        for T in (Float64, Float32, Int64)
            variables["vector$T"], variables["matrix$T"] = zeros(T, 2), zeros(T, 2, 2)
            variables["equal$T"], variables["ragged$T"] = [zeros(T, 2), zeros(T, 2)], [zeros(T, 1), zeros(T, 2)]
        end
        variables["rows"] = [ExampleRow(1, "a", [1.0]), ExampleRow(2, "b", [2.0, 3.0])]
        variables["settings"] = (seed=1, step=0.5, name="a", method=:a, done=true, labels=["a"], counts=Dict("a" => 1))
        save(path; seed=1)
        save(path, variables; overwrite=true)
        for name in keys(variables)
            load(path, name)
            open(path)[name]
            restore(path, name)
        end
        load(path)
        restore(path)
    end
    precompile(load, (String, String))
    precompile(open, (String,))
    precompile(restore, (String, String))
end
