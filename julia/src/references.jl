# Reading references into object tables.
#
# A reference gives the row that it points to. Where a table can reach itself, that row could hold itself, or a chain of
# any length, so the reference gives a handle instead.

const RESERVED_CHILD = "_reshape_store"

"The store's own record of this name, such as `objects`, or `nothing`."
function reserved_field(store::Store, name::String)
    root = root_node(store)
    return has_child(root, RESERVED_CHILD) ? stored_field(child(root, RESERVED_CHILD), name) : nothing
end

"Rows of `rows` at `indices`, which count from 0. If the rows have fields, `selection.name` is a column."
struct Selection{T,R<:AbstractVector{T},I<:AbstractVector{Int64}} <: AbstractVector{T}
    rows::R
    indices::I
end

Base.size(selection::Selection) = size(getfield(selection, :indices))
Base.propertynames(selection::Selection) = propertynames(getfield(selection, :rows))
Base.getproperty(selection::Selection, name::Symbol) =
    Selection(getproperty(getfield(selection, :rows), name), getfield(selection, :indices))
Base.view(selection::Selection, range::RowSpan) =
    Selection(getfield(selection, :rows), view(getfield(selection, :indices), range))
Base.getindex(selection::Selection, indices::RowIndices) = Selection(getfield(selection, :rows), getfield(selection, :indices)[indices])
Base.filter(keep, selection::Selection) = selection[findall(keep, selection)]

@propagate_inbounds Base.getindex(selection::Selection, i::Int) =
    referenced_row(getfield(selection, :rows), getfield(selection, :indices)[i])

@inline referenced_row(rows::AbstractVector, index::Int64) = 0 <= index < length(rows) ? rows[index+1] : throw_bad_reference()

@noinline throw_bad_reference() =
    throw(Error("the store is damaged: a reference points outside its table; `reshape-store verify` names the file"))

"A handle of type `H` for each row of an object table. If the rows have fields, `handles.name` is a column."
struct Handles{H} <: AbstractVector{H}
    targets::Targets
    length::Int
end

Base.size(handles::Handles) = (getfield(handles, :length),)
Base.getindex(handles::Handles{H}, i::Int) where {H} = H(getfield(handles, :targets), i)
Base.propertynames(handles::Handles) = propertynames(target_rows(getfield(handles, :targets)))
Base.getproperty(handles::Handles, name::Symbol) = getproperty(target_rows(getfield(handles, :targets)), name)

Base.IndexStyle(::Type{<:Selection}) = IndexLinear()
Base.setindex!(::Selection, value, indices...) = throw_read_only()
Base.showarg(io::IO, ::Selection, toplevel) = print(io, toplevel ? "" : "::", "array of references")

function read_reference(node::Node)
    tables, codes = referenced_tables(node), read_dense(node, nothing)
    length(tables) == 1 && return Selection(object_rows(tables[1]), codes)
    variants = tell_apart(tables, AbstractVector[object_rows(table) for table in tables])
    return reference_rows(union_type(variants), codes, variants)
end

reference_rows(::Type{T}, codes::AbstractVector, variants::Vector{AbstractVector}) where {T} =
    lazy_map(T, codes) do code
        isempty(variants) && throw_bad_reference()
        index, tag = fldmod(code, length(variants))
        referenced_row(variants[tag+1], index)
    end

"The object tables that a reference node points into."
function referenced_tables(node::Node)
    objects = reserved_field(node.store, "objects")
    return map(get(node.attributes, "tables", Any[])::Vector{Any}) do name
        table = objects === nothing ? nothing : stored_field(objects, decode_text(name::String))
        table === nothing ? throw_damaged(node, "it refers to an object table that the store lacks") : table
    end |> Vector{Node}
end

"The object tables that the reference nodes in `table` point into."
tables_below(table::Node)::Vector{Node} = memoize(table, :tables_below) do
    found, prefix = Node[], table.path * "/"
    for (path, metadata) in table.store.nodes
        startswith(path, prefix) && append!(found, referenced_tables(Node(table.store, path, attribute_of(metadata))))
    end
    found
end

"Whether following references from an object table can lead back to it."
function is_on_cycle(table::Node)
    pending, seen = copy(tables_below(table)), Set{String}()
    while !isempty(pending)
        next = pop!(pending)
        next.path == table.path && return true
        next.path in seen || append!(pending, tables_below(next))
        push!(seen, next.path)
    end
    return false
end

"What references into an object table give: its rows, or handles to them."
function object_rows(table::Node)::AbstractVector
    # What `load` returns must not need the files, and a handle cannot be copied out of paged arrays.
    if table.store.access == :load_part && is_on_cycle(table)
        loading = memoize(() -> with_access(table.store, :load), root_node(table.store), :loading)::Store
        return object_rows(with_store(table, loading))
    end
    created = nothing
    rows = memoize(table, :objects) do
        is_on_cycle(table) || return read_column(table)
        created = Targets(() -> read_column(table), table)
        handles(table, created)
    end
    # This comes after `memoize` has the handles, because the table's own references need them.
    created !== nothing && table.store.access == :load && target_rows(created)
    return rows
end

function handles(table::Node, targets::Targets)
    layout(table) == "union" || return Handles{handle_type(table)}(targets, count_rows(table))
    types, tags = map(handle_type, variant_nodes(table)), child_array(table, "tags")
    return Computed{Union{types...}}(i -> types[Int(tags[i])+1](targets, i), size(tags))
end

"The type of a handle to a row of this node, or to the node itself if it is one value."
function handle_type(node::Node)
    role(node) == "set" && return SetReference
    is_dictionary(node) && return DictReference
    layout(node) == "nullable" && return handle_type(child(node, "values"))
    layout(node) == "csr" && role(child(node, "values")) != "frame" || return Reference
    return ArrayReference{has_child(node, "shapes") ? stored_shape(child(node, "shapes"))[2] : 1}
end
