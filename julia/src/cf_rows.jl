# The ragged arrays of netCDF's CF conventions.

"""
    ReshapeStore.cf_rows(path, name) -> AbstractVector

Load a netCDF variable that is a contiguous or an indexed ragged array of the CF conventions, with one row for each
instance, such as a station. The rows are views of one array.
"""
function cf_rows(path::AbstractString, name::AbstractString)
    store = store_for(String(path), String[])
    fail(cause) = throw(Error("$path: $name: $cause"))
    dimensions(node::Node) = get(source_attributes(node), NETCDF_DIMENSIONS, Any[])
    node = find_variable(store, String(name))
    node isa Node && !isempty(dimensions(node)) || fail("it is not a netCDF variable whose rows can be grouped")
    folder = dirname(strip(name, '/'))
    group = isempty(folder) ? root_node(store) : find_variable(store, String(folder))
    variables, samples, values = filter(each -> !isempty(dimensions(each.second)), fields(group)), dimensions(node)[1], read_value(node)
    grouped(order, counts) = Ragged(order == axes(values)[end] ? values : collect(trailing_view(values, order)), cumsum([0; counts]))
    for (key, each) in variables
        get(source_attributes(each), "sample_dimension", nothing) == samples || continue
        counts = Int.(coalesce.(read_value(each), 0))
        counts isa Vector && all(>=(0), counts) && sum(counts) <= size(values)[end] || fail("the counts in $(repr(key)) do not fit it")
        return grouped(1:sum(counts), counts)
    end
    for (key, each) in variables
        instances = get(source_attributes(each), "instance_dimension", nothing)
        instances !== nothing && dimensions(each) == [samples] || continue
        index = read_value(each)
        present = findall(!ismissing, index)
        owners = Int.(index[present]) .+ 1
        all(>(0), owners) || fail("an index in $(repr(key)) is negative")
        lengths = Int[size(read_value(with_store(other, lazy(store))))[end] for (_, other) in variables if dimensions(other)[1] == instances]
        counts = zeros(Int, max(maximum(lengths; init=0), maximum(owners; init=0)))
        foreach(owner -> counts[owner] += 1, owners)
        return grouped(present[sortperm(owners)], counts)
    end
    fail("no variable counts or indexes its dimension $(repr(samples))")
end
