# Prints the active project's folder and the versions of PythonCall and JLD2, without loading them.

VERSION >= v"1.10" || error("this is Julia $VERSION")

import TOML

function version_of(name)
    entry = Base.find_package(name)
    entry === nothing && return ""
    return TOML.parsefile(joinpath(dirname(dirname(entry)), "Project.toml"))["version"]
end

project = Base.active_project()
print(join([project === nothing ? "" : dirname(project), version_of("PythonCall"), version_of("JLD2")], '\0'))
