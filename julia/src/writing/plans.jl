# A store's nodes before they are written.

# The codes in a nullable node's mask.
const MISSING, NOTHING, UNASSIGNED = 0x01, 0x02, 0x03

"Which slots of a column hold a row. The others lie under an absent row, and hold zeros. `nothing` stands for all."
const Present = Union{BitVector,Nothing}

slot_count(rows::Rows, present::Present) = present === nothing ? length(rows) : length(present)

"One value for each present slot, as one for each slot."
function spread(values::AbstractVector, present::Present)
    present === nothing && return values
    slots = fill!(similar(values, length(present)), 0)
    slots[present] = values
    return slots
end

"An array, whose bytes are those of `rows`. `present` is about its first axis."
struct Data
    data_type::String
    shape::Vector{Int}
    rows::Rows
    present::Present
end

"Rows of a node that are mutable objects. A `depth` above 0 is that of arrays that are stacked inside the node's rows."
struct Objects
    rows::Rows
    present::Present
    depth::Int
end

mutable struct Plan
    const layout::String
    const keys::Object  # Those of the layout.
    const children::Vector{Pair{String,Plan}}  # A record's are its fields, by their true names.
    const attributes::Object
    const objects::Vector{Objects}
    data::Union{Data,Nothing}
    type::Union{NodeType,Nothing}
    address::UInt  # Of the mutable object that the whole node is, or 0.
end

Plan(layout::String, children::Vector{Pair{String,Plan}}=Pair{String,Plan}[]) =
    Plan(layout, Object(), children, Object(), Objects[], nothing, nothing, 0)

function with!(plan::Plan, key::String, @nospecialize(value))
    plan.keys[key] = value
    return plan
end

function dense_plan(data_type::String, rows::Rows, present::Present, layout::String="dense")
    plan = Plan(layout)
    plan.data = Data(data_type, [slot_count(rows, present)], rows, present)
    return plan
end

"A plain array, such as offsets. A matrix has its dimensions reversed."
function array_plan(@nospecialize(array::Array), layout::String="dense")
    plan = Plan(layout)
    rows = Rows(eltype(array), Int[length(array)], Always(vec(array)))
    plan.data = Data(DATA_TYPES[eltype(array)], Int[size(array, axis) for axis in ndims(array):-1:1], rows, nothing)
    return plan
end

table_plan(role::String, fields::Vector{Pair{String,Plan}}, count::Int) = with!(with!(Plan("record", fields), "role", role), "rows", count)

"Cut the first axis of a dense plan into the axes `shape`."
function split_axis!(plan::Plan, shape::Vector{Int}, present::Present=nothing)
    data = plan.data::Data
    plan.data = Data(data.data_type, vcat(shape, data.shape[2:end]), data.rows, present)
    depth = length(get(plan.keys, "stacked", Any[])::Vector{Any})
    map!(each -> each.depth == 0 ? Objects(each.rows, each.present, depth) : each, plan.objects, plan.objects)
    depth == 0 && empty!(plan.objects)
    return plan
end

"The way from a variable, or from an object table, to the values that are being planned."
mutable struct Trail
    const parent::Union{Trail,Nothing}
    const path::String
    const depth::Int
    const type::Any  # Of the values at this step, if it is not only a name.
    has_repeats::Bool  # Whether some of these values are objects that were met before.
end

Trail(path::String) = Trail(nothing, path, 0, nothing, false)
below(trail::Trail, name::String) = Trail(trail, isempty(trail.path) ? name : string(trail.path, '/', name), trail.depth, nothing, false)
inside(trail::Trail, T::DataType) = Trail(trail, trail.path, trail.depth + 1, T, false)

"A value that cannot be written. The caller adds the store's path."
struct Refusal <: Exception
    path::String
    cause::String
end

refuse_type(trail::Trail, T::DataType) = throw(Refusal(trail.path, "a $(short_text(T)) has a meaning only in this process, so it cannot be saved"))
