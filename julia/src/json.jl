# JSON, for which Julia has no standard library.

const Object = Dict{String,Any}

"What lies under a path of keys. The assertions spare a dynamic dispatch at each step."
under(@nospecialize(object), key::String) = (object::Object)[key]
under(@nospecialize(object), key::String, keys::String...) = under(under(object, key), keys...)

"A number that is not an `Int`, as it was spelled. The metadata's checksum covers the spelling."
struct Decimal
    text::String
end

mutable struct Parser
    const text::String
    at::Int
end

const DEEPEST_JSON = 2_000
const ESCAPES = ('"' => '"', '\\' => '\\', 'b' => '\b', 'f' => '\f', 'n' => '\n', 'r' => '\r', 't' => '\t')

function parse_json(text::String)
    parser = Parser(text, 1)
    value = parse_value(parser, 0)
    skip_space(parser)
    parser.at > ncodeunits(text) || malformed(parser)
    return value
end

@noinline malformed(parser::Parser) = throw(ArgumentError("it is not JSON at byte $(parser.at)"))

"The next byte as a character, or NUL at the end."
upcoming(parser::Parser) = parser.at > ncodeunits(parser.text) ? '\0' : Char(codeunit(parser.text, parser.at))

function skip_space(parser::Parser)
    while upcoming(parser) in (' ', '\n', '\r', '\t')
        parser.at += 1
    end
end

function accept(parser::Parser, mark::Char)
    skip_space(parser)
    found = upcoming(parser) == mark
    parser.at += found
    return found
end

expect(parser::Parser, mark::Char) = accept(parser, mark) || malformed(parser)

function parse_value(parser::Parser, depth::Int)
    depth > DEEPEST_JSON && throw(ArgumentError("it is nested more than $DEEPEST_JSON deep"))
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
    return parse_word(parser)
end

"The text from byte `start` to where the parser is."
since(parser::Parser, start::Int) =
    GC.@preserve parser unsafe_string(pointer(parser.text, start), parser.at - start)

function parse_word(parser::Parser)
    start = parser.at
    while !(upcoming(parser) in (',', ']', '}', ' ', '\n', '\r', '\t', '\0'))
        parser.at += 1
    end
    word = since(parser, start)
    word == "null" && return nothing
    word == "true" && return true
    word == "false" && return false
    integer = tryparse(Int, word)
    integer === nothing || return integer
    tryparse(Float64, word) === nothing && malformed(parser)
    return Decimal(word)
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
    start = parser.at
    while !(upcoming(parser) in ('"', '\\'))
        upcoming(parser) == '\0' && malformed(parser)
        parser.at += 1
    end
    return since(parser, start)
end

function parse_escape(parser::Parser)::Char
    expect(parser, '\\')
    letter = upcoming(parser)
    parser.at += 1
    letter == '/' && return letter
    for (escape, char) in ESCAPES
        letter == escape && return char
    end
    letter == 'u' && parser.at + 3 <= ncodeunits(parser.text) || malformed(parser)
    parser.at += 4
    unit = parse(UInt32, since(parser, parser.at - 4); base=16)
    is_pair = 0xd800 <= unit < 0xdc00 && startswith(SubString(parser.text, parser.at), r"\\ud[c-f]"i)
    is_pair || return Char(unit)
    return Char(0x10000 + (unit - 0xd800) << 10 + (UInt32(parse_escape(parser)) - 0xdc00))
end

"Write a value as Python's `json.dumps` does with sorted keys and no spaces."
function write_json(io::IOBuffer, @nospecialize(value))
    if value isa String
        write_json_string(io, value)
    elseif value isa Object
        write(io, '{')
        for (place, key) in enumerate(sort!(collect(keys(value))))
            place > 1 && write(io, ',')
            write_json_string(io, key)
            write(io, ':')
            write_json(io, value[key])
        end
        write(io, '}')
    elseif value isa Vector{Any}
        write(io, '[')
        for (place, item) in enumerate(value)
            place > 1 && write(io, ',')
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
    is_plain(char) = ' ' <= char <= '~' && char != '"' && char != '\\'
    write(io, '"')
    if all(is_plain ∘ Char, codeunits(text))
        write(io, text)
    else
        for char in text
            escape = findfirst(pair -> pair.second == char, ESCAPES)
            if is_plain(char)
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
