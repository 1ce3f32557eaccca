# Times loading the variable `vecs` and summing every row. Prints each contender's median seconds.
#
#     julia julia_loading.jl SOURCE STORE RAW REPEATS
#
# RAW is a file of as many bytes as the store's data.

using ReshapeStore

const HAS_JLD2 = Base.find_package("JLD2") !== nothing
HAS_JLD2 && import JLD2

function total(rows)
    result = 0.0
    for row in rows
        result += sum(row)
    end
    return result
end

function median_seconds(contenders, repeats)
    times = map(_ -> Float64[], contenders)
    for _ in 1:repeats, (contender, own) in zip(contenders, times)
        # Nobody pays for another's garbage.
        GC.gc()
        push!(own, @elapsed contender())
    end
    return map(own -> sort(own)[cld(end, 2)], times)
end

function main(source, store, raw, repeats)
    contenders = (
        ours=() -> total(ReshapeStore.load(store, "vecs")),
        # A virtual machine may hand free huge pages back to its host while the slow contender runs.
        again=() -> total(ReshapeStore.load(store, "vecs")),
        read=() -> sum(read!(raw, Vector{Float64}(undef, filesize(raw) ÷ 8))),
    )
    HAS_JLD2 && (contenders = (; contenders..., jld2=() -> total(JLD2.load(source, "vecs"))))
    sums = map(contender -> contender(), contenders)
    HAS_JLD2 && sums.ours != sums.jld2 && error("the sums differ: $sums")
    if HAS_JLD2 && ReshapeStore.load(store, "vecs") isa ReshapeStore.Stacked
        JLD2.jldsave(raw * ".jld2"; block=ReshapeStore.matrix(ReshapeStore.load(store, "vecs")))
        contenders = (; contenders..., matrix=() -> total(eachcol(JLD2.load(raw * ".jld2", "block"))))
        contenders.matrix()
    end
    for (name, seconds) in pairs(median_seconds(contenders, parse(Int, repeats)))
        println(name, " ", seconds)
    end
end

main(ARGS...)
