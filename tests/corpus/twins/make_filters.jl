# Writes filters.jld2 with JLD2 0.6. The compressors are those of Python's hdf5plugin and lz4, so `python` must have them.
using JLD2
using JLD2: Filters

const COMPRESS = """
import io, sys, h5py, hdf5plugin, lz4.frame, numpy as np
data, name = sys.stdin.buffer.read(), sys.argv[1]
if name == "lz4_frame":
    sys.stdout.buffer.write(lz4.frame.compress(data, block_size=lz4.frame.BLOCKSIZE_MAX64KB, content_checksum=True))
else:
    options = {"blosc": hdf5plugin.Blosc(), "lz4": hdf5plugin.LZ4(nbytes=4096), "lzf": {"compression": "lzf"}}[name]
    values = np.frombuffer(data, "i8")
    dataset = h5py.File(io.BytesIO(), "w").create_dataset("x", data=values, chunks=values.shape, **options)
    mask, chunk = dataset.id.read_direct_chunk((0,))
    assert not mask
    sys.stdout.buffer.write(chunk)
"""

struct Plugin{id} <: Filters.Filter
    name::String
end
Filters.filterid(::Type{Plugin{id}}) where {id} = UInt16(id)
Filters.filtername(::Type{Plugin{id}}) where {id} = Dict(32000 => "lzf", 32001 => "blosc", 32004 => "LZ4H5")[id]
Filters.client_values(::Plugin) = ()
function Filters.apply_filter!(filter::Plugin, ref::Ref, forward::Bool=true, size=nothing)
    ref[] = read(pipeline(`python -c $COMPRESS $(filter.name)`; stdin=IOBuffer(ref[])))
    return 0
end

numbers = [i ÷ 700 for i in 0:9999]
jldopen(joinpath(@__DIR__, "filters.jld2"), "w") do file
    write(file, "blosc", numbers; compress=Plugin{32001}("blosc"))
    write(file, "lz4", numbers; compress=Plugin{32004}("lz4"))
    write(file, "lz4_frame", numbers; compress=Plugin{32004}("lz4_frame"))  # As JLD2 wrote it before 0.6.
    write(file, "shuffled_lz4", numbers; compress=[Shuffle(), Plugin{32004}("lz4")])
    write(file, "lzf", numbers; compress=Plugin{32000}("lzf"))
end
