# Objects that are met more than once: object tables for graphs, and the identity table for the rest.
#
# Values are first planned as a tree. Where that fails, something is pooled in an object table and planning starts again.

const MAX_TREE_DEPTH = 24
# Shared objects are pooled once their copies would take this many times the room of all objects, and this many bytes.
const MAX_COPIES, FREE_BYTES = 3, 1 << 22

"A set of the addresses of objects, as a bit for each 8 bytes of the pages that have any. A hash set would be far slower."
mutable struct AddressSet
    const pages::Dict{UInt,Vector{UInt64}}
    last_page::UInt
    last_bits::Vector{UInt64}
end

AddressSet() = AddressSet(Dict{UInt,Vector{UInt64}}(), typemax(UInt), UInt64[])
address_of(@nospecialize(object)) = UInt(ccall(:jl_value_ptr, Ptr{Cvoid}, (Any,), object))

"Add an address, and return whether it was there already."
@inline function mark!(set::AddressSet, address::UInt)
    if address >> 14 != set.last_page
        set.last_page = address >> 14
        set.last_bits = get!(() -> zeros(UInt64, 32), set.pages, set.last_page)
    end
    word, bit = (address >> 9) & 31 + 1, UInt64(1) << ((address >> 3) & 63)
    was_there = set.last_bits[word] & bit != 0
    set.last_bits[word] |= bit
    return was_there
end

"What is pooled, and the objects in each table."
struct Pool
    types::Base.IdSet{Any}  # Values of these types are pooled wherever they are.
    sites::Set{Tuple{String,UInt}}  # Or those at one path, with one type, which is given by its `objectid`.
    tables::Vector{Vector{Any}}
    table_numbers::IdDict{Any,Int}  # By type.
    places::IdDict{Any,Int}  # Each object's row, from 0.
    searched::Base.IdSet{Any}  # Mutable objects that are not pooled, and whose contents are.
end

Pool() = Pool(Base.IdSet{Any}(), Set{Tuple{String,UInt}}(), Vector{Any}[], IdDict{Any,Int}(), IdDict{Any,Int}(), Base.IdSet{Any}())
is_pooled(pool::Pool, T::DataType, trail::Trail) = T in pool.types || (trail.path, objectid(T)) in pool.sites

"The layouts that a store has for dictionaries with text keys, by their paths. A batch gets the same, so that it can be appended."
struct StoredLayouts
    keyed::Dict{String,Vector{String}}  # With the names in each one's `rest`.
    dictionary_tables::Set{String}
end

"One attempt to plan all values."
mutable struct Planning
    const pool::Pool
    const stored::Union{StoredLayouts,Nothing}  # Only for a writer's batch.
    const seen::AddressSet
    const repeated::Set{UInt}
    const paths::IdDict{Any,Vector{Any}}  # Of single objects, for links to them.
    own_bytes::Int
    copied_bytes::Int
end

Planning(pool::Pool, stored::Union{StoredLayouts,Nothing}) = Planning(pool, stored, AddressSet(), Set{UInt}(), IdDict{Any,Vector{Any}}(), 0, 0)

"Whether an object that is met again is written again. So it is for a batch's arrays of plain values, which are rows to append."
is_copied(planning::Planning, T::DataType) = planning.stored !== nothing && T <: AbstractArray && (isbitstype(eltype(T)) || eltype(T) === String)

"More is pooled than when the attempt began."
struct PlanAgain <: Exception end

is_container(T::DataType) = T <: Union{Tuple,NamedTuple,Pair} || form_of(T) !== :struct
has_identity(T::DataType) = ismutabletype(T) && form_of(T) !== :text

"The types from the end of a trail back to the nearest `T`, or `nothing` if it has none."
function types_since(trail::Union{Trail,Nothing}, T::DataType)
    types = DataType[]
    while trail !== nothing
        trail.type === nothing || push!(types, trail.type)
        trail.type === T && return types
        trail = trail.parent
    end
    return nothing
end

function pool_types!(pool::Pool, types::Vector{DataType})
    union!(pool.types, types)
    # What was found so far may hold objects of these types.
    empty!(pool.searched)
    foreach(empty!, (pool.tables, pool.table_numbers, pool.places))
    throw(PlanAgain())
end

"Step into values of the type `T`. Structs that are inside their own type are pooled, and containers that nest too deeply."
function enter(planning::Planning, trail::Trail, T::DataType)
    cycle = T === Group || T in planning.pool.types ? nothing : types_since(trail, T)
    if cycle !== nothing
        is_container(T) || pool_types!(planning.pool, filter(!is_container, cycle))
        trail.depth > MAX_TREE_DEPTH && pool_types!(planning.pool, DataType[T])
    end
    return inside(trail, T)
end

"Note the objects in a column. If their copies take too much room, the outermost shared objects on the trail are pooled."
function note_objects!(planning::Planning, rows::Rows, trail::Trail)
    before = planning.copied_bytes
    for k in batch_numbers(rows)
        note_batch!(planning, batch(rows, k))
    end
    trail.has_repeats = planning.copied_bytes > before && trail.parent.parent !== nothing
    trail.has_repeats && planning.copied_bytes > MAX_COPIES * planning.own_bytes + FREE_BYTES || return
    outermost, step = trail, trail
    while (step = step.parent) !== nothing
        step.has_repeats && (outermost = step)
    end
    T = outermost.type::DataType
    is_recursive = types_since(outermost.parent, T) !== nothing || (trail !== outermost && trail.type === T)
    is_recursive && pool_types!(planning.pool, DataType[T])
    push!(planning.pool.sites, (outermost.path, objectid(T)))
    throw(PlanAgain())
end

own_size(object) = object isa Union{AbstractDict,AbstractSet} ? 16length(object) : sizeof(object)

function note_batch!(planning::Planning, objects::Vector)
    for object in objects
        bytes = 16 + own_size(object)
        if mark!(planning.seen, address_of(object))
            push!(planning.repeated, address_of(object))
            planning.copied_bytes += bytes
        else
            planning.own_bytes += bytes
        end
    end
end

"An object's row in the table of its type. A new object is added to that table, and to `waiting`."
function place!(pool::Pool, @nospecialize(object), waiting::Vector{Any})
    place = get(pool.places, object, -1)
    place >= 0 && return place
    haskey(pool.table_numbers, typeof(object)) || (pool.table_numbers[typeof(object)] = length(push!(pool.tables, Any[])))
    push!(waiting, object)
    return pool.places[object] = length(push!(pool.tables[pool.table_numbers[typeof(object)]], object)) - 1
end

"Pool all objects of pooled types that `waiting` leads to. There is no recursion, since chains may have any length."
function pool_reachable!(pool::Pool, waiting::Vector{Any})
    forms = IdDict{Any,Symbol}()
    function form(@nospecialize(T))
        haskey(forms, T) && return forms[T]
        is_leaf = isbitstype(T) || (T <: Array && isbitstype(eltype(T))) || form_of(T) in (:text, :refused, :sparse, :coded)
        return forms[T] = is_leaf ? :leaf : form_of(T)
    end
    function visit(@nospecialize(value))
        if typeof(value) in pool.types
            place!(pool, value, waiting)
        elseif form(typeof(value)) !== :leaf && !(ismutable(value) && value in pool.searched)
            ismutable(value) && push!(pool.searched, value)
            push!(waiting, value)
        end
        return
    end
    while !isempty(waiting)
        value = popfirst!(waiting)
        kind = form(typeof(value))
        if kind === :array && value isa AbstractArray
            visit_elements(visit, value)
        elseif kind === :dict
            foreach(visit, keys(value))
            foreach(visit, values(value))
        elseif kind === :set
            foreach(visit, value)
        elseif kind === :frame
            foreach(column -> push!(waiting, column.second), frame_columns(value))
        elseif kind !== :leaf
            for k in 1:nfields(value)
                isdefined(value, k) && visit(getfield(value, k))
            end
        end
    end
end

function visit_elements(visit, array::AbstractArray)
    isbitstype(eltype(array)) && return
    for i in LinearIndices(array)
        isassigned(array, i) && visit(array[i])
    end
end

"A column of references to these rows, which are added to their tables. Its `tables` are numbers until the tables have names."
function reference_plan(planning::Planning, rows::Rows, present::Present)
    pool, waiting, places, numbers = planning.pool, Any[], Int[], Int[]
    for k in batch_numbers(rows), object in convert(Vector{Any}, batch(rows, k))::Vector{Any}
        push!(places, place!(pool, object, waiting))
        push!(numbers, pool.table_numbers[typeof(object)])
    end
    pool_reachable!(pool, waiting)
    tables = sort!(unique(numbers))
    codes = Int[place * length(tables) + searchsortedfirst(tables, number) - 1 for (place, number) in zip(places, numbers)]
    return with!(array_plan(spread(codes, present), "reference"), "tables", tables)
end

"Plan a group of variables as the root, with its object tables and its identity table."
function root_plan(variables::Group, stored::Union{StoredLayouts,Nothing}=nothing)
    pool = Pool()
    while true
        try
            return root_plan(Planning(pool, stored), variables)
        catch error
            error isa PlanAgain || rethrow()
        end
    end
end

function root_plan(planning::Planning, variables::Group)
    root, pool = value_plan(planning, variables, Trail(""), Any[]), planning.pool
    tables, counts = Pair{String,Plan}[], Int[]
    for objects in pool.tables  # It may grow meanwhile.
        T = typeof(objects[1])
        name = short_text(T)
        any(table -> table.first == name, tables) && (name = "$name~$(length(tables))")
        push!(counts, length(objects))
        push!(tables, name => column_plan(planning, rows_of(Vector{T}(objects)), nothing, Trail(name); is_table=true))
    end
    counts == map(length, pool.tables) || throw(PlanAgain())
    reserved = Pair{String,Plan}[]
    isempty(planning.repeated) || push!(reserved, "identity" => identity_plan(planning.repeated, root, tables))
    isempty(tables) || push!(reserved, "objects" => with!(Plan("record", tables), "role", "group"))
    return root, with!(Plan("record", reserved), "role", "group"), String[name for (name, _) in tables]
end

function identity_plan(repeated::Set{UInt}, root::Plan, tables::Vector{Pair{String,Plan}})
    numbers, entries, columns, nodes = Dict{UInt,Int}(), Int[], Any[], Any[]
    number(address) = get!(numbers, address, length(numbers))
    function add(plan::Plan, path::Vector{Any}, start::Object)
        plan.address in repeated && push!(nodes, merge(start, Object("path" => path, "object" => number(plan.address))))
        for objects in plan.objects
            before, rows = length(entries), objects.rows
            slots = objects.present === nothing ? (1:length(rows)) : findall(objects.present)
            for k in batch_numbers(rows), (i, address) in enumerate(map_batch(address_of, UInt, batch(rows, k))::Vector{UInt})
                address in repeated && push!(entries, slots[rows_before(rows, k)+i] - 1, number(address))
            end
            steps = objects.depth == 0 ? path : Any[path; string(objects.depth)]
            length(entries) > before && push!(columns, merge(start, Object("path" => steps, "count" => (length(entries) - before) ÷ 2)))
        end
        for (name, child) in plan.children
            add(child, Any[path; encode_text(name)], start)
        end
    end
    add(root, Any[], Object())
    for (position, (_, table)) in enumerate(tables)
        add(table, Any[], Object("table" => position - 1))
    end
    return with!(with!(array_plan(reshape(entries, 2, :), "identity"), "columns", columns), "nodes", nodes)
end
