# The attributes that a source gave to a node, such as a DataFrame's metadata.

"A node's attributes as Julia values."
function source_attributes(node::Node)
    found = merge(get(Object, node.attributes, "attrs")::Object, get(Object, node.attributes, "shadowed")::Object)
    if haskey(node.attributes, "attributes")
        store, root = node.store, root_node(node.store)
        memoize(() -> attributes_checksum(store.nodes), root, :attributes_checksum) === store.root["attributes_checksum"] ||
            throw_damaged(root, "its attributes do not match their checksum")
        for name::String in node.attributes["attributes"]::Vector{Any}
            found[name] = get_nested(store.nodes[node.path], "attributes", name)
        end
    end
    # These describe the layout to anndata, and are not the source's.
    layout(node) == "sparse" && foreach(name -> delete!(found, name), ("encoding-type", "encoding-version", "shape"))
    return decode_json(found)
end

"A value of the store's strict JSON, with its tagged strings decoded."
function decode_json(@nospecialize(value))
    value isa Object && return Dict{String,Any}(decode_text(key) => decode_json(each) for (key, each) in value)
    value isa Vector{Any} && return narrow_eltype(Any[decode_json(each) for each in value])
    value isa Decimal && return decode_number(Float64, value)
    value isa String || return value
    startswith(value, "\$float:") && return decode_number(Float64, value)
    startswith(value, "\$bytes:") && return base64decode(payload(value))
    startswith(value, "\$ref:") && return Description(payload(value))
    startswith(value, "\$int:") || return decode_text(value)
    return something(tryparse(Int, payload(value)), tryparse(UInt64, payload(value)), parse(BigInt, payload(value)))
end

"""
    ReshapeStore.attributes(path, name="") -> Dict{String,Any}

The attributes of a variable or group, or with no `name` those of the root. A DataFrame's metadata is under
`"metadata"` and `"colmetadata"`.
"""
function attributes(path::AbstractString, name::AbstractString="")
    store = store_for(String(path), isempty(name) ? String[] : [String(name)])
    found = isempty(name) ? root_node(store) : find_variable(lazy(store), String(name))
    return found isa Node ? source_attributes(found) : Dict{String,Any}()
end
