# The layout of a single value: a variable, or a field of a single struct.

# How many like members become one keyed column, if their names differ only by a number, and otherwise.
const MIN_NUMBERED, MIN_ALIKE = 8, 64

"Plan one value. `names` is its path from the root, for links to it."
function value_plan(planning::Planning, @nospecialize(value), trail::Trail, names::Vector{Any})::Plan
    T, form = typeof(value), form_of(value, MAX_COMPUTED_VALUE)
    form === :refused && refuse_type(trail, T)
    if form === :absent
        return absent_plan(value === missing ? MISSING : NOTHING, NodeType(T))
    elseif form in (:number, :time, :bits, :text)
        return with!(variant_plan(planning, single(value), Variant(T, form, "", nothing), nothing, trail), "shape", Any[])
    elseif form in (:struct, :dict, :set) && T in planning.pool.types
        return with!(reference_plan(planning, single(value), nothing), "shape", Any[])
    end
    if ismutable(value) && !is_copied(planning, T)
        haskey(planning.paths, value) && return with!(Plan("link"), "link", planning.paths[value])
        planning.paths[value] = names
        mark!(planning.seen, address_of(value)) && push!(planning.repeated, address_of(value))
    end
    plan = contents_plan(planning, value, form, enter(planning, trail, T), names)
    form === :group || (plan.type = holding(value_type(planning, value, form), plan.type))
    ismutable(value) && (plan.address = address_of(value))
    return plan
end

function value_type(planning::Planning, @nospecialize(value), form::Symbol)
    # A range or a view that has gained rows is neither.
    is_growing = planning.stored !== nothing && form === :array && value isa AbstractArray && !(value isa BitArray)
    is_growing && return NodeType(Array{eltype(value),ndims(value)})
    details = form === :frame ? metadata_types(value) : form === :array && value isa AbstractRange ? listed_ranges(single(value)) : Any[]
    return NodeType(typeof(value), nothing, uplo_of(value), details)
end

function absent_plan(mask::UInt8, type::Union{NodeType,Nothing})
    plan = Plan("nullable", ["values" => table_plan("struct", Pair{String,Plan}[], 1), "mask" => array_plan([mask])])
    plan.type = type
    return with!(plan, "shape", Any[])
end

function contents_plan(planning::Planning, @nospecialize(value), form::Symbol, trail::Trail, names::Vector{Any})::Plan
    T = typeof(value)
    if form === :offset && form_of(parent(value), MAX_COMPUTED_VALUE) in (:array, :coded)
        plan = array_value_plan(planning, parent(value), trail)
        plan.attributes["offsets"] = encode(value.offsets)
        return plan
    end
    form in (:array, :coded) && return array_value_plan(planning, value, trail)
    form === :group && return members_plan(planning, "group", value.names, value.values, false, trail, names)
    form === :dict && return dict_plan(planning, value, trail, names)
    form === :set && return with!(Plan("keyed", ["keys" => column_plan(planning, rows_of(listed_keys(value)), nothing, trail)]), "role", "set")
    form === :sparse && return sparse_plan(value)
    form === :frame && return frame_plan(planning, value, trail, names)
    fields = Pair{String,Plan}[]
    for k in 1:fieldcount(T)
        name = string(fieldname(T, k))::String
        push!(fields, name => isdefined(value, k) ? member_plan(planning, name, getfield(value, k), trail, names) : absent_plan(UNASSIGNED, nothing))
    end
    return with!(Plan("record", fields), "role", T <: Tuple ? "tuple" : "struct")
end

member_plan(planning::Planning, name::String, @nospecialize(value), trail::Trail, names::Vector{Any}) =
    value_plan(planning, value, below(trail, name), push!(copy(names), encode_text(name)))

function array_value_plan(planning::Planning, @nospecialize(array), trail::Trail)
    plan = elements_plan(planning, single(array), variant_of(array), [0, length(array)::Int], trail)
    (array isa Tuple || ndims(array) == 1) && return plan
    shape = reversed_size(array)::Vector{Int}
    is_numbers = plan.layout == "dense" && !haskey(plan.keys, "stacked")
    return is_numbers && !isempty(shape) ? split_axis!(plan, shape) : with!(plan, "shape", Vector{Any}(shape))
end

function sparse_plan(@nospecialize(array))
    dims = reversed_size(array)
    plan = with!(Plan("sparse", [name => part for (name, _, part) in sparse_parts(single(plain_sparse(array)))]), "dims", Vector{Any}(dims))
    # anndata reads the matrix by these.
    plan.attributes["encoding-type"], plan.attributes["encoding-version"] = "csr_matrix", "0.1.0"
    plan.attributes["shape"] = Any[length(dims) == 1 ? 1 : dims[1], dims[end]]
    return plan
end

function frame_plan(planning::Planning, @nospecialize(frame), trail::Trail, names::Vector{Any})
    fields = Pair{String,Plan}[name => member_plan(planning, name, column, trail, names) for (name, column) in frame_columns(frame)]
    plan = with!(Plan("record", fields), "role", "frame")
    is_table = all(field -> field.second.layout != "link" && get(field.second.keys, "role", "") != "frame" &&
                            (field.second.layout != "record" || haskey(field.second.keys, "rows")), fields)
    is_table && with!(plan, "rows", size(frame, 1))
    try
        merge!(plan.attributes, encode(frame_attributes(frame)))
    catch error
        error isa ArgumentError ? throw(Refusal(trail.path, "its metadata cannot be saved: $(error.msg)")) : rethrow()
    end
    return plan
end

function dict_plan(planning::Planning, @nospecialize(dict), trail::Trail, names::Vector{Any})
    keys, values, ordered = listed_keys(dict), listed_values(dict), is_ordered(typeof(dict))
    K = isempty(keys) || isconcretetype(eltype(keys)) ? eltype(keys) : mapreduce(typeof, typejoin, keys)
    if (K === String || K === Symbol) && (!(dict isa Base.ImmutableDict) || allunique(keys))
        texts = String[String(key) for key in keys]
        order = ordered ? collect(eachindex(texts)) : sortperm(texts)
        return members_plan(planning, K === String ? "dict" : "symbol_dict", texts[order], values[order], ordered, trail, names)
    elseif !ordered && K <: Union{Real,Dates.TimeType} && form_of(K) in (:number, :time)
        order = sortperm(keys)
        keys, values = keys[order], values[order]
    end
    return keyed_plan(planning, "dict", keys, values, trail)
end

function keyed_plan(planning::Planning, role::String, @nospecialize(keys::Vector), @nospecialize(values::Vector), trail::Trail)
    children = ["keys" => column_plan(planning, rows_of(keys), nothing, below(trail, "keys")),
                "values" => column_plan(planning, rows_of(values), nothing, below(trail, "values"))]
    return with!(Plan("keyed", children), "role", role)
end

"Plan a group, or a dictionary with text keys: a record, or a keyed node if many members are alike."
function members_plan(planning::Planning, role::String, keys::Vector{String}, @nospecialize(values::Vector), ordered::Bool,
                      trail::Trail, names::Vector{Any})
    keyed = if planning.stored === nothing
        length(keys) < MIN_NUMBERED ? Int[] : keyed_indices(keys, values, ordered)
    else
        findall(!in(Set(get(planning.stored.keyed, trail.path, keys))), keys)
    end
    is_rest = trues(length(keys))
    is_rest[keyed] .= false
    fields = Pair{String,Plan}[keys[i] => member_plan(planning, keys[i], values[i], trail, names) for i in findall(is_rest)]
    record = with!(Plan("record", fields), "role", role)
    isempty(keyed) && return record
    plan = keyed_plan(planning, role == "group" ? role : "dict", role == "symbol_dict" ? Symbol.(keys[keyed]) : keys[keyed], values[keyed], trail)
    role == "group" && (child_named(plan, "keys").type = nothing)
    isempty(fields) || push!(plan.children, "rest" => record)
    return plan
end

"A name with each number replaced by `0`, and a text that sorts names of one such stem by their numbers."
function stem_and_order(name::String)
    bytes, stem, order, i = codeunits(name), UInt8[], UInt8[], 1
    is_digit(at) = at <= length(bytes) && UInt8('0') <= bytes[at] <= UInt8('9')
    while i <= length(bytes)
        push!(stem, is_digit(i) ? UInt8('0') : bytes[i])
        is_digit(i) || (i += 1; continue)
        while bytes[i] == UInt8('0') && is_digit(i + 1)
            i += 1
        end
        start = i
        while is_digit(i)
            i += 1
        end
        append!(push!(order, min(i - start, 255)), view(bytes, start:i-1))
    end
    return String(stem), String(order)
end

"The indices of the members that are alike, and numbered or many. Numbered ones go in numeric order."
function keyed_indices(keys::Vector{String}, values::Vector, ordered::Bool)
    signatures = UInt[value isa Group ? hash(sort(value.names)) : objectid(typeof(value)) for value in values]
    parts = map(stem_and_order, keys)
    series, alike, ranks = Dict{Tuple{String,UInt},Int}(), Dict{UInt,Int}(), Dict{String,Int}()
    for ((stem, _), signature) in zip(parts, signatures)
        series[(stem, signature)] = get(series, (stem, signature), 0) + 1
        alike[signature] = get(alike, signature, 0) + 1
        get!(ranks, stem, length(ranks))
    end
    indices = Int[i for i in eachindex(keys) if alike[signatures[i]] >= MIN_ALIKE || series[(parts[i][1], signatures[i])] >= MIN_NUMBERED]
    return ordered ? indices : indices[sortperm([(ranks[parts[i][1]], parts[i][2]) for i in indices])]
end
