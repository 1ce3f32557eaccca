# Finding the types that a store names among the loaded modules. Nothing is evaluated, and no package is loaded.

"A type of the source. `type` is `Any` if the store names none, and `nothing` if this session has none that fits."
struct SourceType
    type::Any
    element::Union{Nothing,SourceType}  # The type of an array's elements, where it is narrower than the declared one.
    uplo::Symbol
    details::Vector{Any}  # The `parameters` of a refined type, with `nothing` for each that is not defined.
end

SourceType(@nospecialize(type)) = SourceType(type, nothing, :U, Any[])

const UNTYPED = SourceType(Any)

"Thrown when the stored values do not fit this session's definition of `type`."
struct UnfitType <: Exception
    type::Any
    cause::String
end

"Thrown when a name in a type has no usable definition. The warning about it has been noted."
struct UnresolvedName <: Exception end

struct Resolver
    store::Store
    typemap::Dict{String,Any}
    unfit::IdDict{Any,String}  # The causes of the `UnfitType`s so far.
    resolved::Dict{Int,SourceType}
    warnings::Vector{String}
end

function throw_unresolved(resolver::Resolver, name::String, cause::String)
    push!(resolver.warnings, "$name $cause")
    throw(UnresolvedName())
end

"Call `action`, and return `default` if it meets a name that cannot be resolved."
function unless_unresolved(action, @nospecialize(default))
    try
        return action()
    catch error
        error isa UnresolvedName || rethrow()
        return default
    end
end

"What a full name such as `Main.Models.Agent` is bound to, or `nothing`."
function find_global(name::String)
    contains(name, '\0') && return nothing
    top, inner... = Symbol.(split(name, '.'))
    modules = Base.loaded_modules_array()
    index = findfirst(each -> nameof(each) === top, modules)
    found = top === :Main ? Main : index === nothing ? nothing : modules[index]
    for step in inner
        found = found isa Module && isdefined(found, step) ? getglobal(found, step) : nothing
    end
    return found
end

"The type of a node: of its value if it is one value, and otherwise of each row. Without one, `default`."
function node_type(resolver::Resolver, node::Node, default::SourceType=UNTYPED)
    haskey(node.attributes, "type_id") && return source_type(resolver, node.attributes["type_id"]::Int)
    return default
end

source_type(resolver::Resolver, id::Int)::SourceType = get!(resolver.resolved, id) do
    entry = type_entry(resolver.store, id)
    entry["kind"] == "refined" ||
        return SourceType(unless_unresolved(() -> resolve(resolver, id, Dict{Int,TypeVar}()), nothing))
    element = haskey(entry, "element") ? source_type(resolver, entry["element"]::Int) : nothing
    details = Any[source_type(resolver, each).type for each in integers(get(entry, "parameters", Any[]))]
    SourceType(source_type(resolver, entry["type"]::Int).type, element, Symbol(get(entry, "uplo", "U")), details)
end

# These keep their other members' types when one member's type is unknown.
const LOOSE_CONTAINERS = ("Core.Tuple", "Core.Pair", "Base.Dict", "Base.IdDict", "OrderedCollections.OrderedDict")

"The type, or the value of a type parameter, that an entry of the table of types stands for."
function resolve(resolver::Resolver, id::Int, variables::Dict{Int,TypeVar})
    entry = type_entry(resolver.store, id)
    kind, ids = entry["kind"]::String, integers(get(entry, "parameters", Any[]))
    parameters() = Any[resolve(resolver, each, variables) for each in ids]
    kind == "refined" && return resolve(resolver, entry["type"]::Int, variables)
    kind == "union" && return Union{parameters()...}
    kind == "tuple" && return Tuple(parameters())
    kind == "typevar" && return get(() -> TypeVar(Symbol(decode_text(entry["name"]::String)), parameters()...), variables, id)
    if kind == "unionall"
        isempty(ids) && return UnionAll
        variable = resolve(resolver, ids[1], delete!(copy(variables), ids[1]))
        return UnionAll(variable, resolve(resolver, ids[2], merge(variables, Dict(ids[1] => variable))))
    end
    kind == "value" && return parameter_value(resolver, entry, resolve(resolver, entry["type"]::Int, variables), parameters())
    name = string(decode_text(get(entry, "module", "Main")::String), '.', decode_text(entry["name"]::String))
    base = named(resolver, name)
    base isa Union{Type,Core.TypeofVararg} || throw_unresolved(resolver, name, "is not a type")
    name in LOOSE_CONTAINERS || return apply_parameters(resolver, name, base, parameters())
    loose = Any[unless_unresolved(() -> resolve(resolver, each, variables), Any) for each in ids]
    return apply_parameters(resolver, name, base, loose)
end

"What `name` stands for, by the typemap or else by its definition."
function named(resolver::Resolver, name::String)
    haskey(resolver.typemap, name) && return resolver.typemap[name]
    # Julia numbers these as it meets them, so the same name may be another function in this session.
    contains(name, r"#\d") && throw_unresolved(resolver, name, "is an anonymous function")
    found = find_global(name)
    return found === nothing ? throw_unresolved(resolver, name, "is not defined in any loaded module") : found
end

function apply_parameters(resolver::Resolver, name::String, @nospecialize(base), parameters::Vector{Any})
    is_complete = base !== Tuple && (isempty(parameters) || (haskey(resolver.typemap, name) && base isa DataType))
    type = try
        is_complete ? base : Core.apply_type(base, parameters...)
    catch error
        error isa Union{TypeError,ErrorException,ArgumentError} || rethrow()
        throw_unresolved(resolver, name, "has other parameters than in the store")
    end
    haskey(resolver.unfit, type) && throw_unresolved(resolver, name, resolver.unfit[type])
    return type
end

function parameter_value(resolver::Resolver, entry::Object, @nospecialize(T), parts::Vector{Any})
    value = get(entry, "value", nothing)
    T === Symbol && return Symbol(decode_text(value::String))
    if value isa String && startswith(value, "\$bytes:")
        bytes = base64decode(payload(value))
        isprimitivetype(T) && sizeof(T) == length(bytes) && return reinterpret(T, bytes)[1]
    elseif value !== nothing
        T <: Real && return decode_number(T, value)
    elseif is_plain_struct(T) && fieldcount(T) == length(parts) && all(map(isa, parts, fieldtypes(T)))
        return new_struct(T, parts)
    end
    throw_unresolved(resolver, string(T), "has changed")
end

"Whether any values of its fields' types make a valid `T`. Julia's own internals, such as `String`, are not such types."
is_plain_struct(@nospecialize(T)) =
    isconcretetype(T) && isstructtype(T) && !(T <: Union{BigInt,BigFloat}) &&
    (parentmodule(T) !== Core || T <: Union{Tuple,NamedTuple,Pair,Nothing,Expr,QuoteNode,LineNumberNode})

"The function, type or module whose full name is `text`. If there is none, the `Description` that `load` gives."
function named_value(resolver::Resolver, description::Description)
    text = description.text
    return unless_unresolved(description) do
        # A variable that Julia named, such as `#s1`, would start a comment.
        syntax = contains(text, '{') ? Meta.parse(replace(text, r"(?<![\w.\"])#(?=s\d)" => "_"); raise=false) : nothing
        found = syntax === nothing ? named(resolver, text) : interpret_type(resolver, text, syntax, Dict{Symbol,TypeVar}())
        found isa Union{Function,Type,Module} ? found : throw_unresolved(resolver, text, "is not a function, type or module")
    end
end

"The type that `syntax` spells. Only names, parameters, `where` and literals are understood, so no code can run."
function interpret_type(resolver::Resolver, text::String, @nospecialize(syntax), variables::Dict{Symbol,TypeVar})
    inner(part) = interpret_type(resolver, text, part, variables)
    syntax isa Union{Int,Float64,Bool} && return syntax
    syntax isa QuoteNode && syntax.value isa Symbol && return syntax.value
    syntax === :Union && return Union
    syntax isa Symbol && haskey(variables, syntax) && return variables[syntax]
    Meta.isexpr(syntax, :.) && return named(resolver, string(syntax))
    Meta.isexpr(syntax, :tuple) && return Tuple(map(inner, syntax.args))
    if Meta.isexpr(syntax, :curly)
        base, parameters = inner(syntax.args[1]), Any[inner(each) for each in syntax.args[2:end]]
        return base === Union && isempty(parameters) ? Union{} : apply_parameters(resolver, text, base, parameters)
    elseif Meta.isexpr(syntax, :where, 2)
        body, bound = syntax.args
        lower, name, upper = Meta.isexpr(bound, :comparison, 5) ? (inner(bound.args[1]), bound.args[3], inner(bound.args[5])) :
                             Meta.isexpr(bound, :<:, 2) ? (Union{}, bound.args[1], inner(bound.args[2])) : (Union{}, bound, Any)
        if name isa Symbol
            variable = TypeVar(name, lower, upper)
            return UnionAll(variable, interpret_type(resolver, text, body, merge(variables, Dict(name => variable))))
        end
    end
    throw_unresolved(resolver, text, "cannot be looked up without running code")
end
