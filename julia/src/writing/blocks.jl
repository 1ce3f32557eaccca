# Gathering many like fields of a record into one set of arrays. See "Blocks" in docs/store-format.md.

const MIN_BLOCK_MEMBERS, MAX_MEMBER_BYTES = 64, 1 << 20

"Replace each record's many like fields by blocks, in `nodes` and in their `arrays`."
function gather_blocks!(nodes::Dict{String,Object}, arrays::Dict{String,Any})
    is_wide(path) = length(get(attribute_of(nodes[path]), "fields", Any[])::Vector{Any}) >= MIN_BLOCK_MEMBERS
    any(is_wide, keys(nodes)) || return
    paths = sort!(collect(keys(nodes)))
    for path in paths
        # References name the object tables, so those stay in the list of fields.
        haskey(nodes, path) && is_wide(path) && path != "$RESERVED_CHILD/objects" || continue
        haskey(attribute_of(nodes[path]), "blocks") || invokelatest(gather_fields!, nodes, arrays, paths, path)
    end
end

function gather_fields!(nodes::Dict{String,Object}, arrays::Dict{String,Any}, paths::Vector{String}, path::String)
    record, alike = attribute_of(nodes[path]), Dict{String,Vector{Int}}()
    fields = record["fields"]::Vector{Any}
    top(position::Int) = joined(path, fields[position]["key"]::String)
    function endings(position::Int)  # What the paths of a field's nodes add to its own. '0' follows '/'.
        below = paths[searchsortedfirst(paths, top(position) * "/"):searchsortedfirst(paths, top(position) * "0")-1]
        return pushfirst!(String[each[ncodeunits(top(position))+1:end] for each in below], "")
    end
    for position in eachindex(fields)
        haskey(fields[position], "key") || continue
        signature = member_signature(nodes, arrays, top(position), endings(position))
        signature === nothing || push!(get!(alike, signature, Int[]), position)
    end
    taken = Set{String}(folded(field["key"]) for field in fields if haskey(field, "key"))
    blocks = sort!(Vector{Int}[each for each in values(alike) if length(each) >= MIN_BLOCK_MEMBERS]; by=first)
    for (number, positions) in enumerate(blocks)
        key = folder_name!(taken, "block$(number - 1)", 0)
        push!(get!(record, "blocks", Any[]), key)
        names, tops = String[decode_text(fields[each]["name"]) for each in positions], map(top, positions)
        add_block!(nodes, arrays, joined(path, key), names, positions, tops, endings(positions[1]))
    end
    deleteat!(fields, sort!(reduce(vcat, blocks; init=Int[])))
end

"Everything about a field but the lengths and values of its arrays, or `nothing` if it cannot be in a block."
function member_signature(nodes::Dict{String,Object}, arrays::Dict{String,Any}, top::String, endings::Vector{String})
    parts, size = Any[], 0
    for ending in endings
        node, array = nodes[top*ending], get(arrays, top * ending, nothing)
        attribute_of(node)["layout"] in ("sparse", "block") && return nothing
        push!(parts, ending, node["attributes"])
        array === nothing && continue
        push!(parts, array.data_type, Vector{Any}(array.shape[2:end]))
        size += prod(array.shape::Vector{Int}) * itemsize_of(array.data_type::String)
    end
    return size <= MAX_MEMBER_BYTES ? String(json_bytes(parts)) : nothing
end

"Move the fields at `tops` into a block at `path`."
function add_block!(nodes::Dict{String,Object}, arrays::Dict{String,Any}, path::String,
                    names::Vector{String}, positions::Vector{Int}, tops::Vector{String}, endings::Vector{String})
    index, listed = [positions .- 1], Any[]
    for ending in endings
        nodes["$path/values$ending"] = nodes[tops[1]*ending]
        foreach(top -> delete!(nodes, top * ending), tops)
        haskey(arrays, tops[1] * ending) || continue
        parts = Any[pop!(arrays, top * ending) for top in tops]
        push!(index, Int[part.shape[1] for part in parts])
        push!(listed, "values$ending")
        rows = Rows(UInt8, collect(eachindex(parts)), k -> array_bytes(parts[k]))
        arrays["$path/values$ending"] = Data(parts[1].data_type, vcat(sum(index[end]), parts[1].shape[2:end]), rows, nothing)
    end
    children = ["names" => text_plan(rows_of(names), "string", nothing), "index" => array_plan(stack(index; dims=1))]
    add_node!(Draft("", nodes, arrays, Object(), TypeTable(), String[]), with!(Plan("block", children), "arrays", listed), path)
end
