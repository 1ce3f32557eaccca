# Read a small store during precompilation, so that a job's first `load` does not wait for the compiler.

"Write a minimal store that has the common layouts, and return the names of its variables."
function write_example(folder::String)
    nodes, files = Dict{String,Object}(), Object()
    node(path, entries...) = nodes[path] = Object("attributes" => Object(ATTRIBUTE => Object(entries...)))
    function array(path, numbers::Array, entries...)
        shape, name = Any[reverse(size(numbers))...], string(path, "/c", "/0"^ndims(numbers))
        merge!(node(path, "layout" => "dense", entries...), Object(
            "shape" => shape, "data_type" => findfirst(==(eltype(numbers)), NUMBER_TYPES),
            "chunk_grid" => Object("configuration" => Object("chunk_shape" => shape)),
            "codecs" => Any[Object("name" => "bytes")]))
        mkpath(dirname(joinpath(folder, name)))
        files[name] = Any[write(joinpath(folder, name), numbers), Int(crc32c(read(joinpath(folder, name))))]
    end
    function rows(path, values, entries...)
        node(path, entries...)
        array("$path/values", values)
        array("$path/offsets", [0, 2])
    end
    listed(names) = Any[Object("name" => name, "key" => name) for name in names]
    names = ["table"]
    for T in (Float64, Float32, Int64)
        array("vector$T", zeros(T, 2))
        array("matrix$T", zeros(T, 2, 2))
        array("equal$T", zeros(T, 2, 2), "stacked" => Any[1])
        rows("ragged$T", zeros(T, 2), "layout" => "csr")
        append!(names, ("vector$T", "matrix$T", "equal$T", "ragged$T"))
    end
    node("table", "layout" => "record", "role" => "struct", "rows" => 1, "fields" => listed(["text"]))
    rows("table/text", UInt8[97, 98], "layout" => "text", "kind" => "string")
    root = node("", "layout" => "record", "role" => "group", "fields" => listed(names), "version" => FORMAT_VERSION,
                "files" => files, "options" => Object("compress" => "none"), "source" => nothing)
    attribute_of(root)["checksum"] = structure_checksum(nodes)
    root["consolidated_metadata"] = Object("metadata" => delete!(Object(nodes), ""))
    write(joinpath(folder, METADATA), take!(write_json(IOBuffer(), root)))
    return names
end

if @ccall(jl_generating_output()::Cint) == 1
    mktempdir() do folder
        for name in write_example(folder)
            load(folder, name)
            open(folder)[name]
        end
        load(folder)
    end
    precompile(load, (String, String))
    precompile(open, (String,))
end
