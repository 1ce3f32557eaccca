# Converting a graph to the types that the caller asks for, with each object built once.

"The objects that one call of `load` with a type has built from handles."
struct GraphBuild
    built::IdDict{Tuple{Handle,Type},Any}
    unfilled::Vector{Tuple{Any,NamedTuple}}  # Mutable structs whose fields are not all set yet, and their stored fields.
    active::Vector{Tuple{Handle,Type}}  # The other objects that are being built, outermost first.
end

const MAX_BUILD_DEPTH = 100

"Thrown to have an object built from the top of the stack, before the one that needs it is tried again."
struct BuildFirst <: Exception
    key::Tuple{Handle,Type}
end

"Like `rebuild`, for a value that may hold handles. The depth of the recursion does not depend on that of the graph."
function rebuild_graph(::Type{T}, x) where {T}
    graph = GraphBuild(IdDict(), [], [])
    return task_local_storage(GraphBuild, graph) do
        result = build_in_steps(() -> rebuild(T, x), graph)
        while !isempty(graph.unfilled)
            made, stored = pop!(graph.unfilled)
            build_in_steps(() -> set_fields!(!is_leaf, made, stored), graph)
        end
        result
    end
end

"Call `action` until it succeeds, each time building first the objects that it found too deep."
function build_in_steps(action, graph::GraphBuild)
    waiting, seen = Tuple{Handle,Type}[], Base.IdSet{Tuple{Handle,Type}}()
    while true
        try
            isempty(waiting) && return action()
            build_object(last(waiting)...)
            pop!(waiting)
        catch error
            error isa BuildFirst || rethrow()
            error.key in seen && throw_cycle(error.key...)
            push!(seen, error.key)
            push!(waiting, error.key)
        end
    end
end

throw_cycle(handle::Handle, T::Type) = throw_mismatch(T, handle, ": it contains itself, and only a mutable struct can")

function build_object(handle::Handle, @nospecialize(T::Type))
    graph, key = task_local_storage(GraphBuild)::GraphBuild, (handle, T)
    return get!(graph.built, key) do
        stored = unwrap(handle)
        if stored isa NamedTuple && ismutabletype(T) && issetequal(keys(stored), fieldnames(T))
            made = new_mutable(T)
            # Set numbers and text now, because the type's `hash` may need them when the object becomes a key.
            set_fields!(is_leaf, made, stored)
            push!(graph.unfilled, (made, stored))
            return made
        end
        length(graph.active) < MAX_BUILD_DEPTH || throw(BuildFirst(key))
        push!(graph.active, key)
        try
            return rebuild(T, stored)
        finally
            pop!(graph.active)
        end
    end
end

is_leaf(@nospecialize(value)) = value isa Union{String,Symbol} || isbits(value)

"Set those fields of a mutable struct whose stored values satisfy `is_chosen`."
function set_fields!(is_chosen, made::T, stored::NamedTuple) where {T}
    for (i, name) in enumerate(fieldnames(T))
        value = stored[name]
        is_chosen(value) || continue
        if value !== undef
            set_nth_field!(made, i, rebuild_at(fieldtype(T, i), value, name))
        elseif !may_be_unassigned(T, i)
            throw_mismatch(T, stored, ": its field $name is unassigned")
        end
    end
end
