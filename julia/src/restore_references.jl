# Restoring references, and the object tables that they point into.
#
# An immutable object on a cycle of types is built when it is first needed, so a column that refers to one is lazy.

function object_table(r::Restoration, node::Node)
    haskey(r.tables, node.path) && return r.tables[node.path]
    table = r.tables[node.path] = ObjectTable(node, nothing, Any[])
    node, rows = with_store(node, r.types.store), 1:count_rows(node)
    table.rows = node_type(r.types, node).type === nothing ? pick(object_rows(node), rows) : restore_rows(r, node, rows)
    table.rows isa Vector || (table.built = Vector{Any}(undef, length(rows)))
    return table
end

function restore_references(r::Restoration, node::Node, rows::Rows)
    tables = ObjectTable[object_table(r, each) for each in referenced_tables(node)]
    codes, counts = pick(read_dense(node, nothing), rows)::Vector{Int64}, Int[count_rows(table.node) for table in tables]
    isempty(tables) && throw_bad_reference()
    tags, index = mod.(codes, length(tables)) .+ 1, fld.(codes, length(tables)) .+ 1
    all(i -> 1 <= index[i] <= counts[tags[i]], eachindex(index)) || throw_bad_reference()
    all(table -> table.rows isa Vector, tables) && return interleave(AbstractVector[table.rows for table in tables], tags, index)
    return Computed{Any}(i -> table_row(r, tables[tags[i]], index[i]), size(tags))
end

"Thrown to have a row computed from the top of the stack, before the one that needs it is tried again."
struct RowFirst <: Exception
    table::ObjectTable
    row::Int
end

function table_row(r::Restoration, table::ObjectTable, row::Int)
    table.rows === nothing && throw(UnfitType(node_type(r.types, table.node).type, "contains itself through an array wrapper"))
    table.rows isa Vector && return table.rows[row]
    isassigned(table.built, row) && return table.built[row]
    (r.depth[] += 1) > MAX_BUILD_DEPTH && throw(RowFirst(table, row))
    object = table.built[row] = table.rows[row]
    r.depth[] -= 1
    return object
end

"A restored column as a `Vector`. A chain of immutable structs of any length takes a bounded stack."
force(::Restoration, items::Vector) = items

function force(r::Restoration, @nospecialize(lazy_items::AbstractVector))
    items, waiting, seen = Any[], RowFirst[], Set{RowFirst}()
    while length(items) < length(lazy_items)
        r.depth[] = 0
        try
            isempty(waiting) ? push!(items, lazy_items[length(items)+1]) : (table_row(r, waiting[end].table, waiting[end].row); pop!(waiting))
        catch error
            error isa RowFirst || rethrow()
            error in seen && throw(UnfitType(node_type(r.types, error.table.node).type, "is immutable, but a stored value contains itself"))
            push!(seen, error)
            push!(waiting, error)
        end
    end
    return items
end
