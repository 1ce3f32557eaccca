# Times JLD2.jl's `load` of each source, and ReshapeStore's of its store. Prints both medians on a line for each.
#
#     julia jld2_loading.jl REPEATS SOURCE STORE [SOURCE STORE ...]

using DataFrames
import JLD2, ReshapeStore

include("workloads.jl")

function main(repeats, paths...)
    for (source, store) in Iterators.partition(paths, 2)
        contenders = (() -> JLD2.load(source), () -> ReshapeStore.load(store))
        # The first round compiles. Nobody pays for another's garbage.
        rounds = [map(contender -> (GC.gc(); @elapsed contender()), contenders) for _ in 0:parse(Int, repeats)]
        println(join((sort(getindex.(rounds[2:end], k))[cld(end, 2)] for k in 1:2), " "))
    end
end

main(ARGS...)
