# Sparse vectors and matrices.

const SPARSE_ARRAYS = Base.PkgId(Base.UUID("2f01184e-e22b-5df5-ae63-d93ebab69eaf"), "SparseArrays")

"Look up a name in SparseArrays. It is loaded on first use, because that takes longer than starting Julia."
from_sparse_arrays(name::Symbol) = invokelatest(getglobal, Base.require(SPARSE_ARRAYS), name)

"The type of a sparse array with `rank` dimensions, values of type `V` and indices of type `I`."
sparse_type(rank::Int, V::Type, I::Type) = from_sparse_arrays(rank == 1 ? :SparseVector : :SparseMatrixCSC){V,I}

"Build a sparse array of type `T`, with indices of type `I`, from stored CSR arrays whose indices start at 0."
function make_sparse(::Type{T}, ::Type{I}, dims, data, indices, indptr) where {T,I}
    # SparseArrays does not check these, and would read out of bounds.
    all(index -> 0 <= index < dims[end], indices) && issorted(indptr) && first(indptr) == 0 &&
        last(indptr) == length(data) == length(indices) ||
        throw(Error("the store is damaged: a sparse array's indices do not fit its size or its data"))
    one_based(numbers) = I[Int(number) + 1 for number in numbers]
    spans = (indptr[k]+1:indptr[k+1] for k in 1:length(indptr)-1)
    if all(span -> issorted(view(indices, span); lt=<=), spans)
        colptr = T <: AbstractVector ? () : (one_based(indptr),)
        return invokelatest(T, reverse(dims)..., colptr..., one_based(indices), Vector(data))::T
    end
    # SciPy allows unsorted and repeated indices. SparseArrays assumes sorted ones, so have it sort and add them.
    column_indices = T <: AbstractVector ? () : (I[k for (k, span) in enumerate(spans) for _ in span],)
    assemble = from_sparse_arrays(T <: AbstractVector ? :sparsevec : :sparse)
    return invokelatest(assemble, one_based(indices), column_indices..., Vector(data), reverse(dims)...)::T
end

function read_sparse(node::Node)
    dims, data, indices = integers(node.attributes["dims"]), child_array(node, "data"), child_array(node, "indices")
    # SparseArrays uses the index type for the size and the number of entries too, so it may have to be wider.
    limit = typemax(eltype(indices))
    I = length(data) < limit && maximum(dims) <= limit ? eltype(indices) : Int64
    T = sparse_type(length(dims), eltype(data), I)
    return make_sparse(T, I, dims, data, indices, child_array(node, "indptr"))
end

"Each row of a table with the role `sparse` as a sparse array."
function sparse_rows(rows::Table)
    isempty(rows) && return Any[]
    I = eltype(eltype(rows.indices))
    return sparse_rows(sparse_type(maximum(length, rows.dims), eltype(eltype(rows.data)), I), I, rows)
end

sparse_rows(::Type{T}, ::Type{I}, rows::Table) where {T,I} =
    lazy_map(row -> make_sparse(T, I, row.dims, row.data, row.indices, row.indptr), T, rows)
