"""
Read the Zarr stores that `reshape-store` writes, as Julia values.

[`load`](@ref) reads into memory and [`open`](@ref) is lazy. [`flat`](@ref) and [`matrix`](@ref) give the
numbers behind a vector of vectors. Nothing is exported, since these names are taken elsewhere.
"""
module ReshapeStore

using Base: @propagate_inbounds
using Base64: base64decode
using CRC32c: crc32c
using Dates

VERSION >= v"1.11" && eval(Meta.parse("public Description, Error, flat, load, matrix, open"))

"Anything that ReshapeStore refuses or cannot do. The message names the file and the cause."
struct Error <: Exception
    message::String
end

# Names come from files, and may hold a terminal's control characters.
Base.showerror(io::IO, error::Error) =
    print(io, "ReshapeStore: ", replace(error.message, (!isprint) => escape_string ∘ string))

"What a store keeps of a function, a type or a cycle: words, in the field `text`."
struct Description
    text::String
end

include("json.jl")
include("zip.jl")
include("store.jl")
include("shards.jl")
include("arrays.jl")
include("rows.jl")
include("dictionaries.jl")
include("scalars.jl")
include("layouts.jl")
include("lookup.jl")
include("rebuild.jl")
include("sources.jl")
include("loading.jl")
include("precompile.jl")

end
