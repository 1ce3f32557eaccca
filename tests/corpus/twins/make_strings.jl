# Writes the files of string types in this folder with JLD2.jl:  julia make_strings.jl OUTPUT_DIR
#
# The two modules are stand-ins with the names, fields and bytes of InlineStrings 2 and DataStrings 1.
# Each value is saved as `odd/NAME`, and the plain strings that it was made from as `plain/NAME`.

using JLD2

module InlineStrings
for size in (2, 4, 8, 16, 32, 64, 128, 256)
    @eval primitive type $(Symbol(:String, size - 1)) $(8size) end
end
function make(T, text)
    room = sizeof(T) - 1 - sizeof(text)
    return reinterpret(T, UInt8[codeunits(text); zeros(UInt8, room); room])[1]
end
end

module DataStrings
struct StringPayload
    a::UInt64
    b::UInt64
end
for name in (:DataString, :DataBytes)
    @eval struct $name
        p::StringPayload
        data::Vector{UInt8}
    end
end
for name in (:StringVector, :BytesVector)
    @eval struct $name{T}
        payloads::Vector{StringPayload}
        buffers::Vector{Vector{UInt8}}
    end
end

payload!(buffers, number, ::Missing) = StringPayload(0xffffffff, 0)
function payload!(buffers, number, text)
    bytes, buffer = codeunits(text), buffers[number]
    rest = [bytes; zeros(UInt8, max(0, 12 - length(bytes)))]
    if length(bytes) > 12
        append!(buffer, codeunits(",other field,"))
        rest = [bytes[1:4]; reinterpret(UInt8, Int32[number - 1, length(buffer)])]
        append!(buffer, bytes)
    end
    return reinterpret(StringPayload, UInt8[reinterpret(UInt8, Int32[length(bytes)]); rest])[1]
end
function column(T, texts)
    buffers = [UInt8[], UInt8[], UInt8[]]
    return T(StringPayload[payload!(buffers, 1 + i % 2, text) for (i, text) in enumerate(texts)], buffers)
end
function rows(T, texts, buffers=nothing)
    row(text, own) = ismissing(text) ? missing : T(payload!(own, 1, text), own[1])
    return [row(text, something(buffers, [UInt8[]])) for text in texts]
end
end

using .DataStrings: BytesVector, DataBytes, DataString, StringVector, column, rows

texts = ["", "twelve bytes", "thirteen byte", "Zürich\0Genève", ["$i"^(i % 17) for i in 1:40]...]
gappy = [i % 3 == 0 ? missing : text for (i, text) in enumerate(texts)]
cases = Pair{String,Any}[
    "column" => (column(StringVector{DataString}, texts), texts),
    "gappy_column" => (column(StringVector{Union{Missing,DataString}}, gappy), gappy),
    "empty_column" => (column(StringVector{DataString}, String[]), String[]),
    "columns" => ([column(StringVector{DataString}, texts[1:n]) for n in (3, 5)], [texts[1:3], texts[1:5]]),
    "shared_buffer" => (rows(DataString, texts, [UInt8[]]), texts),
    "own_buffers" => (rows(DataString, texts), texts),
    "gappy_rows" => (rows(DataString, gappy, [UInt8[]]), gappy),
    "alone" => (rows(DataString, texts)[4], texts[4]),
    "keys" => (Dict(zip(rows(DataString, texts[1:4]), 1:4)), Dict(zip(texts[1:4], 1:4))),
    "bytes_column" => (column(BytesVector{DataBytes}, texts), texts),
    "bytes_rows" => (rows(DataBytes, texts[1:4]), texts[1:4]),
]
for n in (1, 3, 7, 15, 31, 63, 127, 255)
    T = getfield(InlineStrings, Symbol(:String, n))
    fitting = filter(text -> sizeof(text) <= n, ["", "A", "0", "\0", "\x01", "é", "New York", "z"^n])
    push!(cases, "inline$n" => (InlineStrings.make.(T, fitting), fitting))
    push!(cases, "one_inline$n" => (InlineStrings.make(T, "A"), "A"))
end

for (file, compress) in ("strings" => false, "strings_deflate" => true)
    jldopen(joinpath(ARGS[1], file * ".jld2"), "w"; compress) do out
        for (name, (odd, plain)) in cases
            out["odd/$name"], out["plain/$name"] = odd, plain
        end
    end
end
