# From the path that a user gives to an uncompressed store that holds what was asked for.

const COMMAND = "reshape-store"

"A store that holds `names`, or everything if there are none."
function store_for(given::String, names::Vector{String})
    isempty(given) && throw(Error("the path is empty"))
    # Not `abspath`, which takes `link/..` for the folder that the link is in.
    path = isabspath(given) ? given : joinpath(pwd(), given)
    is_file = isfile(path)
    if !is_file || is_zip(path)
        store = read_store(path, is_file)
        is_compressed(store) || return store
        parts = String[whole_part(root_node(store), name) for name in names]
        return staged(path, any(isempty, parts) ? String[] : parts, "it is compressed")
    end
    store = fresh_store([splitext(path)[1] * ".zarr"], path, names)
    # The command goes straight to the right store in the cache. Without it, each has to be tried.
    store === nothing && command() === nothing && (store = fresh_store(cached_stores(path), path, names))
    return store === nothing ? staged(path, names, "it has no fresh uncompressed store") : store
end

"A path, cut where it enters a column or a keyed node: the command takes those from a store only whole."
function whole_part(node::Node, path::String)
    layout(node) == "record" && !haskey(node.ours, "rows") || return ""
    members = fields(node)
    any(member -> member.first == path, members) && return path
    for (name, member) in members
        startswith(path, name * "/") || continue
        inner = whole_part(member, String(chopprefix(path, name * "/")))
        return isempty(inner) ? name : "$name/$inner"
    end
    return startswith(path, '/') ? whole_part(node, path[2:end]) : path
end

function cached_stores(source::String)
    cache = expanduser(get(ENV, "RESHAPE_STORE_CACHE", ""))
    isdir(cache) || return String[]
    stem = first(splitext(basename(realpath(source)))[1], 40)
    return [joinpath(abspath(cache), name) for name in readdir(cache) if startswith(name, stem) && endswith(name, ".zarr")]
end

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
    selected = String[decode_text(each::String) for each in options["select"]::Vector{Any}]
    is_selected(name) = any(each -> startswith(name * "/", each * "/"), selected)
    return isempty(selected) || (!isempty(names) && all(is_selected, names))
end

function is_fresh(store::Store, source::String)
    recorded, status = store.root["source"], stat(source)
    # Only the command checks the other files that a source leads to.
    (recorded === nothing || haskey(store.root, "inputs")) && return false
    was, seconds = recorded["path"]::String, decode_number(Int128, recorded["mtime_ns"]) / 1e9
    # A store beside its source may have moved with it. One in a cache may be of another file of that name.
    is_beside = splitext(store.folder)[1] == splitext(source)[1]
    is_same_file = is_beside ? basename(was) in basename.((source, realpath(source))) : samefile(was, source)
    # Julia's times are floats, good to a microsecond. Any change, even one that restores the time, sets ctime.
    changed = max(status.ctime, lstat(source).ctime)
    return is_same_file && recorded["size"] == status.size && abs(seconds - status.mtime) < 1e-6 &&
           changed <= ctime(joinpath(store.folder, METADATA))
end

function command()
    named = get(ENV, "RESHAPE_STORE_BIN", "")
    return Sys.which(isempty(named) ? COMMAND : expanduser(named))
end

"Have the command put a store on this node's scratch. It stays there while this process or job runs."
function staged(path::String, names::Vector{String}, why::String)
    program, named = command(), get(ENV, "RESHAPE_STORE_BIN", "")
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
