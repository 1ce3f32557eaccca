# The root's table of types, and values as strict JSON.

const MAX_TYPE_TEXT = 300

"A node's type, with the type of its elements if the type itself does not name it."
struct NodeType
    type::Any
    element::Union{NodeType,Nothing}
    uplo::String
    details::Core.SimpleVector  # The `parameters` of a refined type. Unlike a Vector, it is `===` to an equal one.
    NodeType(@nospecialize(type), element::Union{NodeType,Nothing}=nothing, uplo::String="", details::Vector{Any}=Any[]) =
        new(type, element, uplo, Core.svec(details...))
end

"The type of a node that is both a container and its elements."
function holding(container::NodeType, element::Union{NodeType,Nothing})
    element === nothing && return container
    parameters = (container.type::DataType).parameters
    is_named = element === container || (!isempty(parameters) && element === NodeType(parameters[1]))
    return is_named ? container : NodeType(container.type, element, container.uplo, collect(Any, container.details))
end

encode_text(text::String) =
    isvalid(text) && !(startswith(text, '$') && occursin(r"^\$(int|float|bytes|text|ref):", text)) ? text : "\$text:" * base64encode(text)

"A number, text or a container of those as a JSON value."
function encode(@nospecialize(value))
    value isa Bool && return value
    value isa Integer && return -(1 << 53) <= value <= 1 << 53 ? Int(value) : "\$int:$value"
    if value isa Base.IEEEFloat
        isfinite(value) && return Decimal(string(Float64(value)))
        return "\$float:" * string(reinterpret(Unsigned, value); base=16, pad=2sizeof(value))
    end
    value isa Union{AbstractString,Symbol,Char,Dates.TimeType,BigFloat} && return encode_text(String(string(value)))
    value isa Union{Nothing,Missing} && return nothing
    value isa Complex && return Any[encode(real(value)), encode(imag(value))]
    value isa Union{Tuple,AbstractVector,AbstractSet} && return Any[encode(each) for each in value]
    value isa Union{AbstractDict,NamedTuple} && return Object(encode_text(string(key)) => encode(each) for (key, each) in pairs(value))
    throw(ArgumentError("an attribute cannot hold a $(typeof(value))"))
end

module_path(parent::Module) = join(fullname(parent), '.')

function function_name(T::DataType)
    name = String(nameof(T))
    return startswith(name, '#') && count('#', name) == 1 ? name[2:end] : name
end

# JLD2 names a tuple of two like elements so, and a converted store must have the same types as a saved one.
is_ntuple(T::DataType) = T <: NTuple && length(T.parameters) == 2 && T.parameters[1] === T.parameters[2]
type_name(T::DataType) = is_ntuple(T) ? "NTuple" : String(nameof(T))

"The entries that a type, or a value that is a type's parameter, refers to."
function type_parts(@nospecialize(T))::Vector{Any}
    T === Union{} && return Any[]
    T isa DataType && return is_ntuple(T) ? Any[fieldcount(T), T.parameters[1]] : Any[T.parameters...]
    T isa Union && return Base.uniontypes(T)
    T isa UnionAll && return Any[T.var, T.body]
    T isa TypeVar && return Any[T.lb, T.ub]
    return Any[getfield(T, k) for k in 1:nfields(T) if isdefined(T, k)]
end

"A type or a parameter as text, with or without the paths of modules."
function spelled(@nospecialize(T), is_full::Bool)::String
    T isa TypeVar && return String(T.name)
    T isa Symbol && return repr(T)
    T isa Union{Int,Float64,Bool} && return string(T)
    parts = String[spelled(each, is_full) for each in type_parts(T)]
    listed = join(parts, ", ")
    (T isa Union || T === Union{}) && return "Union{$listed}"
    T isa Tuple && return length(parts) == 1 ? "($listed,)" : "($listed)"
    T isa Core.TypeofVararg && return string(is_full ? "Core." : "", "Vararg{$listed}")
    if T isa UnionAll
        lower = T.var.lb === Union{} ? "" : spelled(T.var.lb, is_full) * "<:"
        upper = isempty(lower) && T.var.ub === Any ? "" : "<:" * spelled(T.var.ub, is_full)
        return "$(parts[2]) where $lower$(parts[1])$upper"
    end
    T isa DataType || return string(spelled(typeof(T), is_full), '(', T isa Real && isempty(parts) ? string(T) : listed, ')')
    prefix = is_full ? module_path(parentmodule(T)) * "." : ""
    T <: Function && startswith(String(nameof(T)), '#') && isempty(parts) && return "typeof($prefix$(function_name(T)))"
    if !is_full && T <: Union{Vector,Matrix}
        return string(T <: Vector ? "Vector{" : "Matrix{", parts[1], '}')
    elseif !is_full && T <: NamedTuple && isconcretetype(T) && fieldcount(T) > 0
        members = String[string(fieldname(T, k), "::", spelled(fieldtype(T, k), false)) for k in 1:fieldcount(T)]
        return "@NamedTuple{$(join(members, ", "))}"
    end
    return isempty(parts) && T !== Tuple{} ? string(prefix, nameof(T)) : string(prefix, type_name(T), '{', listed, '}')
end

function short_text(@nospecialize(T))
    text = spelled(T, false)
    return length(text) <= MAX_TYPE_TEXT ? text : first(text, MAX_TYPE_TEXT - 1) * "…"
end

struct TypeTable
    entries::Vector{Any}
    ids::IdDict{Any,Int}
    ids_by_json::Dict{Vector{UInt8},Int}  # This finds the types that a store has already.
end

json_bytes(@nospecialize(value)) = take!(write_json(IOBuffer(), value))

TypeTable(entries::Vector{Any}=Any[]) =
    TypeTable(entries, IdDict{Any,Int}(), Dict{Vector{UInt8},Int}(json_bytes(entry) => id - 1 for (id, entry) in enumerate(entries)))

"The index of a type in the table, from 0. It is added, after its parts, if it is new."
function type_id!(table::TypeTable, @nospecialize(T))::Int
    T isa NodeType && T.element === nothing && isempty(T.uplo) && isempty(T.details) && return type_id!(table, T.type)
    haskey(table.ids, T) && return table.ids[T]
    entry = type_entry!(table, T)
    return table.ids[T] = get!(() -> length(push!(table.entries, entry)) - 1, table.ids_by_json, json_bytes(entry))
end

function type_entry!(table::TypeTable, @nospecialize(T))
    entry = Object()
    entry["text"] = encode_text(short_text(T isa NodeType ? T.type : T))
    if T isa NodeType
        entry["kind"], entry["type"] = "refined", type_id!(table, T.type)
        T.element === nothing || (entry["element"] = type_id!(table, T.element))
        isempty(T.uplo) || (entry["uplo"] = T.uplo)
        isempty(T.details) || (entry["parameters"] = Any[type_id!(table, each) for each in T.details])
        return entry
    end
    parts = Any[type_id!(table, each) for each in type_parts(T)]
    isempty(parts) || (entry["parameters"] = parts)
    if T isa DataType
        entry["kind"], entry["module"], entry["name"] = "type", module_path(parentmodule(T)), encode_text(type_name(T))
    elseif T isa Core.TypeofVararg
        entry["kind"], entry["module"], entry["name"] = "type", "Core", "Vararg"
    elseif T isa TypeVar
        entry["kind"], entry["name"] = "typevar", encode_text(String(T.name))
    elseif T isa Union{Type,Tuple}
        entry["kind"] = T isa Tuple ? "tuple" : T isa UnionAll ? "unionall" : "union"
    else
        entry["kind"], entry["type"] = "value", type_id!(table, typeof(T))
        if T isa Union{Symbol,Bool,Base.BitInteger,Base.IEEEFloat}
            entry["value"] = encode(T)
        elseif isprimitivetype(typeof(T))
            entry["value"] = "\$bytes:" * base64encode(bytes_of(T))
        elseif !isempty(parts)
            entry["fields"] = Any[encode_text(string(name)) for name in fieldnames(typeof(T))]
        end
    end
    return entry
end
