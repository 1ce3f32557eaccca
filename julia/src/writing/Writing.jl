"""
Writing stores. Values become a tree of `Plan`s, whose arrays are still the caller's memory. The plans are then written in a
work folder, which takes the store's name.
"""
module Writing

# Most of this code runs once for each node, so compiling it well would cost more than it saves.
Base.Experimental.@optlevel 1
Base.Experimental.@max_methods 1

using Base64: base64encode
using CRC32c: crc32c
using Dates
using ..ReshapeStore: ATTRIBUTE, CHECKSUM_TABLE_MAGIC, FORMAT_VERSION, METADATA, NETCDF_DIMENSIONS, NUMBER_TYPES, PERIOD_TYPES,
    RESERVED_CHILD, Decimal, Error, Object, attribute_of, attributes_checksum, decode_text, from_sparse_arrays,
    get_nested, has_attribute, integers, is_compressed, parse_json, read_store, structure_checksum, write_json

include("batches.jl")
include("forms.jl")
include("type_table.jl")
include("plans.jl")
include("sharing.jl")
include("columns.jl")
include("values.jl")
include("data_files.jl")
include("metadata.jl")
include("blocks.jl")
include("commits.jl")
include("save.jl")
include("growing_arrays.jl")
include("trees.jl")
include("growth.jl")
include("writer.jl")

end
