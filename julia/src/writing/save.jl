"""
    save(path; overwrite=false, variables...)
    save(path, variables::AbstractDict; overwrite=false)
    save(path, name, value, more_names_and_values...; overwrite=false)

Write variables as a store, in the layouts that `reshape-store convert` gives for a JLD2 file of them. Names with `/` make groups.

The store appears whole or not at all. One that exists is replaced only with `overwrite=true`. A value that cannot be saved,
such as a task or a pointer, throws an `Error` that names its path.

```julia
ReshapeStore.save("run.zarr"; results, model)
ReshapeStore.save("run.zarr", "results", results, "model", model)
ReshapeStore.save("run.zarr", Dict("runs/1" => first, "runs/2" => second); overwrite=true)
```
"""
save(path::AbstractString; overwrite::Bool=false, @nospecialize(keywords...)) =
    save_variables(String(path), named_values(getfield(keywords, :data)), overwrite)

save(path::AbstractString, variables::AbstractDict; overwrite::Bool=false) = save_variables(String(path), named_values(variables), overwrite)

function save(path::AbstractString, name::AbstractString, @nospecialize(rest...); overwrite::Bool=false)
    variables, items = Pair{String,Any}[], Any[name, rest...]
    for k in 1:2:length(items)
        k < length(items) && items[k] isa AbstractString ||
            throw(Error("$path: `save` takes names and values in turn, as in `save(path, \"a\", a, \"b\", b)`"))
        push!(variables, Pair{String,Any}(String(items[k]), items[k+1]))
    end
    return save_variables(String(path), variables, overwrite)
end

named_values(variables::AbstractDict) = Pair{String,Any}[Pair{String,Any}(string(name), value) for (name, value) in variables]

Base.@nospecializeinfer function named_values(@nospecialize(variables::NamedTuple))
    found = Pair{String,Any}[]
    for k in 1:nfields(variables)
        push!(found, Pair{String,Any}(String(fieldname(typeof(variables), k)::Symbol), getfield(variables, k)))
    end
    return found
end

function save_variables(path::String, variables::Vector{Pair{String,Any}}, overwrite::Bool)
    with_lock(path) do lock
        reporting(path) do
            previous = replaceable_checksum(lock.store)
            previous === nothing || overwrite || throw(Refusal("", "it already exists; replace it with overwrite=true"))
            replace_store(folder -> write_variables(folder, grouped(variables)), lock, previous)
        end
    end
    return nothing
end

function write_variables(folder::String, variables::Group)
    root, reserved, table_names = root_plan(variables)
    draft = Draft(folder, TypeTable(), table_names)
    add_node!(draft, root, "")
    isempty(reserved.children) || add_node!(draft, reserved, RESERVED_CHILD)
    return write_draft(draft, new_root_facts())
end

new_root_facts() = object("source" => nothing, "options" => object("layout" => "auto", "compress" => "none"), "skipped" => Any[])

"Variables as nested groups, by the parts of their names."
function grouped(variables::Vector{Pair{String,Any}})
    root, members = Group(String[], Any[]), Dict{String,Any}()
    for (name, value) in variables
        group, path, parts = root, "", split(name, '/'; keepempty=false)
        isempty(parts) && throw(Refusal("", "$(repr(name)) is not a name for a variable"))
        for (depth, part) in enumerate(parts)
            path, is_last = joined(path, String(part)), depth == length(parts)
            if !haskey(members, path)
                push!(group.names, part)
                members[path] = is_last ? value : Group(String[], Any[])
                push!(group.values, members[path])
            elseif is_last || !(members[path] isa Group)
                throw(Refusal(path, "two variables, or a variable and a group, have this name"))
            end
            is_last || (group = members[path]::Group)
        end
    end
    return root
end
