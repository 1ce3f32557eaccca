# A store's metadata. The root's file holds that of every node, so it is read once and checked.

const FORMAT_VERSION = 2
const METADATA = "zarr.json"
const ATTRIBUTE = "reshape_store"
const NETCDF_DIMENSIONS = "_NetcdfDimensions"

# The inode, size and modification time of a file.
const Stamp = Tuple{UInt64,Int64,Float64}

"""
A store's metadata, and the way in which its arrays are read. `access` is one of:

- `:load`: whole arrays are read into memory.
- `:load_part`: arrays are paged, so that `load` can copy one row out of them.
- `:open_paged` and `:open_mapped`: large arrays are paged or memory-mapped, and returned to the caller as they are.
"""
struct Store
    folder::String  # Or the path of a zip.
    zip_entries::Union{ZipEntries,Nothing}
    nodes::Dict{String,Object}  # Zarr's metadata by path. The root's path is "".
    root::Object  # The root's `reshape_store` attribute.
    stamp::Stamp  # Of the root's file, when it was read.
    access::Symbol
    page_cache::PageCache
    memo::IdDict{Any,Any}  # The results of `memoize`.
    lock::ReentrantLock  # Guards `memo`.
end

Store(folder, zip_entries, nodes, root, stamp, access) =
    Store(folder, zip_entries, nodes, root, stamp, access, PageCache(), IdDict{Any,Any}(), ReentrantLock())

"The members of a block. Member `i` has rows `offsets[path][i]` up to `offsets[path][i + 1]` of the array at `path`."
mutable struct Block  # Mutable, so that a `Node` holds only a pointer to it.
    const names::Vector{String}
    const positions::Vector{Int}  # Among the record's fields, from 0.
    const offsets::Dict{String,Vector{Int}}
end

"A node of a store. An inline node has no entry in `nodes`, and its `path` is only for messages."
struct Node
    store::Store
    path::String
    attributes::Object  # The node's `reshape_store` attribute.
    has_placeholders::Bool  # Whether it is below a nullable node, whose absent rows hold invalid values here.
    block::Union{Block,Nothing}  # If the node is, or is below, a member of a block: that block,
    member::Int  # and the number of the member.
end

Node(store::Store, path::String, attributes::Object) = Node(store, path, attributes, false, nothing, 0)
with_store(node::Node, store::Store) = Node(store, node.path, node.attributes, node.has_placeholders, node.block, node.member)

stamp_of(status::Base.StatStruct) = (UInt64(status.inode), status.size, status.mtime)
attribute_of(@nospecialize(metadata)) = get_nested(metadata, "attributes", ATTRIBUTE)::Object

function has_attribute(@nospecialize(metadata))
    attributes = metadata isa Object ? get(metadata, "attributes", nothing) : nothing
    return attributes isa Object && haskey(attributes, ATTRIBUTE)
end

"Read and check the metadata of the store at `folder`, which is a directory or a zip."
function read_store(folder::String, is_zipped::Bool=isfile(folder))
    path = is_zipped ? folder : joinpath(folder, METADATA)
    document, zip_entries::Union{ZipEntries,Nothing}, stamp::Stamp = try
        Base.open(path) do io
            text, listed = is_zipped ? read_zip_root(io, path) : (read(io, String), nothing)
            (parse_json(text), listed, stamp_of(stat(io)))
        end
    catch error
        error isa ArgumentError && throw(Error("$path: the metadata is damaged: $(error.msg)"))
        error isa SystemError || rethrow()
        error.errnum == Libc.ENOENT || throw(Error("$path: cannot read it: $(Libc.strerror(error.errnum))"))
        throw(Error(isdir(folder) ? "$folder: not a store: it has no $METADATA" : "$folder: no such file or store"))
    end
    has_attribute(document) && get_nested(document, "attributes", ATTRIBUTE) isa Object && haskey(attribute_of(document), "version") ||
        throw(Error("$folder: not the root of a store that reshape-store wrote"))
    root = attribute_of(document)
    root["version"] isa Int && 1 <= root["version"]::Int <= FORMAT_VERSION || throw(Error(
        "$folder: its format is version $(root["version"]), and this release reads up to $FORMAT_VERSION; upgrade ReshapeStore"))
    nodes = Dict{String,Object}("" => document::Object)
    is_intact = try
        for (key, metadata) in get_nested(document, "consolidated_metadata", "metadata")::Object
            # Ignore nodes that a user added with another Zarr library.
            has_attribute(metadata) && (nodes[key] = metadata::Object)
        end
        root["checksum"] === structure_checksum(nodes)
    catch error
        error isa Union{KeyError,TypeError} || rethrow()
        false
    end
    is_intact || throw(Error("$path: the metadata is damaged: it does not match its checksum"))
    return Store(folder, zip_entries, nodes, root, stamp, :load)
end

"The file to open for the store's file `name`: that file itself, or the zip."
containing_file(store::Store, name::String) = store.zip_entries === nothing ? joinpath(store.folder, name) : store.folder

"Throw if a different store is now at this store's path."
function check_not_replaced(store::Store)
    stamp_of(stat(containing_file(store, METADATA))) == store.stamp && return
    read_store(store.folder).root["checksum"] == store.root["checksum"] ||
        throw(Error("$(store.folder): the store was replaced after it was opened; open it again"))
    return
end

is_compressed(store::Store) = get(store.root["options"]::Object, "compress", "none")::String != "none"

with_access(store::Store, access::Symbol) =
    Store(store.folder, store.zip_entries, store.nodes, store.root, store.stamp, access)

"Whether the store came from `open`. Elements that are computed on each access are then read-only, or writes would be lost."
is_opened(store::Store) = store.access in (:open_paged, :open_mapped)

"The same store, with arrays that are read on demand."
lazy(store::Store) = store.access == :load ? with_access(store, :load_part) : store

root_node(store::Store) = Node(store, "", store.root)
child_path(node::Node, key::String) = isempty(node.path) ? key : string(node.path, '/', key)
has_child(node::Node, key::String) = haskey(node.store.nodes, child_path(node, key))

function child(node::Node, key::String; has_placeholders::Bool=node.has_placeholders)
    path = child_path(node, key)
    return Node(node.store, path, attribute_of(node.store.nodes[path]), has_placeholders, node.block, node.member)
end

layout(node::Node) = node.attributes["layout"]::String
role(node::Node) = get(node.attributes, "role", "")::String
integers(@nospecialize(list)) = Int[item::Int for item in list::Vector{Any}]
stored_shape(node::Node) = integers(node.store.nodes[node.path]["shape"])
location(node::Node) = isempty(node.path) ? node.store.folder : "$(node.store.folder): $(node.path)"
throw_damaged(node::Node, cause::String) = throw(Error("$(location(node)): the store is damaged: $cause"))

"Call `build` once for each node and `purpose`, and return the same result to every thread afterwards."
memoize(build, node::Node, purpose::Symbol) = @lock node.store.lock get!(build, node.store.memo, memo_key(node, purpose))
memo_key(node::Node, purpose::Symbol) = (node.attributes, node.member, purpose)
