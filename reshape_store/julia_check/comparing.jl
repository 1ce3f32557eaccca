# What JLD2 loaded (`want`) against what ReshapeStore gives (`got`). Numbers must agree in type and in every bit.

struct Difference <: Exception
    cause::String
    path::Vector{String}  # Filled in on the way out.
end

struct Walk
    is_partial::Bool  # Whether the store may lack members.
    above::Vector{Any}  # The objects that hold the one being compared.
end

shown(@nospecialize(x)) =
    x isa AbstractArray ? "an array of size $(size(x))" : first(repr(x; context=:limit => true), 80)

@noinline differ(@nospecialize(want), @nospecialize(got)) =
    throw(Difference("JLD2.jl loads $(shown(want)), and the store has $(shown(got))", String[]))

"Call `action`. `spell` gives the step that a difference adds to its path."
@inline function within(action, spell)
    try
        action()
    catch error
        error isa Difference && pushfirst!(error.path, spell())
        rethrow()
    end
end

function compare(walk::Walk, want, got)
    got isa ReshapeStore.Description && return has_no_data(walk, want) || differ(want, got)
    push!(walk.above, want)
    try
        compare_values(walk, meaning(want), got)
    finally
        pop!(walk.above)
    end
end

has_no_data(walk::Walk, want) =
    want isa Union{Function,Type,TypeVar,Module,Expr,JLD2.ReconstructedSingleton,JLD2.UnknownType} ||
    any(each -> each === want, walk.above)

const Leaf = Union{Base.BitInteger,Bool,Base.IEEEFloat,ComplexF32,ComplexF64,Char,Symbol,Date,DateTime,Time,
                   Missing,Nothing,UndefInitializer}

compare_values(::Walk, want::Leaf, got) = want === got || differ(want, got)
compare_values(::Walk, want::BigInt, got) = got isa BigInt && want == got || differ(want, got)
compare_values(::Walk, want::BigFloat, got) =
    got isa BigFloat && isequal(want, BigFloat(got; precision=precision(want))) || differ(want, got)
compare_values(walk::Walk, want::AbstractString, got) =
    got isa String ? want == got || differ(want, got) : compare_fields(walk, want, got)
compare_values(::Walk, want::JLD2.ReconstructedPrimitive, got) = same_bits(want.val, got) || differ(want, got)
compare_values(walk::Walk, want, got) =
    isprimitivetype(typeof(want)) ? same_bits(want, got) || differ(want, got) : compare_fields(walk, want, got)

bytes_of(x) = reinterpret(UInt8, [x])
same_bits(want, got) = got isa AbstractVector{UInt8} ? bytes_of(want) == got : isbits(got) && bytes_of(want) == bytes_of(got)

function compare_values(walk::Walk, want::AbstractArray, got)
    ndims(want) == 0 && return compare(walk, element(want, 1), got)
    # JLD2 gives the pairs of an old file's dictionary, if it lacks their types.
    want isa Vector{<:Pair} && got isa AbstractDict && return compare_entries(walk, want, got)
    # An array type that the converter does not know is stored as its fields.
    got isa AbstractArray || return compare_fields(walk, want, got)
    size(want) == size(got) || differ(want, got)
    issparse(got) && return issparse(want) ? compare(walk, findnz(want), findnz(got)) : differ(want, got)
    for (i, item) in zip(eachindex(want), got)
        wanted = element(want, i)
        wanted isa Leaf && wanted === item && continue
        within(() -> compare(walk, wanted, item), () -> "[$(join(Tuple(CartesianIndices(want)[i]), ", "))]")
    end
end

function compare_values(walk::Walk, want::Tuple, got)
    got isa NamedTuple && return compare_fields(walk, want, got)
    got isa Union{Tuple,AbstractVector} && length(want) == length(got) || differ(want, got)
    foreach(i -> within(() -> compare(walk, want[i], got[i]), () -> "[$i]"), eachindex(want))
end

function compare_fields(walk::Walk, want, got)
    got isa Union{NamedTuple,Pair,Complex,Rational} && !(want isa Array) || differ(want, got)
    names = field_names(want)
    for name in names
        key = name isa Symbol ? name : Symbol(name)
        hasfield(typeof(got), key) || (walk.is_partial ? continue : lacking("the field $name"))
        within(() -> compare(walk, field(want, name), getfield(got, key)), () -> ".$name")
    end
    for key in fieldnames(typeof(got))
        any(name -> key === (name isa Symbol ? name : Symbol(name)), names) || surplus("the field $key")
    end
end

lacking(what::String) = throw(Difference("JLD2.jl loads $what, which the store lacks", String[]))
surplus(what::String) = throw(Difference("the store has $what, which JLD2.jl does not load", String[]))

function compare_values(walk::Walk, want::Union{JLD2.JLDFile,JLD2.Group}, got)
    got isa AbstractDict || differ("a group", got)
    ours, theirs = Set(keys(got)), keys(want)
    foreach(name -> surplus(repr(name)), setdiff(ours, theirs))
    for name in theirs
        name in ours || (walk.is_partial ? continue : lacking(repr(name)))
        within(() -> compare(walk, loaded(want, name), got[name]), () -> "/$name")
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

"Keys need not be `isequal` on the two sides, since a struct comes back as a NamedTuple."
function compare_entries(walk::Walk, want, got)
    unmatched = Dict{UInt,Vector{Any}}()
    foreach(entry -> push!(get!(Vector{Any}, unmatched, fingerprint(entry.first)), entry), got)
    for (key, value) in want
        near = get(Vector{Any}, unmatched, fingerprint(key))
        alike = findall(entry -> agree(walk, key, entry.first), near)
        isempty(alike) && (walk.is_partial ? continue : lacking("the key $(shown(key))"))
        # Mutable keys may be alike, and then the values tell them apart.
        best = length(alike) == 1 ? 1 : findfirst(at -> agree(walk, value, near[at].second), alike)
        entry = popat!(near, alike[something(best, 1)])
        within(() -> compare(walk, value, entry.second), () -> "[$(shown(key))]")
    end
    foreach(entry -> surplus("the key $(shown(entry.first))"), Iterators.flatten(values(unmatched)))
end

function agree(walk::Walk, want, got)
    try
        compare(walk, want, got)
        return true
    catch error
        return error isa Difference ? false : rethrow()
    end
end

"A hash that a key has on both sides. It looks only a few levels down, so that a cycle ends."
function fingerprint(key, depth::Int=2)::UInt
    x = meaning(key)
    x isa Union{Function,Type,Module,Expr,ReshapeStore.Description,JLD2.ReconstructedSingleton} && return 0
    x isa JLD2.ReconstructedPrimitive && return hash(bytes_of(x.val))
    x isa Union{AbstractString,Symbol,BigInt} && return hash(x)
    isprimitivetype(typeof(x)) && return hash(bytes_of(x))
    (depth == 0 || x isa Union{AbstractDict,AbstractSet,BigFloat}) && return 0
    parts = x isa AbstractArray ? (element(x, i) for i in eachindex(x)) : (field(x, name) for name in field_names(x))
    return foldl((sum, part) -> 31sum + fingerprint(part, depth - 1), parts; init=UInt(0))
end
