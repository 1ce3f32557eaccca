# The values that the corpus was made from, and a comparison that goes by type, value and sharing.

using LinearAlgebra

# The corpus names its types `Main.Track` and so on, so its script's definitions are run here. Those that need JLD2
# or another package are left out.
const OrderedDict = Dict
for definition in Meta.parseall(read(joinpath(FOLDER, "corpus", "make_fixtures.jl"), String)).args
    definition isa Expr && !(definition.head in (:using, :if)) || continue
    is_jld2_method = Meta.isexpr(definition, :(=)) && startswith(string(definition.args[1]), "JLD2.")
    is_jld2_method || Core.eval(Main, definition)
end

const NEEDS_PACKAGES = r"^(dataframe|namedtuple_results|names_awkward|iostream|static_arrays|graphs|compress)"

"The name and the variables of each corpus file that needs only Julia's standard libraries."
originals() = [each.name => as_variables(each.build()) for each in FIXTURES if !contains(each.name, NEEDS_PACKAGES)]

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
        elseif is_leaf || b isa Union{AbstractArray,AbstractSet}
            isequal(a, b) || return "$path is $a, not $b"
        else
            all(k -> isdefined(a, k) == isdefined(b, k), 1:nfields(b)) || return "$path has other fields"
            append!(pending, Any[(getfield(a, k), getfield(b, k), "$path.$k") for k in 1:nfields(b) if isdefined(b, k)])
        end
    end
    return nothing
end
