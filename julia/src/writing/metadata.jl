# Turning plans into a store's nodes.

const MAX_NODES = 100_000
const MAX_INLINE_TEXT, MAX_INLINE_BYTES = 1 << 10, 64 << 10

"The next version of a store."
struct Draft
    folder::String
    nodes::Dict{String,Object}
    arrays::Dict{String,Any}  # Each is a `Data` or a `GrowingArray`.
    files::Object
    types::TypeTable
    table_names::Vector{String}
end

Draft(folder::String, types::TypeTable, table_names::Vector{String}) =
    Draft(folder, Dict{String,Object}(), Dict{String,Any}(), Object(), types, table_names)

function object(@nospecialize(entries::Pair...))
    result = Object()
    for entry in entries
        result[getfield(entry, 1)::String] = getfield(entry, 2)
    end
    return result
end

child_named(plan::Plan, name::String) = plan.children[findfirst(child -> child.first == name, plan.children)::Int].second
joined(path::String, key::String) = isempty(path) ? key : string(path, '/', key)

function common_keys(draft::Draft, plan::Plan)
    keys = copy(plan.keys)
    keys["layout"] = plan.layout
    if plan.type !== nothing
        id = keys["type_id"] = type_id!(draft.types, plan.type)
        keys["type"] = draft.types.entries[id+1]["text"]
    end
    return keys
end

"Add a plan and all below it to the draft."
function add_node!(draft::Draft, plan::Plan, path::String)
    keys, attributes = common_keys(draft, plan), copy(plan.attributes)
    isempty(attributes) || (keys["attributes"] = Any[name for (name, _) in attributes])
    plan.layout == "reference" && (keys["tables"] = Any[encode_text(draft.table_names[number]) for number in keys["tables"]])
    attributes[ATTRIBUTE] = keys
    draft.nodes[path] = object("zarr_format" => 3, "node_type" => "group", "attributes" => attributes)
    plan.data === nothing || (draft.arrays[path] = plan.data)
    if plan.layout == "record"
        keys["fields"] = add_fields!(draft, plan, path)
    else
        for (key, child) in plan.children
            add_node!(draft, child, joined(path, key))
        end
    end
    return
end

"Add the fields of a record, and return their list."
function add_fields!(draft::Draft, record::Plan, path::String)
    fields, free, taken = Any[], MAX_INLINE_BYTES, Set{String}([METADATA, RESERVED_CHILD])
    for (name, child) in record.children
        field, inline = object("name" => encode_text(name)), haskey(record.keys, "rows") ? nothing : inline_node(draft, child)
        size = inline === nothing ? typemax(Int) : length(json_bytes(inline)) + ncodeunits(name)
        if child.layout == "link"
            field["link"] = child.keys["link"]
        elseif size <= free
            field["inline"] = inline
            free -= size
        else
            key = field["key"] = folder_name!(taken, name, length(fields))
            add_node!(draft, child, joined(path, key))
        end
        push!(fields, field)
    end
    return fields
end

folded(key::String) = isascii(key) ? lowercase(key) : Base.Unicode.normalize(key; decompose=true, casefold=true)

"A folder's name for a field: its own, if Zarr and every filesystem allow it."
function folder_name!(taken::Set{String}, name::String, index::Int)
    key = isvalid(name) ? name : map(char -> isvalid(char) ? char : '?', name)
    key = replace(key, r"[/\\\x00-\x1f\x7f]|^_(?=_)|^\.(?=\.*$|z|nfs)|\.(?=__lock\z)" => text -> "%" * uppercase(bytes2hex(codeunits(text))))
    (isempty(key) || ncodeunits(key) > 200) && (key = string(first(key, 25), '~', index))
    while folded(key) in taken
        key = string(key, '~', index)
    end
    push!(taken, folded(key))
    return key
end

function array_bytes(data::Data)
    bytes = IOBuffer()
    put_data!(bytes, data)
    return take!(bytes)
end

"A plan as a node in its parent's `fields`, or `nothing` if it needs files."
function inline_node(draft::Draft, plan::Plan)::Union{Object,Nothing}
    is_record = plan.layout == "record" && !haskey(plan.keys, "rows")
    is_record || (haskey(plan.keys, "shape") && isempty(plan.keys["shape"]::Vector{Any})) || return nothing
    isempty(plan.attributes) || return nothing
    node = delete!(common_keys(draft, plan), "shape")
    if is_record
        fields = node["fields"] = Any[]
        for (name, child) in plan.children
            (inline = inline_node(draft, child)) === nothing && return nothing
            push!(fields, object("name" => encode_text(name), "inline" => inline))
        end
        return node
    elseif plan.layout == "dense" && !haskey(node, "stacked")
        data = plan.data::Data
        T, bytes = NUMBER_TYPES[data.data_type], array_bytes(data)
        numbers = GC.@preserve bytes Any[encode(unsafe_load(Ptr{T}(pointer(bytes)), i)) for i in 1:prod(data.shape)]
        node["dtype"], node["value"] = data.data_type, length(numbers) == 1 ? numbers[1] : numbers
    elseif plan.layout == "text" && child_named(plan, "values").data.shape[1] < MAX_INLINE_TEXT
        text = String(array_bytes(child_named(plan, "values").data))
        node["value"] = node["kind"] == "bytes" ? "\$bytes:" * base64encode(text) : encode_text(text)
    elseif plan.layout == "nullable"
        node["mask"] = Int(array_bytes(child_named(plan, "mask").data)[1])
    else
        return nothing
    end
    node["layout"] = "scalar"
    return node
end

named(name::String, key::String, @nospecialize(value)) = object("name" => name, "configuration" => object(key => value))

"Make a node's metadata that of an array."
function describe_array!(node::Object, data_type::String, geometry::Geometry)
    little_endian = named("bytes", "endian", "little")
    codec = geometry.itemsize == 1 ? object("name" => "bytes") : little_endian
    if geometry.shard !== nothing
        codec = object("name" => "sharding_indexed", "configuration" => object(
            "chunk_shape" => Vector{Any}(geometry.chunk), "codecs" => Any[codec],
            "index_codecs" => Any[little_endian, object("name" => "crc32c")], "index_location" => "end"))
    end
    T, zero = NUMBER_TYPES[data_type], Decimal("0.0")
    node["node_type"], node["shape"], node["data_type"], node["codecs"] = "array", Vector{Any}(geometry.shape), data_type, Any[codec]
    node["chunk_grid"] = named("regular", "chunk_shape", Vector{Any}(something(geometry.shard, geometry.chunk)))
    node["chunk_key_encoding"] = named("default", "separator", "/")
    node["fill_value"] = T === Bool ? false : T <: Complex ? Any[zero, zero] : T <: AbstractFloat ? zero : 0
    return
end

function write_file(path::String, bytes::Vector{UInt8})
    open(path, "w") do file
        write_all(file, bytes)
        flush(file)
    end
end

function write_array(draft::Draft, path::String, data::Data)
    geometry = Geometry(data.shape, itemsize_of(data.data_type))
    write_array(writer -> put_data!(writer, data), ArrayWriter(draft.folder, path, draft.files, geometry))
    describe_array!(draft.nodes[path], data.data_type, geometry)
end

"Write the draft's arrays and all metadata. The root goes last, with `facts` in it, and its checksum is returned."
function write_draft(draft::Draft, facts::Object)
    gather_blocks!(draft.nodes, draft.arrays)
    length(draft.nodes) <= MAX_NODES || throw(Refusal("", "the store would have over $MAX_NODES nodes; put like values in vectors"))
    for (path, array) in draft.arrays
        write_array(draft, path, array)
    end
    node_names, children = Set{String}(basename(path) for path in keys(draft.nodes)), Object()
    for (path, node) in draft.nodes
        isempty(path) && continue
        if haskey(node, "shape")
            node["dimension_names"] = Any[dimension_name(axis, size::Int, node_names) for (axis, size) in enumerate(node["shape"]::Vector{Any})]
        end
        write_file(joinpath(mkpath(joinpath(draft.folder, path)), METADATA), json_bytes(node))
        children[path] = node
    end
    root = merge!(attribute_of(draft.nodes[""]), facts)
    root["version"], root["files"] = FORMAT_VERSION, draft.files
    isempty(draft.types.entries) || (root["types"] = draft.types.entries)
    root["attributes_checksum"] = attributes_checksum(draft.nodes)
    root["checksum"] = structure_checksum(draft.nodes)
    draft.nodes[""]["consolidated_metadata"] = object("kind" => "inline", "must_understand" => false, "metadata" => children)
    write_file(joinpath(draft.folder, METADATA), json_bytes(draft.nodes[""]))
    return root["checksum"]::Int
end

function dimension_name(axis::Int, size::Int, node_names::Set{String})
    name = "axis$(axis - 1)_$size"
    while name in node_names
        name *= "_"
    end
    return name
end
