# Times saving the workloads. Prints the workload, the contender and its median seconds.
#
#     julia julia_saving.jl FOLDER REPEATS

using JLD2, ReshapeStore

include("workloads.jl")

function write_raw(path, rows)
    open(path, "w") do file
        write(file, reduce(vcat, rows), cumsum(map(length, rows)))
        flush(file)
        ccall(:fsync, Cint, (Cint,), fd(file))
    end
end

function main(folder, repeats)
    path = joinpath(folder, "saved")
    contenders = (ours=x -> ReshapeStore.save(path; x), jld2=x -> jldsave(path; x), raw=x -> write_raw(path, x))
    for (make, count) in (short => 1_000_000, structs => 200_000, agents => 100_000)
        value = make(count)
        for (name, contender) in pairs(contenders)
            name === :raw && make !== short && continue
            seconds = map(0:repeats) do repeat
                # The first call only compiles.
                input = repeat == 0 ? make(50_000) : value
                GC.gc()
                took = @elapsed contender(input)
                rm(path; recursive=true)
                took
            end
            println(make, " ", name, " ", sort(seconds[2:end])[cld(end, 2)])
        end
    end
end

main(ARGS[1], parse(Int, ARGS[2]))
