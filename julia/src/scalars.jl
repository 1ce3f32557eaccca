# Single numbers, moments and pieces of text, from JSON or from an array's elements.

const NUMBERS = Dict{String,DataType}(
    "bool" => Bool, "int8" => Int8, "int16" => Int16, "int32" => Int32, "int64" => Int64,
    "uint8" => UInt8, "uint16" => UInt16, "uint32" => UInt32, "uint64" => UInt64,
    "float16" => Float16, "float32" => Float32, "float64" => Float64,
    "complex64" => ComplexF32, "complex128" => ComplexF64,
    "int128" => Int128, "uint128" => UInt128,
)

const TEXTS = Dict{String,DataType}(
    "string" => String, "symbol" => Symbol, "char" => Char, "bytes" => Vector{UInt8},
    "bigint" => BigInt, "bigfloat" => BigFloat, "description" => Description,
)

const PERIODS = Dict{String,DataType}(
    "Y" => Year, "M" => Month, "W" => Week, "D" => Day, "h" => Hour, "m" => Minute, "s" => Second,
    "ms" => Millisecond, "us" => Microsecond, "ns" => Nanosecond,
)

# By the number in a mask. `undef` stands for an unassigned element or field.
const ABSENCES = (missing, nothing, undef)
const NOT_A_TIME = typemin(Int64)

"What follows the tag of a tagged string."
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
from_text(::Type{BigInt}, text::String) = parse(BigInt, text)

# The text is the shortest that gives the number at its own precision, which is not stored.
function from_text(::Type{BigFloat}, text::String)
    digits = count(isdigit, first(eachsplit(text, 'e')))
    usual = BigFloat(text)
    return string(usual) == text || 4digits <= precision(usual) ? usual : BigFloat(text; precision=4digits)
end

# A Char is its UTF-8 bytes from the high end of four, even where they are not valid.
from_text(::Type{Char}, text::String) =
    reinterpret(Char, foldl((word, byte) -> word << 8 | byte, codeunits(rpad_bytes(text)); init=UInt32(0)))
rpad_bytes(text::String) = text * "\0"^(4 - ncodeunits(text))

function number_type(node::Node, data_type::String)
    meaning = get(node.ours, "meaning", "")::String
    return NUMBERS[haskey(NUMBERS, meaning) ? meaning : data_type]
end

"The type that a node's counts of time stand for, and a function from a count to that."
function clock(node::Node)
    meaning, unit = node.ours["meaning"]::String, node.ours["unit"]::String
    multiple, code = match(r"^(\d*)(.*)$", unit)
    haskey(PERIODS, code) || throw(Error("$(place(node)): Julia has no type for times in units of $unit"))
    return clock(meaning, PERIODS[code](isempty(multiple) ? 1 : parse(Int, multiple)))
end

function clock(meaning::String, step::P) where {P<:Period}
    meaning == "time" && return Time, count -> Time(0) + count * step
    # A DateTime would round these to milliseconds, so they stay periods since 1970.
    (meaning == "timedelta" || P <: Union{Microsecond,Nanosecond}) && return P, count -> count * step
    P <: DatePeriod && return Date, count -> Date(1970) + count * step
    return DateTime, count -> DateTime(1970) + count * step
end

function inline_scalar(node::Node)
    ours = node.ours
    haskey(ours, "mask") && return ABSENCES[ours["mask"]::Int]
    haskey(ours, "kind") && return from_text(TEXTS[ours["kind"]], decode_text(ours["value"]::String))
    number = decode_number(number_type(node, ours["dtype"]::String), ours["value"])
    haskey(ours, "unit") || return number
    return number == NOT_A_TIME ? missing : clock(node)[2](number)
end
