# JLD2 loads a type whose package is absent as a placeholder that has the same fields. This file turns the
# well-known ones into the values that they represent, so that the check needs none of those packages.

const Placeholder = JLD2.AbstractReconstructedType

full_name(::Placeholder{N}) where {N} = String(N)

"The value that a placeholder of a well-known type represents. Any other value is returned as it is."
represented(x) = nameof(typeof(x)) === :CategoricalValue ? x.pool.levels[x.ref] : x
represented(x::Placeholder) = represented(Val(name_of(x)), x)
represented(::Val, x) = x

@generated name_of(::Placeholder{N}) where {N} = QuoteNode(Symbol(last(split(first(split(String(N), '{')), '.'))))

function represented(x::JLD2.ReconstructedPrimitive)
    occursin(r"^(Inline)?String\d+$", String(name_of(x))) || return x
    bytes = reverse(reinterpret(UInt8, [x.val]))
    return String(length(bytes) == 1 ? bytes : bytes[1:last(bytes)])
end

represented(::Val{:DataFrame}, x) = NamedTuple{Tuple(x.colindex.names)}(Tuple(x.columns))

function represented(::Val{:SubDataFrame}, x)
    whole = represented(x.parent)
    names = hasproperty(x.colindex, :cols) ? keys(whole)[x.colindex.cols] : keys(whole)
    return map(column -> represented(column)[x.rows], whole[names])
end

represented(::Val{:OffsetArray}, x) = ReshapeStore.OffsetArray(represented(x.parent), represented(x.offsets))
represented(::Val{:PooledArray}, x) = map(code -> code == 0 ? undef : x.pool[code], x.refs)
represented(::Val{:CategoricalArray}, x) = map(code -> code == 0 ? missing : x.pool.levels[code], x.refs)
represented(::Val{:ChainedVector}, x) = reduce(vcat, map(represented, x.arrays); init=Union{}[])

represented(::Val{:SentinelArray}, x) =
    [!isassigned(x.data, i) || x.data[i] === x.sentinel ? x.value : x.data[i] for i in CartesianIndices(x.data)]

function represented(::Union{Val{:SArray},Val{:MArray}}, x)
    sizes = match(r"Tuple\{([\d, ]*)\}", full_name(x))
    return reshape(collect(x.data), parse.(Int, split(sizes[1], ','))...)
end

# Julia's own types are placeholders too, where an older Julia wrote them or where they hold a placeholder.
represented(::Val{:StepRangeLen}, x) = StepRangeLen(x.ref, x.step, x.len, x.offset)
represented(::Val{:SparseMatrixCSC}, x) = SparseMatrixCSC(x.m, x.n, x.colptr, x.rowval, x.nzval)
represented(::Val{:SparseVector}, x) = SparseVector(x.n, x.nzind, x.nzval)
represented(::Union{Val{:Tuple},Val{:NTuple}}, x) = Tuple(field(x, name) for name in field_names(x))

represented(x::JLD2.SerializedDict) = IdDict{Any,Any}(pair.first => pair.second for pair in x.kvvec)

"The names of a struct's fields."
field_names(x) = fieldnames(typeof(x))
field_names(x::Placeholder) = x isa JLD2.ReconstructedSingleton ? () : propertynames(x)

"A field's value, or `undef` if it is unassigned, which is how ReshapeStore gives that."
field(x, name) = isdefined(x, name) ? getfield(x, name) : undef
field(x::JLD2.ReconstructedStatic, name) = getproperty(x, name)
field(x::JLD2.ReconstructedMutable, name) = element(getfield(x, 1), findfirst(==(name), propertynames(x)))

element(array::Array, i) = isassigned(array, i) ? array[i] : undef
element(array, i) = array[i]
