# The lock on a store, and replacing the store whole or not at all. See "Commits" in docs/store-format.md.

const NOBODY = "owner.none"
const WATCH_SECONDS, STALE_SECONDS = 20, 600
# Another process touches the owner's file, because a Julia timer does not run while the program computes.
const HEARTBEAT = raw"""while sleep 2 && kill -0 "$PPID"; do touch -c -- "$1"; done"""

struct Lock
    store::String
    folder::String
    owner::String
    heartbeat::Base.Process
end

"The CRC-32 of zlib, in 8 hex digits."
function crc32_text(text::String)
    crc = typemax(UInt32)
    for byte in codeunits(text)
        crc ⊻= byte
        for _ in 1:8
            crc = crc >> 1 ⊻ (isodd(crc) ? 0xedb88320 : 0x00000000)
        end
    end
    return string(~crc; base=16, pad=8)
end

function machine_id()
    Sys.islinux() || return crc32_text(gethostname() * "  ")
    return crc32_text(string(gethostname(), ' ', strip(read("/proc/sys/kernel/random/boot_id", String)), ' ', readlink("/proc/self/ns/pid")))
end

"When a process started, which tells it from a later one with its id, or `nothing` if it has ended."
function start_time(pid::Int)
    Sys.islinux() || return ccall(:kill, Cint, (Cint, Cint), pid, 0) == 0 ? "0" : nothing
    status = try
        read("/proc/$pid/stat", String)
    catch error
        error isa SystemError ? (return nothing) : rethrow()
    end
    fields = split(status[something(findlast(')', status), 0)+1:end])
    return isempty(fields) || fields[1] in ("Z", "X") ? nothing : String(fields[20])
end

function is_alive(owner::String, now::Float64)
    parts = split(basename(owner), '.')
    length(parts) == 4 && (pid = tryparse(Int, parts[3])) !== nothing || return false
    parts[2] == machine_id() && return start_time(pid) == parts[4]
    # Opening makes NFS ask the server, where a stat may be answered from a cache.
    touched, deadline = open(mtime, owner), time() + WATCH_SECONDS
    while now - touched < STALE_SECONDS && time() < deadline
        sleep(0.5)
        open(mtime, owner) == touched || return true
    end
    return false
end

exists(path::String) = ispath(lstat(path))
random_name(prefix::String) = string(prefix, '.', string(hash(time_ns(), UInt(getpid())) % UInt32; base=16, pad=8))
owner_files(folder::String) = String[joinpath(folder, name) for name in readdir(folder) if startswith(name, "owner.")]

# `mv` would fall back to copying.
rename(from::String, to::String) = systemerror("rename", ccall(:rename, Cint, (Cstring, Cstring), from, to) != 0)

is_errno(error, codes::Integer...) =
    (error isa SystemError && error.errnum in codes) || (error isa Base.IOError && -error.code in codes)

function work_folder(store::String)
    name = basename(store)
    ncodeunits(name) > 200 && (name = string(String(codeunits(name)[1:100]), '-', crc32_text(name)))
    return joinpath(dirname(store), ".$name.partial")
end

function take_lock(store::String)
    folder, busy = work_folder(store), Refusal("", "another run is writing it; wait for that to end")
    owner = joinpath(folder, "owner.$(machine_id()).$(getpid()).$(start_time(Int(getpid())))")
    try
        mkdir(folder; mode=0o700)
    catch error
        is_errno(error, Libc.EEXIST) || rethrow()
    end
    try
        foreign = Refusal("", "$folder is in the way: it is a link, or belongs to another user")
        islink(folder) && throw(foreign)
        # A new entry shows our user and the time as the server sees them.
        probe = mkdir(joinpath(folder, random_name("probe")))
        status = stat(probe)
        rm(probe)
        status.uid == stat(folder).uid || throw(foreign)
        filemode(folder) & 0o077 == 0 || chmod(folder, filemode(folder) & 0o7700)
        owners = owner_files(folder)
        if isempty(owners)
            push!(owners, joinpath(folder, NOBODY))
            close(Base.Filesystem.open(owners[1], Base.JL_O_CREAT | Base.JL_O_EXCL | Base.JL_O_WRONLY, 0o600))
        end
        any(each -> is_alive(each, status.mtime), owners) && throw(busy)
        rename(owners[1], owner)
        foreach(rm, owners[2:end])
        systemerror("utimes", ccall(:utimes, Cint, (Cstring, Ptr{Cvoid}), owner, C_NULL) != 0)
    catch error
        is_errno(error, Libc.ENOENT, Libc.EEXIST) ? throw(busy) : rethrow()
    end
    owner_files(folder) == [owner] || (rm(owner); throw(busy))
    return Lock(store, folder, owner, run(Cmd(["/bin/sh", "-c", HEARTBEAT, "reshape-store-heartbeat", owner]); wait=false))
end

"Put the last commit back if a run ended between its two renames, and remove what is unfinished."
function clean_up(lock::Lock)
    old = joinpath(lock.folder, "old")
    exists(old) && !exists(lock.store) && rename(old, lock.store)
    for name in readdir(lock.folder)
        startswith(name, "owner.") || rm(joinpath(lock.folder, name); recursive=true, force=true)
    end
end

function release(lock::Lock)
    kill(lock.heartbeat, Base.SIGKILL)
    exists(lock.owner) || return
    try
        try
            clean_up(lock)
        finally
            rename(lock.owner, joinpath(lock.folder, NOBODY))
        end
        rm(joinpath(lock.folder, NOBODY))
        rm(lock.folder)
    catch error
        # On NFS a file that is open elsewhere cannot be deleted yet. The next run tries again.
        error isa Union{SystemError,Base.IOError} || rethrow()
    end
    return
end

"Call `action` with the lock on the store at `path`, and report failures as an `Error` that names the store."
function with_lock(@nospecialize(action), path::String)
    lock = reporting(path) do
        endswith(lowercase(path), ".zip") && throw(Refusal("", "Julia writes only folders; `reshape-store convert` makes a zip of one"))
        take_lock(resolved(path))
    end
    try
        reporting(() -> clean_up(lock), path)
        return action(lock)
    finally
        release(lock)
    end
end

"If a store is missing because a run is between the two renames of a commit, or ended there, get its last commit back."
function recover(path::String)
    has_old() = isdir(dirname(abspath(path))) && ccall(:access, Cint, (Cstring, Cint), joinpath(work_folder(resolved(path)), "old"), 0) == 0
    for _ in 1:50
        !ispath(path) && has_old() || return
        try
            with_lock(Returns(nothing), path)
        catch error
            error isa Error || rethrow()
            sleep(0.1)
        end
    end
end

"A path with its links resolved, even if the last one leads to nothing yet."
function resolved(path::String)
    path = String(rstrip(isabspath(path) ? path : joinpath(pwd(), path), '/'))
    ispath(path) && return realpath(path)
    islink(path) && return resolved(joinpath(dirname(path), readlink(path)))
    return joinpath(realpath(dirname(path)), basename(path))
end

function reporting(@nospecialize(action), path::String)
    try
        return action()
    catch error
        error isa Refusal && throw(Error(isempty(error.path) ? "$path: $(error.cause)" : "$path: $(error.path): $(error.cause)"))
        error isa Union{SystemError,Base.IOError} || rethrow()
        throw(Error("$path: cannot write it: $(sprint(showerror, error))"))
    end
end

function sync(path::String)
    descriptor = ccall(:open, Cint, (Cstring, Cint), path, 0)
    systemerror("open", descriptor < 0)
    code = ccall(:fsync, Cint, (Cint,), descriptor) == 0 ? 0 : Libc.errno()
    ccall(:close, Cint, (Cint,), descriptor)
    # Some filesystems cannot sync a folder.
    code == 0 || (isdir(path) && code in (Libc.EINVAL, Libc.EOPNOTSUPP)) || throw(SystemError("fsync", code))
    return
end

"The paths of all files and folders in `folder`, from there."
function entries_below(folder::String, path::String="", found::Vector{String}=String[])
    for name in readdir(joinpath(folder, path))
        push!(found, joined(path, name))
        isdir(lstat(joinpath(folder, found[end]))) && entries_below(folder, found[end], found)
    end
    return found
end

"The checksum in the root of what is at `store`, or `nothing` if nothing is. Throws unless all that is there is a store's."
function replaceable_checksum(store::String)
    exists(store) || return nothing
    document = try
        parse_json(read(joinpath(store, METADATA), String))
    catch error
        error isa Union{SystemError,ArgumentError} || rethrow()
    end
    has_attribute(document) && haskey(attribute_of(document), "files") ||
        throw(Refusal("", "it exists and is not a store in a folder, so it is not replaced"))
    root, nodes = attribute_of(document), document["consolidated_metadata"]["metadata"]::Object
    for path in entries_below(store)
        is_ours = isdir(lstat(joinpath(store, path))) || haskey(root["files"]::Object, path) || startswith(basename(path), ".nfs") ||
                  path == METADATA || (basename(path) == METADATA && has_attribute(get(nodes, dirname(path), nothing)))
        is_ours || throw(Refusal("", "it holds $path, which is not part of the store and would be lost; move that away"))
    end
    return root["checksum"]
end

"Call `write` with a new folder, which then replaces the version of the store with the checksum `previous`. Returns what `write` does."
function replace_store(@nospecialize(write), lock::Lock, @nospecialize(previous))
    new, old = mkdir(joinpath(lock.folder, random_name("new"))), joinpath(lock.folder, "old")
    result = write(new)
    if exists(lock.store)
        ours, theirs = stat(new), stat(lock.store)
        allowed = ours.gid == theirs.gid ? theirs.mode : theirs.mode & 0o707 & (0o700 | theirs.mode >> 3)
        chmod(new, ours.mode & (0o7700 | allowed) & 0o7777)
    end
    foreach(path -> sync(joinpath(new, path)), entries_below(new))
    sync(new)
    exists(lock.owner) || throw(Refusal("", "another run has taken over writing it"))
    replaceable_checksum(lock.store) == previous || throw(Refusal("", "something else created or changed it in the meantime"))
    previous === nothing || rename(lock.store, old)
    rename(new, lock.store)
    sync(dirname(lock.store))
    previous === nothing && return result
    # On NFS the old version stays while a reader has it open, and must not keep its name.
    stale = joinpath(lock.folder, random_name("old"))
    rename(old, stale)
    try
        rm(stale; recursive=true)
    catch error
        error isa Base.IOError || rethrow()
    end
    return result
end
