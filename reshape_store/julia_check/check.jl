"Use JLD2.jl to compare a file with a store, to time how long the file takes to load, and to save a store as a file."
module JuliaCheck

# JLD2 loads a value as its real type only if that type's module is loaded.
using Dates, LinearAlgebra, SparseArrays
import JLD2, ReshapeStore

# JLD2 cannot make placeholders for some column types of these, so they are loaded where they are installed.
for (name, uuid) in ("InlineStrings" => "842dd82b-1e85-43dc-bf29-5d0ee9dffc48",
                     "PooledArrays" => "2dfb63ee-cc39-5dd5-95bd-886bf059d720",
                     "CategoricalArrays" => "324d7699-5711-5eae-9e2f-1d82baa6b597")
    package = Base.PkgId(Base.UUID(uuid), name)
    Base.locate_package(package) === nothing || Base.require(package)
end

include("placeholders.jl")
include("cycles.jl")
include("comparing.jl")
include("stand_ins.jl")
include("plain.jl")
include("saving.jl")

"Call a function below by its name. Returns whether it succeeded, and its result or its error as valid text."
function answer(name, arguments...)
    try
        # JLD2 warns of each type that it does not know.
        result = Base.CoreLogging.with_logger(Base.CoreLogging.NullLogger()) do
            action, texts = getglobal(JuliaCheck, Symbol(String(name))), map(String, arguments)
            with_large_stack(() -> action(texts...))
        end
        return true, string(result)
    catch error
        return false, map(char -> isvalid(char) ? char : '\ufffd', first(error_text(error), 1000))
    finally
        empty!(PLACEHOLDERS)
    end
end

error_text(error::Difference) = isempty(error.path) ? error.cause : "$(join(error.path)[2:end]): $(error.cause)"
error_text(error::ReshapeStore.Error) = error.message
error_text(error::TaskFailedException) = error_text(error.task.exception)
error_text(error::CapturedException) = error_text(error.ex)
error_text(error) = "JLD2.jl failed on it: " * first_line(error)

first_line(error) = first(eachsplit(sprint(showerror, error), '\n'))

function time_load(source::String, variable::String...)
    seconds = @elapsed JLD2.load(source, variable...)
    empty!(PLACEHOLDERS)
    # This unmaps the file, so that its pages can be evicted before the next load.
    GC.gc()
    return seconds
end

compare_whole(source::String, store::String) = compare_file(source, store, false)
compare_part(source::String, store::String) = compare_file(source, store, true)

function compare_file(source::String, store::String, is_partial::Bool)
    JLD2.jldopen(file -> compare(Walk(is_partial), file, ReshapeStore.open(store)), source)
    return pkgversion(JLD2)
end

end
