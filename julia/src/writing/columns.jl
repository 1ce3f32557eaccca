# The layout of a column of values.

"Number the variants of rows from 1, in the order in which they first appear. An absent row gets minus its mask."
struct Classes
    tags::Vector{Int32}
    variants::Vector{Variant}
    by_type::IdDict{Any,Int32}
    by_variant::Dict{Variant,Int32}
end

function tag!(classes::Classes, @nospecialize(value))::Int32
    tag = get(classes.by_type, typeof(value), Int32(0))
    tag == 0 || return tag
    variant = variant_of(value)
    tag = get!(() -> length(push!(classes.variants, variant)), classes.by_variant, variant)
    is_one_variant(typeof(value)) && (classes.by_type[typeof(value)] = tag)
    return tag
end

function classify!(classes::Classes, values::Vector, before::Int)
    for i in eachindex(values)
        classes.tags[before+i] = !isassigned(values, i) ? -Int32(UNASSIGNED) : values[i] === missing ? -Int32(MISSING) :
                                 values[i] === nothing ? -Int32(NOTHING) : tag!(classes, values[i])
    end
end

all_assigned(values::Vector) = all(i -> isassigned(values, i), eachindex(values))

"Plan rows of any types. The rows of an object table are planned as they are, though their type is pooled."
function column_plan(planning::Planning, rows::Rows, present::Present, trail::Trail; is_table::Bool=false)::Plan
    planning.stored !== nothing && trail.path in planning.stored.dictionary_tables && (rows = mapped(as_group, Any, rows))
    T = rows.type
    length(rows) == 0 && return empty_plan(planning, T, present, trail)
    if isconcretetype(T) && is_one_variant(T) && form_of(T) !== :absent &&
       (isbitstype(T) || all(k -> all_assigned(batch(rows, k))::Bool, batch_numbers(rows)))
        !is_table && is_pooled(planning.pool, T, trail) && return reference_plan(planning, rows, present)
        return variant_plan(planning, rows, Variant(T, form_of(T), "", nothing), present, trail)
    end
    classes = Classes(Vector{Int32}(undef, length(rows)), Variant[], IdDict{Any,Int32}(), Dict{Variant,Int32}())
    for k in batch_numbers(rows)
        classify!(classes, batch(rows, k), rows_before(rows, k))
    end
    all(>(0), classes.tags) && return union_plan(planning, rows, classes, present, trail, is_table)
    tags = spread(classes.tags, present)
    values = isempty(classes.variants) ? table_plan("struct", Pair{String,Plan}[], length(tags)) :
             union_plan(planning, rows, classes, tags .> 0, trail, is_table)
    return Plan("nullable", ["values" => values, "mask" => array_plan(UInt8[max(0, -tag) for tag in tags])])
end

"A dictionary with text keys as a group, whose members are the fields of a table. Any other value stays as it is."
function as_group(@nospecialize(value))
    value isa AbstractDict && all(key -> key isa Union{String,Symbol}, keys(value)) || return value
    return Group(String[String(key) for key in keys(value)], collect(Any, values(value)))
end

"Plan no rows. The declared type gives the layout, if it is concrete."
function empty_plan(planning::Planning, @nospecialize(declared), present::Present, trail::Trail)
    T = Base.typesplit(declared, Union{Missing,Nothing})
    if isconcretetype(T) && is_one_variant(T) && form_of(T) !== :refused && types_since(trail, T) === nothing
        return variant_plan(planning, Rows(T, Int[], nothing), Variant(T, form_of(T), "", nothing), present, trail)
    end
    plan = table_plan("struct", Pair{String,Plan}[], present === nothing ? 0 : length(present))
    plan.type = NodeType(declared)
    return plan
end

"Plan the rows that are not absent. References to all tables are one variant."
function union_plan(planning::Planning, rows::Rows, classes::Classes, present::Present, trail::Trail, is_table::Bool)
    pooled = Bool[!is_table && is_pooled(planning.pool, each.type, trail) for each in classes.variants]
    merged = Int[pooled[tag] ? findfirst(pooled) : tag for tag in eachindex(pooled)]
    kept = unique(merged)
    numbers = Int[findfirst(==(tag), kept) for tag in merged]
    function plan_of(number::Int, slots::Present)
        variant, chosen = classes.variants[kept[number]], BitVector(tag > 0 && numbers[tag] == number for tag in classes.tags)
        pooled[kept[number]] && return reference_plan(planning, selected(rows, Any, chosen), slots)
        return variant_plan(planning, selected(rows, variant.type, chosen), variant, slots, trail)
    end
    length(kept) == 1 && return plan_of(1, present)
    tags, counts = Int32[numbers[tag] - 1 for tag in classes.tags if tag > 0], zeros(Int, length(kept))
    index = Int[(counts[tag+1] += 1) - 1 for tag in tags]
    children = ["tags" => array_plan(spread(length(kept) <= 128 ? Int8.(tags) : tags, present)), "index" => array_plan(spread(index, present))]
    for number in eachindex(kept)
        push!(children, string(number - 1) => plan_of(number, nothing))
    end
    return with!(Plan("union", children), "variants", length(kept))
end

"Plan rows of one variant."
function variant_plan(planning::Planning, rows::Rows, variant::Variant, present::Present, trail::Trail)::Plan
    T, form = variant.type, variant.form
    form === :refused && refuse_type(trail, T)
    if form in (:number, :time, :bits, :text)
        plan = scalar_plan(rows, form, present)
        plan.type = NodeType(T)
        return plan
    end
    trail = length(rows) == 0 ? inside(trail, T) : enter(planning, trail, T)
    has_identity(T) && !is_copied(planning, T) && note_objects!(planning, rows, trail)
    plan = if form in (:array, :coded)
        arrays_plan(planning, rows, variant, present, trail)
    elseif form in (:dict, :set)
        collections_plan(planning, rows, form, present, trail)
    elseif form === :sparse
        sparse_rows_plan(planning, rows, present, trail)
    elseif form === :frame
        frames_plan(planning, rows, variant, present, trail)
    elseif form === :group
        groups_plan(planning, rows, present, trail)
    else
        fields = Pair{String,Plan}[]
        for k in 1:fieldcount(T)
            name = string(fieldname(T, k))
            push!(fields, name => column_plan(planning, field_rows(rows, k), present, below(trail, name)))
        end
        table_plan(form === :offset ? "offset" : T <: Tuple ? "tuple" : "struct", fields, slot_count(rows, present))
    end
    details = form === :frame ? Any[column.type for (_, column) in variant.details] : T <: AbstractRange && form === :array ? listed_ranges(rows) : Any[]
    form === :group || (plan.type = holding(NodeType(T, nothing, variant.uplo, details), plan.type))
    has_identity(T) && push!(plan.objects, Objects(rows, present, 0))
    return plan
end

function scalar_plan(rows::Rows, form::Symbol, present::Present)
    T = rows.type::DataType
    if form === :text
        return text_plan(T === String ? rows : mapped(text_of, String, rows), text_kind(T), present)
    elseif form === :time
        plan = with!(dense_plan("int64", mapped(time_count, Int64, rows), present), "meaning", T === Time ? "time" : "datetime")
        return with!(plan, "unit", T === Date ? "D" : T === DateTime ? "ms" : "ns")
    elseif form === :bits
        sizeof(T) in (1, 2, 4, 8) || return text_plan(mapped(bytes_of, String, rows), "bytes", present)
        return dense_plan(string(sizeof(T) < 4 ? "uint" : "int", 8sizeof(T)), rows, present)
    end
    T <: Union{Int128,UInt128} || return dense_plan(DATA_TYPES[T], rows, present)
    plan = with!(dense_plan("uint64", rows, present), "meaning", DATA_TYPES[T])
    push!(plan.data.shape, 2)
    return plan
end

"The offsets of rows, with an empty row in each slot that is not present."
offsets_plan(offsets::Vector{Int}, present::Present) =
    array_plan(present === nothing ? offsets : pushfirst!(cumsum(spread(diff(offsets), present)), 0))

function text_plan(strings::Rows, kind::String, present::Present)
    offsets = item_offsets(strings)
    values = dense_plan("uint8", flatten(strings, UInt8, offsets), nothing)
    return with!(Plan("text", ["values" => values, "offsets" => offsets_plan(offsets, present)]), "kind", kind)
end

csr_plan(values::Plan, offsets::Vector{Int}, present::Present) = Plan("csr", ["values" => values, "offsets" => offsets_plan(offsets, present)])

"Plan the elements of arrays, end to end."
function elements_plan(planning::Planning, arrays::Rows, variant::Variant, offsets::Vector{Int}, trail::Trail)
    variant.form === :coded || return column_plan(planning, flatten(arrays, eltype(variant.type), offsets), nothing, trail)
    levels, ordered, absence = variant.details
    C = eltype(codes_of(first_row(arrays)))
    codes = flatten(mapped(codes_of, Any, arrays), C, offsets)
    plan = Plan("categorical", ["codes" => dense_plan(DATA_TYPES[C], mapped(from_zero, C, codes), nothing),
                                "categories" => column_plan(planning, rows_of(levels), nothing, trail)])
    ordered && with!(plan, "ordered", true)
    any(k -> any(iszero, batch(codes, k))::Bool, batch_numbers(codes)) || return plan
    mask = mapped(absence == MISSING ? code -> iszero(code) * MISSING : code -> iszero(code) * UNASSIGNED, UInt8, codes)
    return Plan("nullable", ["values" => plan, "mask" => dense_plan("uint8", mask, nothing)])
end

from_zero(index::Integer) = max(index, one(index)) - one(index)
reversed_size(array) = Int[size(array, axis) for axis in ndims(array):-1:1]

"Plan arrays as rows: stacked if they are numbers of one shape, and otherwise csr."
function arrays_plan(planning::Planning, rows::Rows, variant::Variant, present::Present, trail::Trail)
    offsets, rank, count = item_offsets(rows), variant.type <: Tuple ? 1 : max(1, ndims(variant.type)::Int), length(rows)
    items = elements_plan(planning, rows, variant, offsets, trail)
    shapes = Matrix{Int}(undef, rank, rank == 1 ? 0 : count)
    for k in (rank == 1 ? (1:0) : batch_numbers(rows))
        add_shapes!(shapes, batch(rows, k), rows_before(rows, k))
    end
    if items.layout == "dense" && count > 0
        shape = rank == 1 ? [offsets[2]] : shapes[:, 1]
        has_one_width = all(axis -> all(==(shape[axis]), view(shapes, axis, :)), 2:rank)
        if has_one_width && all(i -> offsets[i+1] == i * offsets[2], 1:count) && (present === nothing || isempty(items.objects))
            split_axis!(items, vcat(slot_count(rows, present), shape), present)
            return with!(items, "stacked", Any[rank; get(items.keys, "stacked", Any[])])
        elseif has_one_width && rank > 1 && prod(shape[2:end]) > 0
            width = prod(shape[2:end])
            return csr_plan(split_axis!(items, vcat(offsets[end] ÷ width, shape[2:end])), offsets .÷ width, present)
        end
    end
    plan = csr_plan(items, offsets, present)
    if rank > 1
        slots = zeros(Int, rank, slot_count(rows, present))
        slots[:, something(present, :)] = shapes
        push!(plan.children, "shapes" => array_plan(slots))
    end
    return plan
end

function add_shapes!(shapes::Matrix{Int}, arrays::Vector, before::Int)
    for (i, array) in enumerate(arrays), axis in 1:ndims(array)
        shapes[end+1-axis, before+i] = size(array, axis)
    end
end

listed_keys(dict::AbstractDict) = collect(keytype(dict), keys(dict))
listed_keys(set::AbstractSet) = collect(eltype(set), set)
listed_values(dict::AbstractDict) = collect(valtype(dict), values(dict))

function collections_plan(planning::Planning, rows::Rows, form::Symbol, present::Present, trail::Trail)
    T, offsets = rows.type, item_offsets(rows)
    part(list, E, name) = column_plan(planning, flatten(mapped(list, Vector{E}, rows), E, offsets), nothing, below(trail, name))
    entries = form === :set ? part(listed_keys, eltype(T), "keys") :
              table_plan("struct", ["keys" => part(listed_keys, keytype(T), "keys"), "values" => part(listed_values, valtype(T), "values")], offsets[end])
    return with!(csr_plan(entries, offsets, present), "role", String(form))
end

"The offsets and the plan of each of the three arrays of sparse arrays."
function sparse_parts(rows::Rows)
    T = rows.type::DataType
    I = (nameof(parentmodule(T)) === :SparseArrays ? T : fieldtype(T, 1)).parameters[2]
    arrays = mapped(plain_sparse, Any, rows)
    return map((("data", sparse_values, eltype(T)), ("indices", sparse_indices, I), ("indptr", sparse_pointers, Int))) do (name, part, E)
        lists = mapped(part, Any, arrays)
        offsets = item_offsets(lists)
        items = flatten(lists, E, offsets)
        plan = dense_plan(DATA_TYPES[E], name == "indices" ? mapped(from_zero, E, items) : items, nothing)
        name == "data" && (plan.type = NodeType(E))
        (name, offsets, plan)
    end
end

function sparse_rows_plan(planning::Planning, rows::Rows, present::Present, trail::Trail)
    rank = ndims(rows.type)::Int
    sizes = mapped(reversed_size, Vector{Int}, rows)
    dims = dense_plan("int64", flatten(sizes, Int, item_offsets(sizes)), nothing)
    fields = ["dims" => with!(split_axis!(dims, [slot_count(rows, present), rank], present), "stacked", Any[1])]
    for (name, offsets, values) in sparse_parts(rows)
        push!(fields, name => csr_plan(values, offsets, present))
    end
    return table_plan("sparse", fields, slot_count(rows, present))
end

"Plan data frames with like columns as ranges of one table."
function frames_plan(planning::Planning, rows::Rows, variant::Variant, present::Present, trail::Trail)
    offsets, fields = item_offsets(mapped(frame -> 1:size(frame, 1), UnitRange{Int}, rows)), Pair{String,Plan}[]
    for (name, column) in variant.details
        columns = mapped(frame -> is_whole_frame(frame) ? getproperty(frame, name) : frame[:, name], column.type, rows)
        push!(fields, name => elements_plan(planning, columns, column, offsets, below(trail, name)))
    end
    return csr_plan(table_plan("frame", fields, offsets[end]), offsets, present)
end

function groups_plan(planning::Planning, rows::Rows, present::Present, trail::Trail)
    fields = Pair{String,Plan}[]
    for name in (first_row(rows)::Group).names
        members = mapped(group -> group.values[findfirst(==(name), group.names)], Any, rows)
        push!(fields, name => column_plan(planning, members, present, below(trail, name)))
    end
    return table_plan("group", fields, slot_count(rows, present))
end
