# Times `restore` and JLD2.jl's `load` of one file, in turns. Prints each one's median seconds.
#
#     julia julia_restoring.jl SOURCE STORE REPEATS

import JLD2, ReshapeStore

include("workloads.jl")

function main(source, store, repeats)
    contenders = (() -> ReshapeStore.restore(store), () -> JLD2.load(source))
    ours, theirs = map(contender -> [(typeof(value), length(value)) for value in values(contender())], contenders)
    ours == theirs || error("the results differ: $ours and $theirs")
    # Nobody pays for another's garbage.
    rounds = [map(contender -> (GC.gc(); @elapsed contender()), contenders) for _ in 1:parse(Int, repeats)]
    println(join((sort(getindex.(rounds, k))[cld(end, 2)] for k in 1:2), " "))
end

main(ARGS...)
