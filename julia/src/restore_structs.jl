# Making structs, dictionaries and sets from restored values. As in JLD2, no constructor of a struct runs.

"`T` if a record with the fields `names` can be one, or `nothing` if the record is to be a plain tuple or NamedTuple."
function struct_type(node::Node, @nospecialize(T), names::Vector{String})
    (T === Any || (T <: Union{Tuple,NamedTuple} && !isconcretetype(T))) && return nothing
    is_plain_struct(T) || throw(UnfitType(T, "is not a struct with all its parameters"))
    own = String[string(name) for name in fieldnames(T)]
    # Older versions of JLD2 do not write a field of a singleton type.
    names ⊆ own && all(k -> own[k] in names || Base.issingletontype(fieldtype(T, k)), eachindex(own)) ||
        throw(UnfitType(T, "has the fields ($(join(own, ", "))), but the store has ($(join(names, ", ")))"))
    return T
end

"For each field of `T`, its index in `names`, or `nothing`."
field_positions(@nospecialize(T), names::Vector{String}) = indexin(String[string(name) for name in fieldnames(T)], names)

in_field_order(@nospecialize(T), names::Vector{String}, values::Vector{Any}) =
    Any[at === nothing ? fieldtype(T, k).instance : values[at] for (k, at) in enumerate(field_positions(T, names))]

@noinline throw_unfit_field(@nospecialize(T), k::Int) =
    throw(UnfitType(T, "has a field $(fieldname(T, k)) of type $(fieldtype(T, k)), which the stored values are not"))

function new_immutable(@nospecialize(T), values::Vector{Any})
    assigned = something(findlast(value -> value !== undef, values), 0)
    may_be_unassigned(T, assigned + 1) || throw_unfit_field(T, assigned + 1)
    for k in 1:assigned
        values[k] isa fieldtype(T, k) || throw_unfit_field(T, k)
    end
    return new_struct(T, resize!(values, assigned))
end

new_mutables(::Type{T}, count::Int) where {T} = T[new_mutable(T) for _ in 1:count]

@inline function set_field!(object::T, k::Int, value) where {T}
    value === undef && may_be_unassigned(T, k) && return
    value isa fieldtype(T, k) || throw_unfit_field(T, k)
    set_nth_field!(object, k, value)
end

set_column!(objects::Vector, k::Int, column::Vector) = foreach((object, value) -> set_field!(object, k, value), objects, column)

"A `T` for each row of `columns`, which are in the order of its fields and have their types."
@generated function new_immutables(::Type{T}, columns::Tuple, count::Int) where {T}
    row = Expr(:new, T, (:(columns[$k][i]) for k in 1:fieldcount(T))...)
    return quote
        rows = Vector{T}(undef, count)
        for i in 1:count
            rows[i] = $row
        end
        rows
    end
end

"An empty dictionary or set of the type `T`, or of the type `default` if the store names none."
function new_collection(r::Restoration, node::Node, @nospecialize(T), @nospecialize(default))
    chosen = T === Any || role(node) == "group" ? default : T
    made = chosen <: (default <: AbstractSet ? AbstractSet : AbstractDict) ? attempt(chosen) : nothing
    made isa chosen && applicable(empty!, made) || throw(UnfitType(T, "cannot be rebuilt from its entries"))
    role(node) == "group" && push!(r.groups, made)
    return made
end

"Add the entries at `rows` to a dictionary, or to a set if `values` is `nothing`."
function insert_entries!(collection, keys::Vector, values::Union{Nothing,Vector}, rows::AbstractUnitRange)
    for i in rows
        fits = values === nothing ? keys[i] isa eltype(collection) : keys[i] isa keytype(collection) && values[i] isa valtype(collection)
        fits || throw(UnfitType(typeof(collection), "cannot hold the stored entries"))
        values === nothing ? push!(collection, keys[i]) : setindex!(collection, values[i], keys[i])
    end
end
