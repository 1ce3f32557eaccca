store_for(path::String, names::Vector{String}) = read_store(abspath(path), :read)
