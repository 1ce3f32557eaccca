"""
Read the Zarr stores of `reshape-store` as Julia values, and write them with [`save`](@ref) and [`writer`](@ref).

[`load`](@ref) reads into memory and [`open`](@ref) is lazy. [`restore`](@ref) gives the original types.
[`flat`](@ref) and [`matrix`](@ref) give the numbers behind a vector of vectors. Nothing is exported, because Base and other packages use these names.
"""
module ReshapeStore

# A store's types are known only as it is read. Inferring each method that an untyped call might reach would take most of the compile time.
Base.Experimental.@max_methods 1

using Base: @propagate_inbounds
using Base64: base64decode
using CRC32c: crc32c
using Dates

VERSION >= v"1.11" && eval(Meta.parse("public CategoricalValue, Description, Error, OffsetArray, Reference, Typed, attributes, cf_rows, flat, levels, load, matrix, open, restore, typename, commit, save, writer"))

"The exception that ReshapeStore throws. Its message names the file, if there is one, and the cause."
struct Error <: Exception
    message::String
end

# Escape control characters, because names from files could use them to control the terminal.
Base.showerror(io::IO, error::Error) =
    print(io, "ReshapeStore: ", replace(error.message, (!isprint) => escape_string ∘ string))

"The full name of a function, a type or a module, or a description of a value that has no array form, in the field `text`."
struct Description
    text::String
end

include("json.jl")
include("zip.jl")
include("pages.jl")
include("store.jl")
include("checksums.jl")
include("shards.jl")
include("chunks.jl")
include("arrays.jl")
include("fields.jl")
include("rows.jl")
include("dictionaries.jl")
include("categorical.jl")
include("scalars.jl")
include("packing.jl")
include("sparse.jl")
include("types.jl")
include("handles.jl")
include("references.jl")
include("row_copies.jl")
include("offsets.jl")
include("layouts.jl")
include("lookup.jl")
include("structs.jl")
include("rebuild.jl")
include("rebuild_graphs.jl")
include("sources.jl")
include("loading.jl")
include("attributes.jl")
include("cf_rows.jl")
include("resolve.jl")
include("restore.jl")
include("restore_structs.jl")
include("restore_columns.jl")
include("restore_references.jl")
include("restore_wrappers.jl")
include("writing/Writing.jl")
using .Writing: commit, save, writer
include("precompile.jl")

end
