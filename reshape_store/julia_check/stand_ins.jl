# JLD2 loads a type whose package is absent as a stand-in that has the same fields. This gives the
# well-known ones their meaning, so that the witness needs none of those packages.

const StandIn = JLD2.AbstractReconstructedType

full_name(::StandIn{N}) where {N} = String(N)

"What a value stands for, if it is a stand-in of a well-known type."
meaning(x) = nameof(typeof(x)) === :CategoricalValue ? x.pool.levels[x.ref] : x
meaning(x::StandIn) = meaning(Val(name_of(x)), x)
meaning(::Val, x) = x

@generated name_of(::StandIn{N}) where {N} = QuoteNode(Symbol(last(split(first(split(String(N), '{')), '.'))))

function meaning(x::JLD2.ReconstructedPrimitive)
    occursin(r"^(Inline)?String\d+$", String(name_of(x))) || return x
    bytes = reverse(reinterpret(UInt8, [x.val]))
    return String(length(bytes) == 1 ? bytes : bytes[1:last(bytes)])
end

meaning(::Val{:DataFrame}, x) = NamedTuple{Tuple(x.colindex.names)}(Tuple(x.columns))

function meaning(::Val{:SubDataFrame}, x)
    whole = meaning(x.parent)
    names = hasproperty(x.colindex, :cols) ? keys(whole)[x.colindex.cols] : keys(whole)
    return map(column -> meaning(column)[x.rows], whole[names])
end

meaning(::Val{:PooledArray}, x) = map(code -> code == 0 ? undef : x.pool[code], x.refs)
meaning(::Val{:CategoricalArray}, x) = map(code -> code == 0 ? missing : x.pool.levels[code], x.refs)
meaning(::Val{:ChainedVector}, x) = reduce(vcat, map(meaning, x.arrays); init=Union{}[])

meaning(::Val{:SentinelArray}, x) =
    [!isassigned(x.data, i) || x.data[i] === x.sentinel ? x.value : x.data[i] for i in CartesianIndices(x.data)]

function meaning(::Union{Val{:SArray},Val{:MArray}}, x)
    sizes = match(r"Tuple\{([\d, ]*)\}", full_name(x))
    return reshape(collect(x.data), parse.(Int, split(sizes[1], ','))...)
end

# Julia's own types are stand-ins too, where an older Julia wrote them or where they hold a stand-in.
meaning(::Val{:StepRangeLen}, x) = StepRangeLen(x.ref, x.step, x.len, x.offset)
meaning(::Val{:SparseMatrixCSC}, x) = SparseMatrixCSC(x.m, x.n, x.colptr, x.rowval, x.nzval)
meaning(::Val{:SparseVector}, x) = SparseVector(x.n, x.nzind, x.nzval)
meaning(::Union{Val{:Tuple},Val{:NTuple}}, x) = Tuple(field(x, name) for name in field_names(x))

meaning(x::JLD2.SerializedDict) = IdDict{Any,Any}(pair.first => pair.second for pair in x.kvvec)

"The names of a struct's fields."
field_names(x) = fieldnames(typeof(x))
field_names(x::StandIn) = x isa JLD2.ReconstructedSingleton ? () : propertynames(x)

"A field's value, or `undef` if it is unassigned, which is how ReshapeStore gives that."
field(x, name) = isdefined(x, name) ? getfield(x, name) : undef
field(x::JLD2.ReconstructedStatic, name) = getproperty(x, name)
field(x::JLD2.ReconstructedMutable, name) = element(getfield(x, 1), findfirst(==(name), propertynames(x)))

element(array::Array, i) = isassigned(array, i) ? array[i] : undef
element(array, i) = array[i]
