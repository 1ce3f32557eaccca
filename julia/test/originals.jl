# The values that the corpus was made from, and a comparison that goes by type, value and sharing.

using LinearAlgebra

const PACKAGES = (:CategoricalArrays, :DataFrames, :InlineStrings, :OffsetArrays, :OrderedCollections, :PooledArrays, :SentinelArrays)

# Their values are tested too if they are on the load path.
const HAS_PACKAGES = all(name -> Base.find_package(String(name)) !== nothing, PACKAGES)
const NEEDS_PACKAGES = r"^(dataframe|namedtuple_results|frames_in_graph|iostream/df|names_awkward/table|dict_keys/ordered|meaning/(table|offset)|wrappers/offset|types/unanswered|twins/\w+/(pruned|.*ordered))"
is_available(path) = !contains(path, r"^(static_arrays|graphs)") && (HAS_PACKAGES || !contains(path, NEEDS_PACKAGES))

"Stands in for what a package would make, so that the other values of a script can be made."
stand_in(arguments...; keywords...) = Dict{Any,Any}()

"Stands in for a JLD2 file."
struct Recorder
    variables::Vector{Pair{String,Any}}
end

Base.setindex!(file::Recorder, @nospecialize(value), name::String) = push!(file.variables, Pair{String,Any}(name, value))

const RECORDED = Dict{String,Recorder}()

record_into(action, path, mode) = action(get!(RECORDED, first(splitext(basename(path))), Recorder([])))
record(path, compress=false; variables...) = record_into(file -> foreach(((name, value),) -> file[String(name)] = value, variables), path, "w")

"Run one of the corpus's scripts in the module `into`, with stand-ins for JLD2 and for the packages that are lacking."
function run_script(into::Module, path::String)
    Core.eval(into, :(using Dates, LinearAlgebra, Random, SparseArrays))
    Core.eval(into, :(const jldsave, jldopen = $record, $record_into))
    into === Main || Core.eval(into, :(const ARGS = [""]))
    if HAS_PACKAGES
        foreach(name -> Core.eval(into, :(using $name)), PACKAGES)
    else
        foreach(name -> Core.eval(into, :(const $name = $stand_in)), (:DataFrame, :categorical, :metadata!, :OffsetArray, :OrderedSet))
        Core.eval(into, :(const OrderedDict = Dict))
    end
    # These statements call JLD2 itself, or define a method for a package's type.
    is_kept(part) = !(Meta.isexpr(part, (:(=), :call)) && contains(string(part), HAS_PACKAGES ? r"^(dataset = )?JLD2\." : r"^(dataset = )?JLD2\.|^plain\(wrapper::Offset"))
    pruned(part) = part isa Expr ? Expr(part.head, map(pruned, part.head === :block ? filter(is_kept, part.args) : part.args)...) : part
    for part in Meta.parseall(read(joinpath(FOLDER, "corpus", path), String)).args
        part isa Expr && !(part.head in (:using, :if)) && is_kept(part) && Core.eval(into, pruned(part))
    end
end

# The corpus names its types `Main.Track` and so on.
run_script(Main, "make_fixtures.jl")

available(name, variables) = Pair{String,Any}[each for each in variables if is_available("$name/$(each.first)")]

"The name and the variables of each file at the top of the corpus."
originals() = [each.name => available(each.name, as_variables(each.build())) for each in FIXTURES if is_available(each.name)]

"Where `got` first differs from `want` in type, value or sharing, or `nothing`."
function difference(@nospecialize(got), @nospecialize(want))
    pending, got_for, want_for = Any[(got, want, "")], IdDict(), IdDict()
    while !isempty(pending)
        a, b, path = pop!(pending)
        typeof(a) === typeof(b) || return "$path is a $(typeof(a)), not a $(typeof(b))"
        is_leaf = isbits(b) || b isa Union{Number,AbstractString,Symbol,Type,Module}
        if ismutable(b) && !is_leaf
            is_new = !haskey(got_for, b)
            get!(got_for, b, a) === a && get!(want_for, a, b) === b || return "$path is shared differently"
            is_new || continue
        end
        if b isa Array && !isbitstype(eltype(b))
            size(a) == size(b) && all(i -> isassigned(a, i) == isassigned(b, i), eachindex(b)) || return "$path has other elements"
            append!(pending, Any[(a[i], b[i], "$path[$i]") for i in eachindex(b) if isassigned(b, i)])
        elseif b isa AbstractDict
            issetequal(keys(a), keys(b)) || return "$path has other keys"
            append!(pending, Any[(a[key], b[key], "$path[$key]") for key in keys(b)])
        elseif b isa AbstractSet && ismutabletype(eltype(b))
            push!(pending, (map(set -> sort!(collect(set); by=item -> getfield(item, 1)), (a, b))..., path))
        elseif is_leaf || b isa Union{AbstractArray,AbstractSet}
            a === b || isequal(a, b) || return "$path is $a, not $b"
        elseif nameof(typeof(b)) in (:DataFrame, :SubDataFrame)
            parts(frame) = Any[names(frame), metadata(frame), colmetadata(frame), eachcol(frame)...]
            push!(pending, (parts(a), parts(b), path))
        else
            all(k -> isdefined(a, k) == isdefined(b, k), 1:nfields(b)) || return "$path has other fields"
            append!(pending, Any[(getfield(a, k), getfield(b, k), "$path.$k") for k in 1:nfields(b) if isdefined(b, k)])
        end
    end
    return nothing
end
