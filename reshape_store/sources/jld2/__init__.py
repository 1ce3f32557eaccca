"""JLD2, read from its bytes. docs/jld2.md says how Julia's values lie in a file."""
