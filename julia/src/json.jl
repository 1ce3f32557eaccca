# JSON, for which Julia has no standard library.

const Object = Dict{String,Any}

"The value at a path of keys in nested objects. The type assertions avoid a dynamic dispatch at each step."
get_nested(@nospecialize(object), key::String) = (object::Object)[key]
get_nested(@nospecialize(object), key::String, keys::String...) = get_nested(get_nested(object, key), keys...)

"A JSON number that is not an `Int`. It is kept as text, because a version 1 checksum covers that text."
struct Decimal
    text::String
end

mutable struct Parser
    const text::String
    position::Int
end

const MAX_JSON_DEPTH = 2_000
const ESCAPES = ('"' => '"', '\\' => '\\', 'b' => '\b', 'f' => '\f', 'n' => '\n', 'r' => '\r', 't' => '\t')

function parse_json(text::String)
    parser = Parser(text, 1)
    value = parse_value(parser, 0)
    skip_space(parser)
    parser.position > ncodeunits(text) || throw_malformed(parser)
    return value
end

@noinline throw_malformed(parser::Parser) = throw(ArgumentError("it is not JSON at byte $(parser.position)"))

"The next byte as a character, or NUL at the end."
peek_char(parser::Parser) = parser.position > ncodeunits(parser.text) ? '\0' : Char(codeunit(parser.text, parser.position))

function skip_space(parser::Parser)
    while peek_char(parser) in (' ', '\n', '\r', '\t')
        parser.position += 1
    end
end

function accept(parser::Parser, token::Char)
    skip_space(parser)
    found = peek_char(parser) == token
    parser.position += found
    return found
end

expect(parser::Parser, token::Char) = accept(parser, token) || throw_malformed(parser)

function parse_value(parser::Parser, depth::Int)
    depth > MAX_JSON_DEPTH && throw(ArgumentError("it is nested more than $MAX_JSON_DEPTH deep"))
    if accept(parser, '"')
        return parse_string(parser)
    elseif accept(parser, '{')
        object = Object()
        while !accept(parser, '}')
            isempty(object) || expect(parser, ',')
            expect(parser, '"')
            key = parse_string(parser)
            expect(parser, ':')
            object[key] = parse_value(parser, depth + 1)
        end
        return object
    elseif accept(parser, '[')
        items = Any[]
        while !accept(parser, ']')
            isempty(items) || expect(parser, ',')
            push!(items, parse_value(parser, depth + 1))
        end
        return items
    end
    return parse_literal(parser)
end

"The text from byte `start` up to the parser's position."
text_since(parser::Parser, start::Int) =
    GC.@preserve parser unsafe_string(pointer(parser.text, start), parser.position - start)

function parse_literal(parser::Parser)
    start = parser.position
    while !(peek_char(parser) in (',', ']', '}', ' ', '\n', '\r', '\t', '\0'))
        parser.position += 1
    end
    literal = text_since(parser, start)
    literal == "null" && return nothing
    literal == "true" && return true
    literal == "false" && return false
    integer = tryparse(Int, literal)
    integer === nothing || return integer
    tryparse(Float64, literal) === nothing && throw_malformed(parser)
    return Decimal(literal)
end

function parse_string(parser::Parser)
    text = parse_unescaped(parser)
    accept(parser, '"') && return text
    io = IOBuffer()
    write(io, text)
    while !accept(parser, '"')
        write(io, parse_escape(parser), parse_unescaped(parser))
    end
    return String(take!(io))
end

function parse_unescaped(parser::Parser)
    start = parser.position
    while !(peek_char(parser) in ('"', '\\'))
        peek_char(parser) == '\0' && throw_malformed(parser)
        parser.position += 1
    end
    return text_since(parser, start)
end

function parse_escape(parser::Parser)::Char
    expect(parser, '\\')
    letter = peek_char(parser)
    parser.position += 1
    letter == '/' && return letter
    for (escape, char) in ESCAPES
        letter == escape && return char
    end
    letter == 'u' && parser.position + 3 <= ncodeunits(parser.text) || throw_malformed(parser)
    parser.position += 4
    unit = parse(UInt32, text_since(parser, parser.position - 4); base=16)
    is_pair = 0xd800 <= unit < 0xdc00 && startswith(SubString(parser.text, parser.position), r"\\ud[c-f]"i)
    is_pair || return Char(unit)
    return Char(0x10000 + (unit - 0xd800) << 10 + (UInt32(parse_escape(parser)) - 0xdc00))
end

"Write a value as Python's `json.dumps` does with sorted keys and no spaces."
function write_json(io::IOBuffer, @nospecialize(value))
    if value isa String
        write_json_string(io, value)
    elseif value isa Object
        write(io, '{')
        for (i, key) in enumerate(sort!(collect(keys(value))))
            i > 1 && write(io, ',')
            write_json_string(io, key)
            write(io, ':')
            write_json(io, value[key])
        end
        write(io, '}')
    elseif value isa Vector{Any}
        write(io, '[')
        for (i, item) in enumerate(value)
            i > 1 && write(io, ',')
            write_json(io, item)
        end
        write(io, ']')
    elseif value isa Decimal
        write(io, value.text)
    else
        write(io, value isa Int ? string(value) : value === nothing ? "null" : value::Bool ? "true" : "false")
    end
    return io
end

function write_json_string(io::IOBuffer, text::String)
    is_unescaped(char) = ' ' <= char <= '~' && char != '"' && char != '\\'
    write(io, '"')
    if all(is_unescaped ∘ Char, codeunits(text))
        write(io, text)
    else
        for char in text
            escape = findfirst(pair -> pair.second == char, ESCAPES)
            if is_unescaped(char)
                write(io, char)
            elseif escape !== nothing
                write(io, '\\', ESCAPES[escape].first)
            else
                foreach(unit -> write(io, "\\u", string(unit; base=16, pad=4)), transcode(UInt16, string(char)))
            end
        end
    end
    write(io, '"')
end
