# What each Julia type is stored as. Types of other packages are recognised by name, so that none is a dependency.

"A group of variables, which names with `/` make."
struct Group
    names::Vector{String}
    values::Vector{Any}
end

const FORMS = Dict{String,Symbol}(name => form for (form, names) in (
    :array => "Core.Array Core.GenericMemory Base.BitArray StaticArraysCore.SArray StaticArraysCore.MArray
               SentinelArrays.SentinelArray SentinelArrays.ChainedVector DataStrings.StringVector",
    :view => "Base.SubArray Base.ReshapedArray Base.ReinterpretArray Base.Slices PermutedDimsArrays.PermutedDimsArray",
    :matrix => "LinearAlgebra.Adjoint LinearAlgebra.Transpose LinearAlgebra.Symmetric LinearAlgebra.Hermitian
                LinearAlgebra.UpperTriangular LinearAlgebra.LowerTriangular LinearAlgebra.UnitUpperTriangular
                LinearAlgebra.UnitLowerTriangular LinearAlgebra.UpperHessenberg",
    :computed => "Base.UnitRange Base.OneTo Base.StepRange Base.StepRangeLen Base.LinRange LinearAlgebra.Diagonal
                  LinearAlgebra.Bidiagonal LinearAlgebra.Tridiagonal LinearAlgebra.SymTridiagonal",
    :sparse => "SparseArrays.SparseMatrixCSC SparseArrays.SparseVector",
    :coded => "CategoricalArrays.CategoricalArray PooledArrays.PooledArray",
    :offset => "OffsetArrays.OffsetArray",
    :frame => "DataFrames.DataFrame DataFrames.SubDataFrame",
    :dict => "Base.Dict Base.IdDict Base.ImmutableDict Base.WeakKeyDict OrderedCollections.OrderedDict",
    :set => "Base.Set Base.IdSet Base.BitSet OrderedCollections.OrderedSet",
    :text => "Core.String Core.Symbol Core.Char Core.Module Base.SubString GMP.BigInt MPFR.BigFloat DataStrings.DataString",
    :time => "Dates.Date Dates.DateTime Dates.Time",
    :absent => "Base.Missing Core.Nothing",
    :refused => "Core.Task Core.Ptr Core.LLVMPtr Core.Method Core.MethodInstance Core.CodeInstance Core.TypeName
                 Core.SimpleVector Core.GenericMemoryRef Core.OpaqueClosure",
) for name in split(names))

# A longer tuple of like elements is an array, as in JLD2.
const MAX_TUPLE_FIELDS = 10

const DATA_TYPES = IdDict{Any,String}(T => name for (name, T) in NUMBER_TYPES)

qualified_name(T::DataType) = string(nameof(parentmodule(T)), '.', nameof(T))
is_ordered(T::DataType) = nameof(parentmodule(T)) === :OrderedCollections

"""
How values of the concrete type `T` are stored: as one of the `FORMS`, or as `:number`, `:bits`, `:group` or `:struct`.
Views and the matrices of LinearAlgebra have the form of what they stand for.
"""
function form_of(@nospecialize(T))::Symbol
    T isa DataType || return :struct
    haskey(DATA_TYPES, T) && return :number
    T === Group && return :group
    T <: NTuple && length(T.parameters) > MAX_TUPLE_FIELDS && return :array
    (T <: Type || (T <: Function && Base.issingletontype(T))) && return :text
    form = get(FORMS, qualified_name(T), :struct)
    form === :struct && isprimitivetype(T) && return T <: AbstractString ? :text : :bits
    form in (:view, :matrix, :computed, :sparse) || return form
    has_numbers = haskey(DATA_TYPES, eltype(T))
    form === :sparse && return has_numbers && sizeof(eltype(T)) <= (eltype(T) <: Complex ? 16 : 8) ? :sparse : :struct
    form === :computed && return has_numbers || (T <: AbstractRange && eltype(T) <: Dates.AbstractTime) ? :computed : :struct
    wrapped = form_of(fieldtype(T, 1))
    form === :matrix && !has_numbers && return :struct
    form === :matrix && wrapped === :sparse && return :sparse
    return wrapped in (:array, :computed) ? :array : wrapped === :coded && T <: SubArray ? :coded : :struct
end

"The form of one value. A range or a banded matrix of over `limit` elements stays the numbers that define it."
function form_of(@nospecialize(value), limit::Int)
    form = form_of(typeof(value))
    form === :computed || return form
    return isempty(value) || 0 < prod(Float64, size(value)) <= limit ? :array : :struct
end

const MAX_COMPUTED_VALUE, MAX_COMPUTED_ROW = 1 << 24, 1 << 16

"What rows must share to be stored in one column."
struct Variant
    type::DataType
    form::Symbol
    uplo::String
    details::Any  # The levels of a categorical array, the columns of a data frame, or the names in a group.
end

Base.hash(variant::Variant, seed::UInt) = hash(variant.details, hash(objectid(variant.type), seed))
Base.:(==)(a::Variant, b::Variant) = a.type === b.type && a.form === b.form && a.uplo == b.uplo && isequal(a.details, b.details)

has_uplo(T::DataType) = nameof(parentmodule(T)) === :LinearAlgebra && T <: AbstractMatrix && hasfield(T, :uplo)
uplo_of(@nospecialize(value)) = has_uplo(typeof(value)) ? string(value.uplo)::String : ""

"Whether all values of a concrete type are one variant."
is_one_variant(T::DataType) = !(form_of(T) in (:computed, :coded, :frame, :group) || has_uplo(T))

function variant_of(@nospecialize(value))
    form, details = form_of(value, MAX_COMPUTED_ROW), nothing
    if form === :coded
        details = levels_of(value)
    elseif form === :group
        details = sort(value.names)
    elseif form === :frame
        details = Any[name => variant_of(column) for (name, column) in frame_columns(value)]
        # A row has no attributes, so a data frame with metadata stays a struct.
        is_plain = isempty(frame_attributes(value)) && all(each -> each.second.form in (:array, :coded), details)
        is_plain || ((form, details) = (:struct, nothing))
    end
    return Variant(typeof(value), form, uplo_of(value), details)
end

"The categories of a categorical or pooled array, whether they are ordered, and the mask for the code 0."
function levels_of(@nospecialize(array))
    pool = getfield(array isa SubArray ? parent(array) : array, :pool)
    return pool isa AbstractVector ? (pool, false, UNASSIGNED) : (pool.levels, pool.ordered::Bool, MISSING)
end

codes_of(array) = getfield(array, :refs)
codes_of(array::SubArray) = view(codes_of(parent(array)), parentindices(array)...)

is_whole_frame(@nospecialize(frame)) = hasfield(typeof(frame), :columns)

frame_columns(@nospecialize(frame)) = Pair{String,Any}[
    Pair{String,Any}(String(name), is_whole_frame(frame) ? getproperty(frame, name) : frame[:, name]) for name in propertynames(frame)
]

"A data frame's metadata, and that of its columns by their names."
function frame_attributes(@nospecialize(frame))
    is_whole_frame(frame) || return frame_attributes(parent(frame))
    attributes = Object()
    for key in (:metadata, :colmetadata)
        notes = hasfield(typeof(frame), key) ? getfield(frame, key) : nothing
        (notes === nothing || isempty(notes)) && continue
        key === :colmetadata && (notes = Dict(propertynames(frame)[number] => each for (number, each) in notes))
        attributes[String(key)] = notes
    end
    return attributes
end

"For each value in a data frame's metadata that JSON would give back as another type: its column or `nothing`, its key and its type."
function metadata_types(@nospecialize(frame))
    attributes, found = frame_attributes(frame), Any[]
    for (column, notes) in Any[(nothing, get(attributes, "metadata", ())); collect(Any, get(attributes, "colmetadata", ()))]
        for (key, (value, _)) in notes
            value isa Union{String,Int,Float64,Bool} || contains(key, '\0') || push!(found, (column, Symbol(key), typeof(value)))
        end
    end
    return found
end

const MAX_LISTED_RANGES = 100

"The distinct ranges in a column, whose elements alone may not give their start and step. If there are very many, the first ones."
function listed_ranges(rows::Rows)
    found = Any[]
    isbitstype(rows.type) || return found
    for k in batch_numbers(rows)
        length(found) < MAX_LISTED_RANGES && list_ranges!(found, batch(rows, k))
    end
    return found
end

function list_ranges!(found::Vector{Any}, ranges::Vector)
    for range in ranges
        length(found) < MAX_LISTED_RANGES || break
        (range isa AbstractUnitRange && !isempty(range)) || any(each -> each === range, found) || push!(found, range)
    end
end

"A sparse vector or matrix as it is, and a wrapper of one as the sparse matrix that it stands for."
plain_sparse(@nospecialize(array)) =
    nameof(parentmodule(typeof(array))) === :SparseArrays ? array : invokelatest(from_sparse_arrays(:sparse), array)

sparse_pointers(array) = ndims(array) == 1 ? [0, length(array.nzind)] : Int[each - 1 for each in array.colptr]
sparse_count(array) = ndims(array) == 1 ? length(array.nzind) : Int(array.colptr[end]) - 1
sparse_values(array) = view(array.nzval, 1:sparse_count(array))
sparse_indices(array) = view(ndims(array) == 1 ? array.nzind : array.rowval, 1:sparse_count(array))

function text_kind(T::DataType)
    T <: AbstractString && return "string"
    return T === Symbol ? "symbol" : T === Char ? "char" : T === BigInt ? "bigint" : T === BigFloat ? "bigfloat" : "name"
end

text_of(value::Union{AbstractString,Symbol}) = String(value)
text_of(value::Union{Char,BigInt,BigFloat}) = string(value)
text_of(value::Module) = module_path(value)
text_of(@nospecialize(value::Type)) = spelled(value, true)
text_of(@nospecialize(value::Function)) = string(module_path(parentmodule(typeof(value))), '.', function_name(typeof(value)))

bytes_of(value) = String(collect(reinterpret(UInt8, [value])))

time_count(date::Date) = Dates.value(date) - Dates.value(Date(1970))
time_count(instant::DateTime) = Dates.value(instant) - Dates.value(DateTime(1970))
time_count(time::Time) = Dates.value(time)
