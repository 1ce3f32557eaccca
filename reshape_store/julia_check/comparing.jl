# Compare what JLD2 loads (`want`) with what ReshapeStore gives (`got`). Numbers must agree in type and in every bit.

struct Difference <: Exception
    cause::String
    path::Vector{String}  # Filled in as the exception propagates.
end

struct Walk
    is_partial::Bool  # Whether the store may lack members.
    ancestors::Vector{Any}  # The objects that hold the one being compared.
    seen::Base.IdSet{Any}  # The pairs of shared objects that have been compared, or are in `pending`.
    pending::Vector{Tuple{Any,Any}}  # Objects of a graph. They wait here, so that a chain needs no recursion.
    partners::IdDict{Any,Any}  # Each struct of a graph in the source, and its object in the store, both ways.
    outer::Union{Walk,Nothing}  # The walk for which this one tries whether two keys agree.
end

Walk(is_partial::Bool, outer=nothing) = Walk(is_partial, outer === nothing ? [] : outer.ancestors, Base.IdSet{Any}(), [], IdDict(), outer)

has_seen(walk::Walk, pair::Tuple) = pair in walk.seen || (walk.outer !== nothing && has_seen(walk.outer, pair))
has_partner(walk::Walk, object) = haskey(walk.partners, object) || (walk.outer !== nothing && has_partner(walk.outer, object))

# Remembering smaller arrays would cost more than comparing them again.
const MIN_REMEMBERED_LENGTH = 1000

shown(@nospecialize(x)) =
    x isa AbstractArray ? "an array of size $(size(x))" :
    x isa JLD2.ReconstructedMutable ? "a $(full_name(x))" :  # Showing its fields could follow a cycle.
    first(repr(x; context=:limit => true), 80)

@noinline throw_difference(@nospecialize(want), @nospecialize(got)) =
    throw(Difference("JLD2.jl loads $(shown(want)), and the store has $(shown(got))", String[]))

"Call `action`. If it finds a difference, put the result of `path_step()` in front of the difference's path."
@inline function within(action, path_step)
    try
        action()
    catch error
        error isa Difference && pushfirst!(error.path, path_step())
        rethrow()
    end
end

function compare(walk::Walk, want, got)
    got isa ReshapeStore.CategoricalValue && return compare(walk, want, got.value)
    got isa ReshapeStore.Description && return has_no_data(walk, want) && has_name(want, got.text) || throw_difference(want, got)
    got isa ReshapeStore.Wrapper && compare_types(want, got)
    got isa ReshapeStore.Handle && return postpone(walk, want, got)
    is_remembered = got isa ReshapeStore.Group || (want isa Array && length(want) >= MIN_REMEMBERED_LENGTH)
    is_remembered && (want, got) in walk.seen && return
    # A group may hold itself. An array is remembered only once it is known to agree.
    got isa ReshapeStore.Group && push!(walk.seen, (want, got))
    compare_contents(walk, want, got)
    is_remembered && push!(walk.seen, (want, got))
end

function compare_contents(walk::Walk, want, got)
    push!(walk.ancestors, want)
    try
        compare_values(walk, represented(want), ReshapeStore.unwrap(got))
    finally
        pop!(walk.ancestors)
    end
end

"Have `compare_pending` compare an object of a graph, unless this pair was met before."
function postpone(walk::Walk, want, got)
    has_seen(walk, (want, got)) && return
    # JLD2 reads an array on a cycle more than once, so only the identity of structs can be checked.
    if want isa JLD2.ReconstructedMutable && got isa ReshapeStore.Reference
        has_partner(walk, want) && throw(Difference("JLD2.jl loads one object where the store has two", String[]))
        has_partner(walk, got) && throw(Difference("JLD2.jl loads two objects where the store has one", String[]))
        walk.partners[want], walk.partners[got] = got, want
    end
    push!(walk.seen, (want, got))
    push!(walk.pending, (want, got))
end

function compare_pending(walk::Walk)
    while !isempty(walk.pending)
        want, got = pop!(walk.pending)
        within(() -> compare_contents(walk, want, got), () -> " -> " * sprint(show, got; context=:is_inside_handle => true))
    end
end

"Compare one variable. What the walk remembers of it is dropped, so that only one variable is in memory."
function compare_variable(walk::Walk, want, got)
    want isa Union{JLD2.JLDFile,JLD2.Group} && return compare(walk, want, got)
    inner = Walk(walk.is_partial)
    compare(inner, want, got)
    compare_pending(inner)
    empty!(PLACEHOLDERS)
end

"The name of a type or a function, without its module and its parameters."
bare_name(text::AbstractString) = last(split(first(split(text, '{')), '.'))

function compare_types(want, got)
    want isa Union{Tuple,NamedTuple} && return
    name, stored = want isa Placeholder ? name_of(want) : nameof(typeof(want)), ReshapeStore.typename(got)
    String(name) == bare_name(stored) || throw(Difference("JLD2.jl loads a $name, and the store has a $stored", String[]))
end

"Whether the store's text for a function, a type or a module has its name. That of anything else is not checked."
has_name(want::Union{Function,DataType}, text::String) =
    want isa Type{<:Union{JLD2.UnknownType,Placeholder}} || occursin(lstrip(String(nameof(want)), '#'), text)
# JLD2 makes an empty module, named after the path, for one that it cannot find.
has_name(want::Module, text::String) = endswith(text, chopsuffix(String(nameof(want)), "_dummy"))
has_name(want, text::String) = true

"Whether a store can only describe this value: it is code, a type, or a reference to an object that holds it."
has_no_data(walk::Walk, want) =
    want isa Union{Function,Type,TypeVar,Module,Expr,JLD2.ReconstructedSingleton,JLD2.UnknownType} ||
    any(each -> each === want, walk.ancestors)

const Leaf = Union{Base.BitInteger,Bool,Base.IEEEFloat,ComplexF32,ComplexF64,Char,Symbol,Date,DateTime,Time,
                   Missing,Nothing,UndefInitializer}

compare_values(::Walk, want::Leaf, got) = want === got || throw_difference(want, got)
compare_values(::Walk, want::BigInt, got) = got isa BigInt && want == got || throw_difference(want, got)
compare_values(::Walk, want::BigFloat, got) =
    got isa BigFloat && isequal(want, BigFloat(got; precision=precision(want))) || throw_difference(want, got)
compare_values(walk::Walk, want::AbstractString, got) =
    got isa String ? want == got || throw_difference(want, got) : compare_fields(walk, want, got)
compare_values(::Walk, want::JLD2.ReconstructedPrimitive, got) = same_bits(want.val, got) || throw_difference(want, got)
compare_values(walk::Walk, want, got) =
    isprimitivetype(typeof(want)) ? same_bits(want, got) || throw_difference(want, got) : compare_fields(walk, want, got)

bytes_of(x) = reinterpret(UInt8, [x])
same_bits(want, got) = got isa AbstractVector{UInt8} ? bytes_of(want) == got : isbits(got) && bytes_of(want) == bytes_of(got)

function compare_values(walk::Walk, want::AbstractArray, got)
    ndims(want) == 0 && return compare(walk, element(want, 1), got)
    # JLD2 gives the pairs of an old file's dictionary, if it lacks their types.
    want isa Vector{<:Pair} && got isa AbstractDict && return compare_entries(walk, want, got)
    # An array type that the converter does not know is stored as its fields.
    got isa AbstractArray || return compare_fields(walk, want, got)
    size(want) == size(got) || throw_difference(want, got)
    axes(want) == axes(got) || throw(Difference("JLD2.jl loads indices from $(first.(axes(want))), and the store has them from $(first.(axes(got)))", String[]))
    issparse(got) && return compare_sparse(walk, want, got)
    for (i, k) in zip(eachindex(want), eachindex(got))
        wanted = element(want, i)
        item = wanted === undef && !isassigned(got, k) ? undef : got[k]
        wanted isa Leaf && wanted === item && continue
        within(() -> compare(walk, wanted, item), () -> "[$(join(Tuple(CartesianIndices(want)[i]), ", "))]")
    end
end

compare_sparse(walk::Walk, want::AbstractSparseArray, got) = compare(walk, findnz(want), findnz(got))

"Compare a wrapper of a sparse array, such as its adjoint, wherever either side has an entry."
function compare_sparse(walk::Walk, want, got)
    issparse(parent(want)) || throw_difference(want, got)
    for entries in (sparse(want), got), index in zip(Base.front(findnz(entries))...)
        within(() -> compare(walk, want[index...], got[index...]), () -> "[$(join(index, ", "))]")
    end
end

function compare_values(walk::Walk, want::Tuple, got)
    got isa NamedTuple && return compare_fields(walk, want, got)
    got isa Union{Tuple,AbstractVector} && length(want) == length(got) || throw_difference(want, got)
    foreach(i -> within(() -> compare(walk, want[i], got[i]), () -> "[$i]"), eachindex(want))
end

function compare_fields(walk::Walk, want, got)
    # JLD2 gives the fields of an ordered dictionary whose type has changed since the file was written.
    if got isa ReshapeStore.OrderedDict && want isa Placeholder && (:keys, :vals) ⊆ Symbol.(field_names(want))
        return compare_entries(walk, map(Pair, field(want, :keys), field(want, :vals)), got)
    end
    got isa Union{NamedTuple,Pair,Complex,Rational} && !(want isa Array) || throw_difference(want, got)
    names = field_names(want)
    for name in names
        key = name isa Symbol ? name : Symbol(name)
        hasfield(typeof(got), key) || (walk.is_partial ? continue : throw_missing("the field $name"))
        within(() -> compare(walk, field(want, name), getfield(got, key)), () -> ".$name")
    end
    for key in fieldnames(typeof(got))
        any(name -> key === (name isa Symbol ? name : Symbol(name)), names) || throw_extra("the field $key")
    end
end

throw_missing(what::String) = throw(Difference("JLD2.jl loads $what, which the store lacks", String[]))
throw_extra(what::String) = throw(Difference("the store has $what, which JLD2.jl does not load", String[]))

function compare_values(walk::Walk, want::Union{JLD2.JLDFile,JLD2.Group}, got)
    got isa AbstractDict || throw_difference("a group", got)
    ours, theirs = Set(keys(got)), keys(want)
    foreach(name -> throw_extra(repr(name)), setdiff(ours, theirs))
    for name in theirs
        name in ours || (walk.is_partial ? continue : throw_missing(repr(name)))
        within(() -> compare_variable(walk, loaded(want, name), got[name]), () -> "/$name")
    end
end

function loaded(group, name::String)
    try
        return group[name]
    catch error
        advice = "it may need the packages that define its types"
        throw(Difference("JLD2.jl cannot load it ($(first_line(error))); $advice", String[]))
    end
end

function compare_values(walk::Walk, want::AbstractDict, got)
    got isa AbstractDict || return compare_fields(walk, want, got)
    compare_entries(walk, want, got)
end

function compare_values(walk::Walk, want::AbstractSet, got)
    got isa AbstractSet || return compare_fields(walk, want, got)
    compare_entries(walk, (item => nothing for item in want), (item => nothing for item in got))
end

"Compare two collections of pairs in any order. Keys need not be `isequal`, since a struct comes back as a NamedTuple."
function compare_entries(walk::Walk, want, got)
    unmatched = Dict{UInt,Vector{Any}}()
    foreach(entry -> push!(get!(Vector{Any}, unmatched, fingerprint(entry.first)), entry), got)
    for (key, value) in want
        near = get(Vector{Any}, unmatched, fingerprint(key))
        alike = findall(entry -> agree(walk, key, entry.first), near)
        isempty(alike) && (walk.is_partial ? continue : throw_missing("the key $(shown(key))"))
        # Mutable keys may be alike, and then the values tell them apart.
        best = length(alike) == 1 ? 1 : findfirst(at -> agree(walk, value, near[at].second), alike)
        entry = popat!(near, alike[something(best, 1)])
        key isa Leaf || compare(walk, key, entry.first)  # This pairs the objects in the keys.
        within(() -> compare(walk, value, entry.second), () -> "[$(shown(key))]")
    end
    foreach(entry -> throw_extra("the key $(shown(entry.first))"), Iterators.flatten(values(unmatched)))
end

function agree(walk::Walk, want, got)
    # A trial must leave no pairs behind, so it has a walk of its own.
    trial = Walk(walk.is_partial, walk)
    try
        compare(trial, want, got)
        compare_pending(trial)
        return true
    catch error
        return error isa Difference ? false : rethrow()
    end
end

"A hash that is equal for matching keys of the source and the store. It looks only a few levels down, so that a cycle ends."
function fingerprint(key, depth::Int=2)::UInt
    x = represented(ReshapeStore.unwrap(key))
    x isa Union{Function,Type,Module,Expr,ReshapeStore.Description,JLD2.ReconstructedSingleton} && return 0
    x isa JLD2.ReconstructedPrimitive && return hash(bytes_of(x.val))
    x isa Union{AbstractString,Symbol,BigInt} && return hash(x)
    isprimitivetype(typeof(x)) && return hash(bytes_of(x))
    (depth == 0 || x isa Union{AbstractDict,AbstractSet,BigFloat}) && return 0
    parts = x isa AbstractArray ? (element(x, i) for i in eachindex(x)) : (field(x, name) for name in field_names(x))
    return foldl((sum, part) -> 31sum + fingerprint(part, depth - 1), parts; init=UInt(0))
end
