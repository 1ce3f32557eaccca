# Define stand-ins for the user's types, as exporting/stand_ins.py describes them.
#
# Names from the store become symbols in fixed definitions. They are never parsed, so no code from a store runs.

# A store does not record supertypes, nor does a JLD2 file. So the abstract types form one chain, and every other type
# comes below it. Then any value fits any container.
const LOWEST_SUPERTYPE = Ref{Any}(Any)
const STAND_IN_MODULES = Dict{String,Module}("Main" => Main)

"The module with this full name, made if need be. Returns `nothing` for one of a real package."
function stand_in_module(path::AbstractString)
    haskey(STAND_IN_MODULES, path) && return STAND_IN_MODULES[path]
    outer..., last = rsplit(path, '.'; limit=2)
    name = Symbol(last)
    isempty(outer) && any(each -> nameof(each) === name, Base.loaded_modules_array()) && return nothing
    parent = isempty(outer) ? Base.__toplevel__ : stand_in_module(only(outer))
    parent === nothing && return nothing
    return STAND_IN_MODULES[path] = Core.eval(parent, :(baremodule $name end))
end

"Define a type. `details` are a primitive type's bits, or the name and the type of each field in turn."
function define_stand_in(kind::String, path::String, name::String, parameter_count::String, details::String...)
    symbol, parameters = Symbol(name), [gensym() for _ in 1:parse(Int, parameter_count)]
    head = isempty(parameters) ? symbol : :($symbol{$(parameters...)})
    kind == "abstract" || (head = :($head <: $(LOWEST_SUPERTYPE[])))
    definition = if kind in ("abstract", "supertype")
        :(abstract type $head end)
    elseif kind == "primitive"
        :(primitive type $head $(parse(Int, only(details))) end)
    else
        fields = [:($(Symbol(details[k]))::$(getglobal(Core, Symbol(details[k+1])))) for k in 1:2:length(details)]
        # A constructor that sets no field lets any of them be unassigned.
        new = isempty(parameters) ? :new : :(new{$(fill(Any, length(parameters))...)})
        kind == "mutable" && push!(fields, :($symbol() = $new()))
        Expr(:struct, kind == "mutable", head, Expr(:block, fields...))
    end
    try
        home = stand_in_module(path)
        home === nothing && return
        Core.eval(home, definition)
        defined = Core.eval(home, symbol)
        kind == "supertype" && (LOWEST_SUPERTYPE[] = isempty(parameters) ? defined : defined{fill(Any, length(parameters))...})
    catch error
        # Julia refuses the name. Restoring then warns that the type is not defined.
        error isa Union{ErrorException,ArgumentError} || rethrow()
    end
    return
end
