# Making structs without their constructors, through Julia's runtime.

"A `T` with these leading fields. No constructor runs."
new_struct(@nospecialize(T), values::Vector{Any}) = @ccall jl_new_structv(T::Any, values::Ptr{Any}, length(values)::UInt32)::Any

"A mutable `T` with no field set."
new_mutable(@nospecialize(T)) = @ccall jl_new_struct_uninit(T::Any)::Any

"Set field `k` to a value of its type. Unlike `setfield!`, this can set a `const` field."
@inline set_nth_field!(object, k::Int, value) = @ccall jl_set_nth_field(object::Any, (k - 1)::Csize_t, value::Any)::Cvoid

# Julia assumes that a field which every constructor sets is assigned, and would crash if it were not.
may_be_unassigned(@nospecialize(T), k::Int) = k > Core.Compiler.datatype_min_ninitialized(T)
