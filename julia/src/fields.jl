# A record's fields: its children, its inline nodes, its links and the members of its blocks.

"A record's fields, by the names that they had in the source. A link is replaced by the node that it leads to."
fields(node::Node) = Pair{String,Node}[name => follow_link(member) for (name, member) in stored_fields(node)]

field_names(members::Vector{Pair{String,Node}}) = String[name for (name, _) in members]

"The fields that the metadata lists, which are all but those in blocks. Finding them reads no array."
function listed_fields(node::Node)
    found = Pair{String,Node}[]
    for field::Object in node.attributes["fields"]::Vector{Any}
        name = decode_text(field["name"]::String)
        key = get(field, "key", nothing)
        member = key isa String ? child(node, key) :
                 Node(node.store, child_path(node, name), get(field, "inline", field)::Object, false, node.block, node.member)
        push!(found, name => member)
    end
    return found
end

"All of a record's fields, in order. A link is a node whose attributes are its entry in `fields`."
function stored_fields(node::Node)
    haskey(node.attributes, "blocks") || return listed_fields(node)
    placed = Dict{Int,Pair{String,Node}}()
    for key::String in node.attributes["blocks"]::Vector{Any}
        block = read_block(child(node, key))
        values = child(child(node, key), "values")
        for (number, (name, position)) in enumerate(zip(block.names, block.positions))
            placed[position] = name => Node(values.store, values.path, values.attributes, values.has_placeholders, block, number)
        end
    end
    others = listed_fields(node)
    count = length(others) + length(placed)
    all(in(0:count-1), keys(placed)) || throw_damaged(node, "a block places a field outside the record")
    return Pair{String,Node}[get(() -> popfirst!(others), placed, position) for position in 0:count-1]
end

read_block(node::Node)::Block = memoize(node, :block) do
    names = collect(String, read_text(child(node, "names")))
    index = Matrix{Int}(child_array(node, "index"))
    paths = String[child_path(node, path::String) for path in node.attributes["arrays"]::Vector{Any}]
    size(index) == (1 + length(paths), length(names)) && all(>=(0), index) && allunique(index[1, :]) ||
        throw_damaged(node, "its index does not fit its members")
    Block(names, index[1, :], Dict(path => cumsum([0; index[1+j, :]]) for (j, path) in enumerate(paths)))
end

"Reads ahead in a block's array, so that neighbouring members share one read. `buffer` has its bytes `start` up to `stop`."
mutable struct BlockReader
    const shards::Shards
    const buffer::Vector{UInt8}  # It is reused, because allocating takes longer than reading.
    start::Int
    stop::Int
end

"Copy `count` bytes of the array, from byte `start`, to `target`."
function copy_bytes!(target::Ptr{UInt8}, reader::BlockReader, start::Int, count::Int)
    count == 0 && return
    buffer = reader.buffer
    if start < reader.start || start + count > reader.stop
        reader.stop = reader.start  # A read that fails must leave nothing to copy.
        resize!(buffer, max(count, min(PAGE_BYTES, reader.shards.bytes - start)))
        GC.@preserve buffer read_bytes!(pointer(buffer), reader.shards, start, length(buffer))
        reader.start, reader.stop = start, start + length(buffer)
    end
    GC.@preserve buffer unsafe_copyto!(target, pointer(buffer, start - reader.start + 1), count)
    return
end

"Read a block member's part of an array, whose stored elements have `itemsize` bytes. Also return its stored shape."
function read_block_part(::Type{T}, node::Node, itemsize::Int) where {T}
    whole = Node(node.store, node.path, node.attributes)
    reader = memoize(() -> BlockReader(Shards(whole, itemsize), UInt8[], 0, 0), whole, :reader)::BlockReader
    offsets, shape = (node.block::Block).offsets[node.path], copy(reader.shards.shape)
    start, stop = offsets[node.member], offsets[node.member+1]
    0 <= start <= stop <= shape[1] || throw_damaged(node, "its block's index does not fit this array")
    row_bytes = prod(shape[2:end]) * itemsize
    shape[1] = stop - start
    part = Vector{T}(undef, shape[1] * row_bytes ÷ sizeof(T))
    GC.@preserve part @lock node.store.lock copy_bytes!(Ptr{UInt8}(pointer(part)), reader, start * row_bytes, sizeof(part))
    return part, shape
end

"The field of a record, or of a keyed node's `rest`, that has this name, or `nothing`. A link is not followed."
function stored_field(node::Node, name::String)
    layout(node) == "keyed" && has_child(node, "rest") && return stored_field(child(node, "rest"), name)
    layout(node) == "record" || return nothing
    return get(memoize(() -> Dict(stored_fields(node)), node, :fields)::Dict{String,Node}, name, nothing)
end

function follow_link(node::Node)
    haskey(node.attributes, "link") || return node
    target = root_node(node.store)
    for name::String in node.attributes["link"]::Vector{Any}
        target = stored_field(target, decode_text(name))
        (target === nothing || haskey(target.attributes, "link")) && throw_damaged(node, "this link leads nowhere")
    end
    return target::Node
end
