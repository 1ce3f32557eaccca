# Let JLD2 load graphs whose types are not defined here.
#
# JLD2 records where a placeholder came from only once it has read its fields, so it follows a cycle for ever. The method
# below records it first, as JLD2 does for a mutable struct that it knows. The reading is still JLD2's own.

# JLD2 remembers objects by weak references, which do not keep an immutable placeholder alive.
const PLACEHOLDERS = Any[]

# JLD2 recurses along each chain of references. Only the part of the stack that is used takes memory.
const STACK_BYTES = 256 << 20

with_large_stack(action) = fetch(schedule(Task(action, STACK_BYTES)))

if isdefined(JLD2, :MappedRepr)
    function JLD2.jlconvert(::JLD2.MappedRepr{T,S}, file::JLD2.JLDFile{<:JLD2.MmapIO}, pointer::Ptr,
                            address::JLD2.RelOffset) where {T<:JLD2.ReconstructedMutable,S<:JLD2.OnDiskRepresentation}
        offsets, types, representations = JLD2.unpack_odr(S)
        fields = Vector{Any}(undef, length(types))
        if address != JLD2.NULL_REFERENCE
            push!(PLACEHOLDERS, T(fields))
            file.jloffset[address] = WeakRef(PLACEHOLDERS[end])
        end
        for (i, offset) in zip(eachindex(fields), offsets)
            reading = JLD2.ReadRepresentation(types[i], representations[i])
            JLD2.jlconvert_canbeuninitialized(reading) && !JLD2.jlconvert_isinitialized(reading, pointer + offset) && continue
            fields[i] = JLD2.jlconvert(reading, file, pointer + offset, JLD2.NULL_REFERENCE)
        end
        return T(fields)
    end
end
