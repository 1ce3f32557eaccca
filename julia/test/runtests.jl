# Tests against stores that the Python package wrote. `pytest tests/julia` writes them and runs this as
#
#     julia --project runtests.jl FOLDER [PART ...]
#
# With no folder, as under Pkg.test, only the part that needs no store is run.

using Dates, ReshapeStore, SparseArrays, Test
using ReshapeStore: Description, Error, flat, load, matrix

const FOLDER = get(ARGS, 1, "")
const PARTS = isempty(ARGS) ? ["json"] : ARGS[2:end]

"The store of a corpus file. `how` is \"auto\", \"padded\", or \"cut\" for tiny chunks and shards."
corpus(name, how="auto") = joinpath(FOLDER, how, "$name.zarr")

"A copy that a test may damage."
copy_of(path) = cp(path, joinpath(mktempdir(), basename(path)))

"Make the root's size and checksum of a data file match it again, after a test has edited the file."
function record_checksum(path, name)
    store, data = ReshapeStore.read_store(path), read(joinpath(path, name))
    store.root["files"][name] = Any[length(data), Int(ReshapeStore.crc32c(data))]
    store.root["checksum"] = ReshapeStore.structure_checksum(store.nodes)
    write(joinpath(path, "zarr.json"), take!(ReshapeStore.write_json(IOBuffer(), store.nodes[""])))
end

"The message of the `Error` that `action` throws."
function refusal(action)
    try
        action()
    catch error
        error isa Error || rethrow()
        return sprint(showerror, error)
    end
    return "no error"
end

@testset "ReshapeStore" begin
    @testset "$part" for part in PARTS
        include("$part.jl")
    end
end
