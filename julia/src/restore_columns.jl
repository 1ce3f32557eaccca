# Restoring chosen rows of a column, for each layout.
#
# The result is a `Vector`, in which `undef` stands for an unassigned row. It is lazy instead where a row is immutable and
# holds a reference into a table that is not complete yet; `force` computes such rows.

const Rows = Union{UnitRange{Int},Vector{Int}}

stacked_ranks(node::Node) = layout(node) == "dense" ? integers(get(node.attributes, "stacked", Any[])) : Int[]

"The size of a dense node without the axes of the arrays that are stacked in it."
outer_dims(node::Node) = (stored_dims(node)[sum(stacked_ranks(node))+1:end]...,)

"The element type of the plain array from which a `T` is made, or `nothing` if the elements are to decide it."
function plain_eltype(@nospecialize(T))
    T isa DataType && T <: AbstractArray && !(T <: Slices) || return nothing
    return is_categorical(T) ? nothing : eltype(T)
end

"The type of the elements of an array of the type `source`, where one node stands for both."
function element_type(source::SourceType, node::Node, holds_arrays::Bool=layout(node) in ("csr", "padded") || !isempty(stacked_ranks(node)))
    T = source.type
    T <: Slices && return UNTYPED
    source.element === nothing || return source.element
    E = T <: Tuple ? eltype(T) : plain_eltype(T)
    isconcretetype(E) && return SourceType(E)
    return holds_arrays && E !== nothing && T <: E ? source : UNTYPED
end

"Restore `rows` of a column. `source` is the type of one row."
function restore_rows(r::Restoration, node::Node, rows::Rows, source::SourceType=node_type(r.types, node))
    isempty(rows) && return Union{}[]
    1 <= minimum(rows) && maximum(rows) <= count_rows(node) || throw_damaged(node, "it has too few rows")
    kind = layout(node)
    kind == "dense" && source.type !== nothing && return restore_dense(r, node, source, rows, true)
    items = kind == "nullable" ? restore_nullable(r, node, rows) :
            kind == "union" ? restore_union(r, node, rows) :
            kind == "reference" ? restore_references(r, node, rows) :
            kind == "categorical" ? restore_categorical(r, node, rows) :
            source.type === nothing ? loaded_rows(node, rows) :
            kind == "text" ? restore_leaves(r, node, source, pick(read_text(node), rows)) :
            kind == "csr" ? restore_csr(r, node, source, rows) :
            kind == "record" ? restore_table(r, node, source, rows) :
            kind == "padded" ? restore_padded(r, node, source, rows) : loaded_rows(node, rows)
    return share(r, (node.path, node.member, 0), items, rows)
end

pick(column::AbstractVector{T}, rows::Rows) where {T} = T[column[i] for i in rows]

"Rows as `load` gives them."
function loaded_rows(node::Node, rows::Rows)
    items = pick(read_column(Node(node.store, node.path, node.attributes, true, node.block, node.member)), rows)
    return node.store.access == :load ? items : materialize(items)
end

"Numbers or text as the type that they had, such as an enum or an inline string."
function restore_leaves(r::Restoration, node::Node, source::SourceType, @nospecialize(items::Vector))
    T, S = source.type, eltype(items)
    if get(node.attributes, "kind", "") == "name"
        is_function = T isa DataType && T <: Function && Base.issingletontype(T)
        return is_function ? fill(T.instance, length(items)) : Any[named_value(r.types, each) for each in items]
    end
    (S <: T || S === Description || !isconcretetype(T)) && return items
    T <: AbstractString && S === String && return @something attempt(() -> T[T(each) for each in items]) throw(UnfitType(T, "cannot hold the stored text"))
    # An address means nothing in another process.
    T <: Ptr && return fill(T(0), length(items))
    isprimitivetype(T) && S <: Integer && sizeof(T) == sizeof(S) || throw(UnfitType(T, "is stored as $S"))
    made = collect(reinterpret(T, items))
    T <: Enum && !(Set(made) ⊆ instances(T)) && throw(UnfitType(T, "lacks some of the stored values"))
    return made
end

"""
The elements of a dense node at `rows` of its last axis, in order. With `as_rows`, axes that are neither stacked nor
the last belong to the row.
"""
function restore_dense(r::Restoration, node::Node, source::SourceType, rows::Rows, as_rows::Bool)
    dims, ranks = stored_dims(node), stacked_ranks(node)
    as_rows && length(dims) > sum(ranks) + 1 && pushfirst!(ranks, length(dims) - sum(ranks) - 1)
    block = read_dense(node, nothing)
    while block isa Stacked
        block = block.block
    end
    # Return the array itself if that is possible, because one that was reshaped cannot grow.
    numbers = block isa Array && rows == 1:dims[end] ? vec(block) : vec(collect(trailing_view(block, rows)))
    function level(depth::Int, source::SourceType)
        inner_rank = sum(ranks[depth:end])
        per_row = prod(dims[inner_rank+1:end-1])
        source.type === nothing && throw(Error("$(location(node)): the type of its elements is unknown; use `ReshapeStore.load`"))
        items = if depth > length(ranks)
            restore_leaves(r, node, source, numbers)
        else
            size = (dims[inner_rank-ranks[depth]+1:inner_rank]...,)
            count, element = per_row * length(rows), element_type(source, node, depth < length(ranks))
            restore_arrays(() -> level(depth + 1, element), r, node, source, collect(0:count) .* prod(size), fill(size, count))
        end
        place = (node.path, node.member, depth == 1 ? 0 : length(ranks) + 1 - depth)
        (1 < depth > length(ranks) || !haskey(r.identities, place)) && return items
        return share(r, place, items, Int[(row - 1) * per_row + k for row in rows for k in 1:per_row])
    end
    return level(1, source)
end

"""
Arrays of the type `source`. Array `i` has the elements of `elements()` from `offsets[i]` up to `offsets[i + 1]`, and
the size `sizes[i]`, or is a vector if `sizes` is `nothing`. `node` holds the elements.
"""
function restore_arrays(@nospecialize(elements), r::Restoration, node::Node, source::SourceType, offsets::Vector{Int}, @nospecialize(sizes))
    T = source.type
    T <: Array{<:Any,0} && all(==(1), diff(offsets)) && (sizes = fill((), length(offsets) - 1))
    E, N = plain_eltype(T), sizes === nothing ? 1 : fieldcount(eltype(sizes))
    is_plain = T === Any || T <: Array
    T <: Array && !(Array{eltype(T),N} <: T) && throw(UnfitType(T, "has other dimensions than the stored arrays"))
    if is_plain && node.path in r.above_references
        arrays = allocate_arrays(something(E, Any), offsets, sizes)
        push!(r.jobs, () -> fill_arrays!(arrays, force(r, elements()), offsets))
        return arrays
    end
    items = force(r, elements())
    E = @something E isempty(items) && eltype(items) === Union{} ? Any : Base.typesplit(eltype(items), UndefInitializer)
    if length(offsets) == 2 && eltype(items) === E && !(UndefInitializer <: E)
        arrays = [sizes === nothing ? items : reshape(items, sizes[1])]
    else
        arrays = fill_arrays!(allocate_arrays(E, offsets, sizes), items, offsets)
    end
    (is_plain || is_offset(T)) && return arrays
    T <: AbstractRange && return T[@something(listed_range(T, source.details, array), wrap_array(T, array)) for array in arrays]
    is_categorical(T) || return T[wrap_array(T, array, source.uplo) for array in arrays]
    found = categories(r, node)
    found === nothing && throw(UnfitType(T, "is stored without its levels"))
    return T[make_categorical(T, array, copy(found[1]), found[2]) for array in arrays]
end

function allocate_arrays(::Type{E}, offsets::Vector{Int}, sizes::Union{Nothing,Vector}) where {E}
    arrays = Vector{Array{E,sizes === nothing ? 1 : fieldcount(eltype(sizes))}}(undef, length(offsets) - 1)
    # All of these arrays stay alive, so collections would take most of the time and free nothing.
    was_enabled = GC.enable(false)
    try
        for i in eachindex(arrays)
            arrays[i] = sizes === nothing ? Vector{E}(undef, offsets[i+1] - offsets[i]) : Array{E}(undef, sizes[i])
        end
    finally
        GC.enable(was_enabled)
    end
    return arrays
end

function fill_arrays!(arrays::Vector{A}, items::Vector{S}, offsets::Vector{Int}) where {E,A<:Array{E},S}
    for (array, offset) in zip(arrays, offsets)
        if S === E && !(UndefInitializer <: E)
            copyto!(array, 1, items, offset + 1, length(array))
            continue
        end
        for k in eachindex(array)
            item = items[offset+k]
            item === undef && can_be_unassigned(E) && continue
            array[k] = item isa E ? item : throw(UnfitType(A, "cannot hold the stored elements"))
        end
    end
    return arrays
end

"The rows of a csr node's values that its `rows` hold, and the offsets of each row among those."
function select_items(node::Node, stored::AbstractVector{Int64}, rows::Rows)
    offsets, is_contiguous = zeros(Int, length(rows) + 1), true
    origin, limit = stored[first(rows)], count_rows(child(node, "values"))
    for (i, row) in enumerate(rows)
        0 <= stored[row] <= stored[row+1] <= limit || throw_bad_row(row)
        is_contiguous &= stored[row] == origin + offsets[i]
        offsets[i+1] = offsets[i] + stored[row+1] - stored[row]
    end
    return is_contiguous ? (origin+1:origin+offsets[end]) : Int[k for row in rows for k in stored[row]+1:stored[row+1]], offsets
end

function restore_csr(r::Restoration, node::Node, source::SourceType, rows::Rows)
    values = child(node, "values"; has_placeholders=false)
    items, offsets = select_items(node, child_array(node, "offsets"), rows)
    role(node) in ("dict", "set") && return restore_collections(r, node, source.type, items, offsets)
    role(values) == "frame" && return restore_frames(r, values, source, items, offsets)
    element = node_type(r.types, values, element_type(source, values))
    element.type === nothing && layout(values) == "dense" && plain_eltype(source.type) !== Any && return loaded_rows(node, rows)
    leading = layout(values) == "dense" ? Base.front(outer_dims(values)) : ()
    sizes = isempty(leading) ? nothing : [(leading..., count) for count in diff(offsets)]
    if has_child(node, "shapes")
        shapes = child_array(node, "shapes")
        sizes = row_sizes(leading, shapes, rows, offsets, Val(size(shapes, 1)))
    end
    return restore_arrays(r, values, source, isempty(leading) ? offsets : offsets .* prod(leading), sizes) do
        isempty(leading) ? restore_rows(r, values, items, element) : restore_dense(r, values, element, items, false)
    end
end

row_sizes(leading::Tuple, shapes::AbstractMatrix, rows::Rows, offsets::Vector{Int}, rank::Val) = map(enumerate(rows)) do (i, row)
    dims = row_size(shapes, row, rank)
    all(>=(0), dims) && prod(Float64, dims) == offsets[i+1] - offsets[i] || throw_bad_row(row)
    (leading..., dims...)
end

function restore_padded(r::Restoration, node::Node, source::SourceType, rows::Rows)
    values, views = child(node, "values"), pick(read_padded(node), rows)
    element, items = node_type(r.types, values, element_type(source, values)), flat(views)
    return restore_arrays(r, values, source, cumsum([0; length.(views)]), size.(views)) do
        element.type === nothing && return materialize(items)
        eltype(items) <: AbstractArray || return restore_leaves(r, values, element, items)
        element.type === Any ? materialize(items) : [rebuild(element.type, item) for item in items]
    end
end

"Run `job` now, or later if references below `node` may lead back to what it fills."
now_or_later(@nospecialize(job), r::Restoration, node::Node, jobs::Vector{Any}=r.jobs) =
    node.path in r.above_references ? push!(jobs, job) : job()

function restore_collections(r::Restoration, node::Node, @nospecialize(T), items::Rows, offsets::Vector{Int})
    values, is_set = child(node, "values"; has_placeholders=false), role(node) == "set"
    example = new_collection(r, node, T, is_set ? Set{Any} : Dict{Any,Any})
    collections = [typeof(example)() for _ in 2:length(offsets)]
    now_or_later(r, node) do
        column(each) = force(r, restore_rows(r, each, items))
        keys = column(is_set ? values : stored_field(values, "keys"))
        entries = is_set ? nothing : column(stored_field(values, "values"))
        now_or_later(r, node, r.hashing_jobs) do
            foreach(i -> insert_entries!(collections[i], keys, entries, offsets[i]+1:offsets[i+1]), eachindex(collections))
        end
    end
    return collections
end

"DataFrames that are rows. `save` lists the types of their columns, and `convert` gives only those of the elements."
function restore_frames(r::Restoration, table::Node, frames::SourceType, items::Rows, offsets::Vector{Int})
    T, members, categorical = frames.type, fields(table), find_global("CategoricalArrays.CategoricalArray")
    names = field_names(members)
    columns = map(enumerate(members)) do (k, (_, member))
        listed = get(frames.details, k, nothing)
        # Rows that were appended later may not fit the listed type.
        if listed isa DataType && !(layout(member) in ("nullable", "union") && isconcretetype(eltype(listed)))
            return restore_arrays(() -> restore_rows(r, member, items), r, member, SourceType(listed), offsets, nothing)
        end
        E = node_type(r.types, member).type
        source = isconcretetype(E) && layout(member) != "nullable" && layout(member) != "categorical" ? SourceType(Vector{E}) : UNTYPED
        arrays = restore_arrays(() -> restore_rows(r, member, items), r, member, source, offsets, nothing)
        found = categorical === nothing || member.path in r.above_references ? nothing : categories(r, member)
        found === nothing || !found[2] ? arrays : [make_categorical(categorical, array, copy(found[1]), true) for array in arrays]
    end
    return map(1:length(offsets)-1) do i
        own = Any[column[i] for column in columns]
        T === Any ? plain_record(table, names, own) : make_frame(T, names, own, source_attributes(table), Any[])
    end
end

function restore_table(r::Restoration, node::Node, source::SourceType, rows::Rows)
    T, members, count = source.type, fields(node), length(rows)
    names = field_names(members)
    role(node) == "sparse" && return [wrap_array(T, array, source.uplo) for array in loaded_rows(node, rows)]
    is_dictionary(node) && return restore_table_dicts(r, node, T, rows)
    restore_columns() = Any[restore_rows(r, member, rows) for (_, member) in members]
    if role(node) == "offset"
        parents, offsets = (force(r, restore_rows(r, stored_field(node, name), rows)) for name in ("parent", "offsets"))
        return is_offset(T) ? T[make_offset(T, parents[i], offsets[i]) for i in 1:count] : loaded_rows(node, rows)
    end
    T = struct_type(node, T, names)
    if T !== nothing && ismutabletype(T)
        objects = new_mutables(T, count)
        now_or_later(r, node) do
            foreach((name, column) -> set_column!(objects, Base.fieldindex(T, Symbol(name)), force(r, column)), names, restore_columns())
        end
        return objects
    end
    columns = restore_columns()
    is_lazy = !all(column -> column isa Vector, columns)
    if T === nothing
        records = Computed{Any}(i -> plain_record(node, names, Any[column[i] for column in columns]), (count,))
        return is_lazy ? records : map(identity, records)
    end
    ordered = Any[at === nothing ? fill(fieldtype(T, k).instance, count) : columns[at] for (k, at) in enumerate(field_positions(T, names))]
    has_field_types = all(k -> eltype(ordered[k]) <: fieldtype(T, k) && !(UndefInitializer <: eltype(ordered[k])), eachindex(ordered))
    has_field_types && !is_lazy && return new_immutables(T, Tuple(ordered), count)
    structs = Computed{Any}(i -> new_immutable(T, Any[column[i] for column in ordered]), (count,))
    return is_lazy ? structs : collect(T, structs)
end

"Groups or dictionaries that are the rows of a table."
function restore_table_dicts(r::Restoration, node::Node, @nospecialize(T), rows::Rows)
    dicts = [new_collection(r, node, T, role(node) == "symbol_dict" ? Dict{Symbol,Any} : Dict{String,Any}) for _ in rows]
    now_or_later(r, node) do
        for (name, member) in fields(node)
            keys, values = fill(only(field_keys(node, [name])), length(rows)), force(r, restore_rows(r, member, rows))
            mask = layout(member) == "nullable" ? child_array(member, "mask") : nothing
            for (i, row) in enumerate(rows)
                mask !== nothing && mask[row] == NOT_A_MEMBER || insert_entries!(dicts[i], keys, values, i:i)
            end
        end
    end
    return dicts
end

"Row `i` of the result is row `index[i]` of `parts[tags[i]]`."
function interleave(parts::Vector{AbstractVector}, tags::Vector{Int}, index::Vector{Int})
    all(part -> part isa Vector, parts) || return Computed{Any}(i -> parts[tags[i]][index[i]], size(tags))
    items = Vector{union_type(parts)}(undef, length(tags))
    foreach(tag -> scatter!(items, parts[tag], tag, tags, index), eachindex(parts))
    return items
end

function scatter!(items::Vector, part::Vector, tag::Int, tags::Vector{Int}, index::Vector{Int})
    for i in eachindex(tags)
        tags[i] == tag && (items[i] = part[index[i]])
    end
end

"For each of `tags`, which are at most `count`, how many up to and including it are equal to it."
function running_counts(tags::Vector{Int}, count::Int)
    seen = zeros(Int, count)
    return Int[seen[tag] += 1 for tag in tags]
end

function restore_nullable(r::Restoration, node::Node, rows::Rows)
    tags, values = Int.(pick(child_array(node, "mask"), rows)) .+ 1, child(node, "values"; has_placeholders=true)
    all(<=(5), tags) || throw_damaged(node, "its mask has a code other than 0 to 4")
    parts = AbstractVector[restore_rows(r, values, rows[tags.==1])]
    codes = [1; setdiff(tags, 1)]
    append!(parts, (fill(ABSENT_VALUES[code-1], count(==(code), tags)) for code in codes[2:end]))
    tags = Vector{Int}(indexin(tags, codes))
    return interleave(parts, tags, running_counts(tags, length(parts)))
end

function restore_union(r::Restoration, node::Node, rows::Rows)
    variants = variant_nodes(node)
    tags, index = Int.(pick(child_array(node, "tags"), rows)) .+ 1, pick(child_array(node, "index"), rows) .+ 1
    all(in(eachindex(variants)), tags) || throw_damaged(node, "a tag names no variant")
    parts = AbstractVector[restore_rows(r, variant, index[tags.==tag]) for (tag, variant) in enumerate(variants)]
    for (tag, variant) in enumerate(variants)
        is_unknown = node_type(r.types, variant).type === nothing && !isempty(parts[tag]) && has_own_type(variant, eltype(parts[tag]))
        is_unknown && (parts[tag] = collect(typed_rows(full_type_name(variant), parts[tag])))
    end
    return interleave(parts, tags, running_counts(tags, length(parts)))
end

"The levels of a categorical column and whether they are ordered, or `nothing` for another column."
function categories(r::Restoration, node::Node)
    layout(node) == "nullable" && return categories(r, child(node, "values"))
    layout(node) == "categorical" || return nothing
    levels = child(node, "categories"; has_placeholders=false)
    return force(r, restore_rows(r, levels, 1:count_rows(levels))), get(node.attributes, "ordered", false)::Bool
end

function restore_categorical(r::Restoration, node::Node, rows::Rows)
    levels, ordered = categories(r, node)
    codes = Int.(pick(child_array(node, "codes"), rows)) .+ 1
    return (ordered ? [CategoricalValue(levels, code) for code in eachindex(levels)] : levels)[codes]
end
