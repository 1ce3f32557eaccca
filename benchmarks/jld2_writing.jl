# Writes a workload with JLD2.jl, at SCALE times its usual size.
#
#     julia jld2_writing.jl FILE NAME SCALE

using DataFrames, JLD2

include("workloads.jl")

function steps(path, count)
    jldopen(path, "w") do file
        for i in 0:count-1
            file["step_$i/t"], file["step_$i/u"], file["step_$i/hits"] = i / 8, row(i, 50), [row(i + k) for k in 0:i%5]
        end
    end
end

# Each step has those of 11 members that the bits of its number choose.
function optional(path, count)
    jldopen(path, "w") do file
        for i in 1:count, bit in 0:10
            isodd(i >> bit) && (file["steps/$i/m$bit"] = row(i + bit))
        end
    end
end

function results(path, count)
    modes = DataFrame(id=0:count-1, weight=(0:count-1) ./ 8, coefficients=rows(count, 0, 41))
    jldsave(path; results=(; modes, spectra=rows(count ÷ 4, 100, 1), note="run 7"))
end

# The references come second and in another order, so following them jumps about the file.
function scattered(path, count)
    written = rows(count, 50, 101)
    jldsave(path; written, vecs=written[[i * 48_271 % count + 1 for i in 0:count-1]])
end

frame(i) = DataFrame(t=row(i, 20), id=fill(i, 20), name=["n$k" for k in 0:19])
run_of(i) = Dict{String,Any}("seed" => i, "name" => "run $i", "loss" => row(i))

# The usual size of each workload, and a function that writes one of any size.
const WORKLOADS = Dict(
    "equal" => (1_000, (path, n) -> jldsave(path; vecs=rows(n, 100, 1))),
    "short" => (1_000_000, (path, n) -> jldsave(path; vecs=short(n))),
    "mid" => (500_000, (path, n) -> jldsave(path; vecs=rows(n, 50, 101))),
    "long" => (10_000, (path, n) -> jldsave(path; vecs=rows(n, 2_000, 6_001))),
    "structs" => (200_000, (path, n) -> jldsave(path; events=structs(n))),
    "results" => (200_000, results),
    "scattered" => (100_000, scattered),
    "strings" => (1_000_000, (path, n) -> jldsave(path; names=["sample $i" for i in 0:n-1])),
    "intdict" => (200_000, (path, n) -> jldsave(path; tracks=Dict(3i => row(i) for i in 0:n-1))),
    "mixed" => (400_000, (path, n) -> jldsave(path; mixed=Any[(i, i / 8, "s$i", row(i))[i%4+1] for i in 0:n-1])),
    "deep" => (50_000, (path, n) -> jldsave(path; frames=[[row(i + k) for k in 0:i%20] for i in 0:n-1])),
    "deflated" => (20_000, (path, n) -> jldsave(path, true; vecs=[row(i, 1_000 + i % 101) for i in 0:n-1])),
    "dicts" => (50_000, (path, n) -> jldsave(path; runs=run_of.(0:n-1))),
    "abstract" => (200_000, (path, n) -> jldsave(path; readings=reading.(0:n-1))),
    "steps" => (20_000, steps),
    "optional" => (2_000, optional),
    "frames" => (2_000, (path, n) -> jldsave(path; frames=frame.(0:n-1))),
    "wide" => (5_000, (path, n) -> jldsave(path; table=DataFrame(["c$i" => row(i, 1_000) for i in 0:n-1]))),
    "agents" => (100_000, (path, n) -> jldsave(path; agents=agents(n))),
    "tree" => (65_535, (path, n) -> jldsave(path; root=tree(n))),
    "ensemble" => (1_000, (path, n) -> jldsave(path; members=ensemble(n))),
    "terms" => (1_000, (path, n) -> jldsave(path; terms=terms(n))),
    "lineages" => (100, (path, n) -> jldsave(path; cells=lineages(n))),
    "chain" => (100_000, (path, n) -> jldsave(path; last=chain(n))),
)

function main(path, name, scale)
    size, write = WORKLOADS[name]
    # JLD2.jl recurses for each link of a chain, so it needs a large stack.
    wait(schedule(Task(() -> write(path, size * parse(Int, scale)), typemax(Int32) - 4095)))
end

main(ARGS...)
