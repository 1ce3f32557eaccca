# Decoding numbers, times and text, from JSON or from an array's elements.

const NUMBER_TYPES = Dict{String,DataType}(
    "bool" => Bool, "int8" => Int8, "int16" => Int16, "int32" => Int32, "int64" => Int64,
    "uint8" => UInt8, "uint16" => UInt16, "uint32" => UInt32, "uint64" => UInt64,
    "float16" => Float16, "float32" => Float32, "float64" => Float64,
    "complex64" => ComplexF32, "complex128" => ComplexF64,
    "int128" => Int128, "uint128" => UInt128,
)

const TEXT_TYPES = Dict{String,DataType}(
    "string" => String, "symbol" => Symbol, "char" => Char, "bytes" => Vector{UInt8},
    "bigint" => BigInt, "bigfloat" => BigFloat, "description" => Description, "name" => Description,
)

const PERIOD_TYPES = Dict{String,DataType}(
    "Y" => Year, "M" => Month, "W" => Week, "D" => Day, "h" => Hour, "m" => Minute, "s" => Second,
    "ms" => Millisecond, "us" => Microsecond, "ns" => Nanosecond,
)

# Indexed by the code in a nullable node's mask. `undef` stands for an unassigned element or field.
const ABSENT_VALUES = (missing, nothing, undef, missing)
const NOT_A_MEMBER = 0x04  # The code for a member that a group lacks.
const NOT_A_TIME = typemin(Int64)

"The text after the tag of a tagged string, such as `7` in `\$int:7`."
payload(text::String) = SubString(text, findfirst(':', text)::Int + 1)

decode_text(text::String) =
    startswith(text, "\$text:") || startswith(text, "\$bytes:") ? String(base64decode(payload(text))) : text

decode_number(::Type{T}, value::Union{Int,Bool}) where {T<:Real} = T(value)
decode_number(::Type{T}, value::Decimal) where {T<:AbstractFloat} = T(parse(Float64, value.text))
decode_number(::Type{T}, text::String) where {T<:Integer} = parse(T, payload(text))
decode_number(::Type{Complex{T}}, parts::Vector{Any}) where {T} =
    Complex(decode_number(T, parts[1]), decode_number(T, parts[2]))
decode_number(::Type{T}, halves::Vector{Any}) where {T<:Union{Int128,UInt128}} =
    (UInt128(decode_number(UInt64, halves[2])) << 64 | decode_number(UInt64, halves[1])) % T

function decode_number(::Type{T}, text::String) where {T<:AbstractFloat}
    digits = payload(text)
    bits = parse(UInt64, digits; base=16)
    length(digits) == 4 && return T(reinterpret(Float16, bits % UInt16))
    length(digits) == 8 && return T(reinterpret(Float32, bits % UInt32))
    return T(reinterpret(Float64, bits))
end

from_text(::Type{T}, text::String) where {T} = T(text)
from_text(::Type{<:Base.CodeUnits}, text::String) = codeunits(text)
from_text(::Type{BigInt}, text::String) = parse(BigInt, text)

# The precision is not stored, so use one that keeps all the digits of the text.
function from_text(::Type{BigFloat}, text::String)
    digits = count(isdigit, first(eachsplit(text, 'e')))
    default = BigFloat(text)
    return string(default) == text || 4digits <= precision(default) ? default : BigFloat(text; precision=4digits)
end

# Build the Char from its bits, so that invalid UTF-8 is kept. Its bytes fill a UInt32 from the high end.
from_text(::Type{Char}, text::String) =
    reinterpret(Char, foldl((word, byte) -> word << 8 | byte, codeunits(rpad_bytes(text)); init=UInt32(0)))
rpad_bytes(text::String) = text * "\0"^(4 - ncodeunits(text))

function number_type(node::Node, data_type::String)
    meaning = get(node.attributes, "meaning", "")::String
    return NUMBER_TYPES[haskey(NUMBER_TYPES, meaning) ? meaning : data_type]
end

"The Julia type of a node's times, and a function that converts a stored count to that type."
function time_decoder(node::Node)
    meaning, unit = node.attributes["meaning"]::String, node.attributes["unit"]::String
    multiple, code = match(r"^(\d*)(.*)$", unit)
    haskey(PERIOD_TYPES, code) || throw(Error("$(location(node)): Julia has no type for times in units of $unit"))
    return time_decoder(meaning, PERIOD_TYPES[code](isempty(multiple) ? 1 : parse(Int, multiple)))
end

function time_decoder(meaning::String, step::P) where {P<:Period}
    meaning == "time" && return Time, count -> Time(0) + count * step
    # A DateTime would round microseconds and nanoseconds, so those stay periods since 1970.
    (meaning == "timedelta" || P <: Union{Microsecond,Nanosecond}) && return P, count -> count * step
    P <: DatePeriod && return Date, count -> Date(1970) + count * step
    return DateTime, count -> DateTime(1970) + count * step
end

"Read a single value that is stored inline in the metadata."
function read_scalar(node::Node)
    attributes = node.attributes
    haskey(attributes, "mask") && return ABSENT_VALUES[attributes["mask"]::Int]
    haskey(attributes, "kind") && return from_text(TEXT_TYPES[attributes["kind"]], decode_text(attributes["value"]::String))
    number = decode_number(number_type(node, attributes["dtype"]::String), attributes["value"])
    haskey(attributes, "unit") || return number
    return number == NOT_A_TIME ? missing : time_decoder(node)[2](number)
end
