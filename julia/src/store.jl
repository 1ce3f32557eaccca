# The root of a store: every node's metadata, read with one request and checked.

const FORMAT_VERSION = 1
const METADATA = "zarr.json"
const OURS = "reshape_store"
const STRUCTURE = ("zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "codecs")

const Stamp = Tuple{UInt64,Int64,Float64}

struct Store
    folder::String  # Or the path of a zip.
    members::Union{ZipEntries,Nothing}  # Of a zip.
    nodes::Dict{String,Object}  # Zarr's metadata by path. The root's path is "".
    root::Object  # Our attribute of the root.
    stamp::Stamp  # Of the root's file, when it was read.
    access::Symbol  # :read takes whole arrays into memory, :map maps them, and :page reads on demand.
    opened::Dict{String,Any}  # What lookups have built so far, by path.
    lock::ReentrantLock
end

"A node of a store. One that is inline has the path of its name, and no entry in `nodes`."
struct Node
    store::Store
    path::String
    ours::Object
    has_blanks::Bool  # Whether some rows may be the slots of absent ones, which hold no valid value.
end

Node(store::Store, path::String, ours::Object) = Node(store, path, ours, false)

stamp_of(status::Base.StatStruct) = (UInt64(status.inode), status.size, status.mtime)
ours_of(@nospecialize(metadata)) = under(metadata, "attributes", OURS)::Object

function is_ours(@nospecialize(metadata))
    attributes = metadata isa Object ? get(metadata, "attributes", nothing) : nothing
    return attributes isa Object && haskey(attributes, OURS)
end

function read_store(folder::String, is_packed::Bool=isfile(folder))
    path = is_packed ? folder : joinpath(folder, METADATA)
    document, members::Union{ZipEntries,Nothing}, stamp::Stamp = try
        Base.open(path) do io
            text, listed = is_packed ? read_zip_root(io, path) : (read(io, String), nothing)
            (parse_json(text), listed, stamp_of(stat(io)))
        end
    catch error
        error isa ArgumentError && throw(Error("$path: the metadata is damaged: $(error.msg)"))
        error isa SystemError || rethrow()
        error.errnum == Libc.ENOENT || throw(Error("$path: cannot read it: $(Libc.strerror(error.errnum))"))
        throw(Error(isdir(folder) ? "$folder: not a store: it has no $METADATA" : "$folder: no such file or store"))
    end
    is_ours(document) && under(document, "attributes", OURS) isa Object && haskey(ours_of(document), "version") ||
        throw(Error("$folder: not the root of a store that reshape-store wrote"))
    root = ours_of(document)
    root["version"] === FORMAT_VERSION || throw(Error(
        "$folder: its format is version $(root["version"]), and this release reads $FORMAT_VERSION; upgrade it"))
    nodes = Dict{String,Object}("" => document::Object)
    is_whole = try
        for (key, metadata) in under(document, "consolidated_metadata", "metadata")::Object
            # Nodes that a user added with another Zarr library are not ours to judge.
            is_ours(metadata) && (nodes[key] = metadata::Object)
        end
        root["checksum"] === structure_checksum(nodes)
    catch error
        error isa Union{KeyError,TypeError} || rethrow()
        false
    end
    is_whole || throw(Error("$path: the metadata is damaged: it does not match its checksum"))
    return Store(folder, members, nodes, root, stamp, :read, Dict{String,Any}(), ReentrantLock())
end

function structure_checksum(nodes::Dict{String,Object})
    parts = Object()
    for (path, metadata) in nodes
        part = parts[path] = Object(OURS => delete!(copy(ours_of(metadata)), "checksum"))
        for key in STRUCTURE
            haskey(metadata, key) && (part[key] = metadata[key])
        end
    end
    return Int(crc32c(take!(write_json(IOBuffer(), parts))))
end

file_holding(store::Store, name::String) = store.members === nothing ? joinpath(store.folder, name) : store.folder

"Files are opened late. Those of a store that has replaced ours must not be read by our metadata."
function check_unchanged(store::Store)
    stamp_of(stat(file_holding(store, METADATA))) == store.stamp && return
    read_store(store.folder).root["checksum"] == store.root["checksum"] ||
        throw(Error("$(store.folder): the store was replaced after it was opened; open it again"))
    return
end

is_compressed(store::Store) = get(store.root["options"]::Object, "compress", "none")::String != "none"

with_access(store::Store, access::Symbol) =
    Store(store.folder, store.members, store.nodes, store.root, store.stamp, access, Dict{String,Any}(), ReentrantLock())

"The same store, with arrays that are read on demand."
lazy(store::Store) = store.access == :read ? with_access(store, :page) : store

root_node(store::Store) = Node(store, "", store.root)
below(node::Node, key::String) = isempty(node.path) ? key : string(node.path, '/', key)
has_child(node::Node, key::String) = haskey(node.store.nodes, below(node, key))

function child(node::Node, key::String; has_blanks::Bool=node.has_blanks)
    path = below(node, key)
    return Node(node.store, path, ours_of(node.store.nodes[path]), has_blanks)
end

layout(node::Node) = node.ours["layout"]::String
role(node::Node) = get(node.ours, "role", "")::String
integers(@nospecialize(list)) = Int[item::Int for item in list::Vector{Any}]
place(node::Node) = isempty(node.path) ? node.store.folder : "$(node.store.folder): $(node.path)"
damaged(node::Node, cause::String) = throw(Error("$(place(node)): the store is damaged: $cause"))

"A record's fields, by their true names."
function fields(node::Node)
    found = Pair{String,Node}[]
    for field::Object in node.ours["fields"]::Vector{Any}
        name = decode_text(field["name"]::String)
        key = get(field, "key", nothing)
        member = key isa String ? child(node, key) : Node(node.store, below(node, name), field["inline"]::Object)
        push!(found, name => member)
    end
    return found
end

"Build something once for each store, whichever thread asks."
remembered(build, store::Store, key::String) = @lock store.lock get!(build, store.opened, key)
