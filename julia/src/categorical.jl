# The elements of an ordered categorical array.

"""
An element of an ordered categorical array. Its field `value` is the label.

It equals, hashes and prints as its label, but `<` and `sort` follow the order of the levels.
"""
struct CategoricalValue{T}
    value::T
    code::Int  # The index of `value` in `levels`.
    levels::Vector{T}
end

CategoricalValue(levels::Vector, code::Int) = CategoricalValue(levels[code], code, levels)

function Base.isless(a::CategoricalValue, b::CategoricalValue)
    a.levels === b.levels || isequal(a.levels, b.levels) ||
        throw(Error("cannot order $(repr(a)) and $(repr(b)), because their arrays have different levels"))
    return a.code < b.code
end

"The index of `label` among the levels of `x`."
function level_code(x::CategoricalValue, label)
    code = findfirst(isequal(label), x.levels)
    code === nothing && throw(Error("cannot order $(repr(x)) and $(repr(label)), which is not one of its levels"))
    return code
end

const Label = Union{AbstractString,AbstractChar,Number,Symbol,Dates.AbstractTime}

Base.isless(x::CategoricalValue, label::Label) = x.code < level_code(x, label)
Base.isless(label::Label, x::CategoricalValue) = level_code(x, label) < x.code

for equals in (:(==), :isequal)
    @eval Base.$equals(a::CategoricalValue, b::CategoricalValue) = $equals(a.value, b.value)
    @eval Base.$equals(x::CategoricalValue, label::Label) = $equals(x.value, label)
    @eval Base.$equals(label::Label, x::CategoricalValue) = $equals(label, x.value)
end

Base.hash(x::CategoricalValue, seed::UInt) = hash(x.value, seed)
Base.show(io::IO, x::CategoricalValue) = show(io, x.value)
Base.print(io::IO, x::CategoricalValue) = print(io, x.value)
Base.String(x::CategoricalValue{String}) = x.value
Base.broadcastable(x::CategoricalValue) = Ref(x)

"""
    ReshapeStore.levels(path, name) -> Vector
    ReshapeStore.levels(column) -> Vector

The levels of a categorical column, in order, with those that no row uses. An unordered column is loaded as a plain
array, so only the first form has its levels.
"""
function levels(path::AbstractString, name::AbstractString)
    node = find_variable(store_for(String(path), [String(name)]), String(name))
    while node isa Node && layout(node) in ("nullable", "csr")
        node = child(node, "values")
    end
    node isa Node && layout(node) == "categorical" || throw(Error("$path: $(repr(name)) is not categorical"))
    return collect(read_column(child(node, "categories"; has_placeholders=false)))
end

levels(x::CategoricalValue) = copy(x.levels)

function levels(column::AbstractArray)
    at = findfirst(x -> x isa CategoricalValue, column)
    at === nothing && throw(Error("this array has no ordered categorical values; use `ReshapeStore.levels(path, name)`"))
    return levels(column[at])
end
