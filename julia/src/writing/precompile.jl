# Save a small store during precompilation, so that a job's first `save` does not wait for the compiler.

if @ccall(jl_generating_output()::Cint) == 1
    mktempdir() do folder
        rows = (ragged=[[1.0], [2.0, 3.0]], equal=[[1.0], [2.0]], ids=[1, 2], times=[0.5], matrix=zeros(2, 2), labels=["a"])
        save(joinpath(folder, "example.zarr"); rows, seed=1, step=0.5, name="a", method=:a, done=true)
    end
end
