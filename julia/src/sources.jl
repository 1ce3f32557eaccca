# Find an uncompressed store for the path that a user gives, having the command stage one if need be.

const COMMAND = "reshape-store"
# The Python package has the same list, in io/suffixes.py.
const KNOWN_SUFFIXES = (".jld2", ".jld", ".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".nc", ".nc4", ".nwb", ".mat",
                        ".npy", ".npz", ".bin", ".raw", ".dat", ".edges", ".libsvm", ".svm", ".txt", ".gz", ".zarr",
                        ".parquet", ".arrow", ".arrows", ".feather", ".pkl", ".pickle", ".pt", ".pth")

"The default path of a source's store. Only the suffix of a known format is dropped."
function store_beside(source::String)
    stem, suffix = splitext(source)
    return (lowercase(suffix) in KNOWN_SUFFIXES ? stem : source) * ".zarr"
end

"An uncompressed store with the variables `names` of the given store or source, or with all if there are no names."
function store_for(given::String, names::Vector{String})
    isempty(given) && throw(Error("the path is empty"))
    # Not `abspath`, which takes `link/..` for the folder that the link is in.
    path = isabspath(given) ? given : joinpath(pwd(), given)
    ispath(path) || Writing.recover(path)
    is_file = isfile(path)
    if !is_file || is_zip(path)
        store = read_store(path, is_file)
        is_compressed(store) || return store
        parts = String[enclosing_variable(root_node(store), name) for name in names]
        return staged(path, any(isempty, parts) ? String[] : parts, "it is compressed")
    end
    store = fresh_store([store_beside(path)], path, names)
    # The command goes straight to the right store in the cache. Without it, each has to be tried.
    store === nothing && find_command() === nothing && (store = fresh_store(cached_stores(path), path, names))
    return store === nothing ? staged(path, names, "it has no fresh uncompressed store") : store
end

"The start of `path` that names one whole variable, or an empty string if only the whole store contains it."
function enclosing_variable(node::Node, path::String)
    layout(node) == "record" && !haskey(node.attributes, "rows") || return ""
    members = listed_fields(node)
    any(member -> member.first == path, members) && return path
    for (name, member) in members
        startswith(path, name * "/") || continue
        haskey(member.attributes, "link") && return name
        inner = enclosing_variable(member, String(chopprefix(path, name * "/")))
        return isempty(inner) ? name : "$name/$inner"
    end
    return startswith(path, '/') ? enclosing_variable(node, path[2:end]) : path
end

"The stores in RESHAPE_STORE_CACHE whose names show that they may be of this source."
function cached_stores(source::String)
    cache = expanduser(get(ENV, "RESHAPE_STORE_CACHE", ""))
    isdir(cache) || return String[]
    stem = first(splitext(basename(realpath(source)))[1], 40)
    return [joinpath(abspath(cache), name) for name in readdir(cache) if startswith(name, stem) && endswith(name, ".zarr")]
end

"The first of `folders` that is a fresh uncompressed store of the source and has `names`, or `nothing`."
function fresh_store(folders::Vector{String}, source::String, names::Vector{String})
    for folder in filter(isdir, folders)
        store = try
            read_store(folder)
        catch error
            error isa Error ? continue : rethrow()
        end
        !is_compressed(store) && holds(store, names) && is_fresh(store, source) && return store
    end
    return nothing
end

"Whether the store has all of these variables, as the source has them."
function holds(store::Store, names::Vector{String})
    options = store.root["options"]::Object
    all(isempty, (options["exclude"], get(options, "transpose", ()), store.root["skipped"])) || return false
    # `--from hdf5` leaves out the meaning that a convention or a format gives, such as netCDF's scaling.
    get(options, "format", nothing) == "hdf5" && return false
    selected = String[decode_text(each::String) for each in options["select"]::Vector{Any}]
    is_selected(name) = any(each -> startswith(name * "/", each * "/"), selected)
    return isempty(selected) || (!isempty(names) && all(is_selected, names))
end

"""
Whether the source is certain to be the file that the store was made from, by the rule of io/identity.py: it has
the recorded size, modification time, change time and inode. Only the command can compare contents.
"""
function is_fresh(store::Store, source::String)
    # Only the command checks the other files that a source leads to.
    (store.root["source"] === nothing || haskey(store.root, "inputs")) && return false
    # NFS answers stat from a cache for up to a minute, but asks the server when a file is opened.
    status = try
        Base.open(stat, source)
    catch error
        error isa SystemError || rethrow()
        throw(Error("$source: cannot read it: $(Libc.strerror(error.errnum))"))
    end
    return is_recorded(store.root["source"], status) || is_recorded_beside(store, status)
end

function is_recorded(recorded::Object, status::Base.StatStruct)
    all(key -> haskey(recorded, key), ("ctime_ns", "inode")) || return false
    number(key) = decode_number(Int128, recorded[key]::String)
    # Julia's times are floats, good to a microsecond.
    is_time(key, seconds) = abs(number(key) / 1e9 - seconds) < 1e-6
    return recorded["size"] == status.size && number("inode") == status.inode &&
           is_time("mtime_ns", status.mtime) && is_time("ctime_ns", status.ctime)
end

"Whether the file beside the store records this source. The command writes it after finding the two equal."
function is_recorded_beside(store::Store, status::Base.StatStruct)
    folder, name = splitdir(realpath(store.folder))
    try
        later = parse_json(read(joinpath(folder, ".$name.source"), String))::Object
        return later["checksum"] === store.root["checksum"] && is_recorded(later["source"]::Object, status)
    catch error
        error isa Union{SystemError,ArgumentError,KeyError,TypeError} || rethrow()
        return false
    end
end

"The path of the reshape-store command, or `nothing` if it is not installed."
function find_command()
    named = get(ENV, "RESHAPE_STORE_BIN", "")
    return Sys.which(isempty(named) ? COMMAND : expanduser(named))
end

"Have the command put a store on this node's scratch. It stays there while this process or job runs."
function staged(path::String, names::Vector{String}, why::String)
    program, named = find_command(), get(ENV, "RESHAPE_STORE_BIN", "")
    program === nothing && throw(Error("$path: $why, and " * (isempty(named) ?
        "the $COMMAND command is not on the PATH; install it, or set RESHAPE_STORE_BIN to it" :
        "RESHAPE_STORE_BIN is $(repr(named)), which is not a program")))
    selection = ["--select=$name" for name in names]
    output, messages = IOBuffer(), IOBuffer()
    stage = `$program stage --convert --this-node $selection -- $path`
    process = run(pipeline(ignorestatus(stage); stdin=devnull, stdout=output, stderr=messages))
    message = String(strip(String(take!(messages))))
    success(process) || throw(Error(isempty(message) ?
        "$path: $program ended with status $(process.termsignal == 0 ? process.exitcode : 128 + process.termsignal)" :
        chopprefix(replace(message, '\n' => ' '), "Error: ")))
    isempty(message) || println(stderr, message)
    return read_store(String(chopsuffix(String(take!(output)), "\n")))
end
