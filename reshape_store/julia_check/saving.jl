# Save a store as a JLD2 file, for `export`.

# `restore` finds types among the loaded modules, so these are loaded where they are installed.
const RESTORED_PACKAGES = ("DataFrames" => "a93c6f00-e57d-5684-b7b6-d8193f3e46c0",
                           "OffsetArrays" => "6fe1bfb0-de20-5000-8ca7-80f57d26f881",
                           "SentinelArrays" => "91c51154-3ec4-41a3-a24f-3f23e20d615c",
                           "StaticArrays" => "90137ffa-7385-5640-81b9-e52037218182",
                           "OrderedCollections" => "bac558e1-5e72-5ebc-8fee-abe8a469f55d")

function load_restored_packages()
    for (name, uuid) in RESTORED_PACKAGES
        package = Base.PkgId(Base.UUID(uuid), name)
        Base.locate_package(package) === nothing || Base.require(package)
    end
end

"Save what `ReshapeStore.restore` gives. Returns a line for each type that could not be restored."
function save_restored(store::String, target::String)
    restored, warnings = ReshapeStore.restore_quietly(store, String[], ())
    invokelatest(save_variables, target, invokelatest(plain, only(restored)))
    return join(("$(escape_string(each)), so its values are saved as plain arrays, NamedTuples and dictionaries" for each in warnings), '\n')
end

function save_variables(target::String, root)
    is_named = root isa AbstractDict && all(key -> key isa AbstractString, keys(root))
    variables = is_named ? root : Dict("data" => root)
    # The default maps the file, which turns a full disk into a crash.
    JLD2.jldopen(target, "w"; iotype=IOStream) do file
        # Variables share objects only if they are written in one session.
        session = JLD2.JLDWriteSession()
        for name in sort!(collect(keys(variables)))
            write(file, name, variables[name], session)
        end
    end
end
