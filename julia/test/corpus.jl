# Every corpus file against the JSON that Julia wrote beside it. make_fixtures.jl there documents the JSON.

using ReshapeStore: Decimal, Object, parse_json

const JSONS = filter(endswith(".json"), readdir(joinpath(FOLDER, "corpus"); join=true))

# Every cycle in the corpus leads back to its variable, which this holds while it is compared.
const VARIABLE = Ref{Any}()

same_variable(@nospecialize(want), @nospecialize(got)) = (VARIABLE[] = got; same(want, got))

same(@nospecialize(want), @nospecialize(got)) =
    want isa Object && haskey(want, "\$cycle") ? got isa ReshapeStore.Handle && got == VARIABLE[] :
    got isa Union{ReshapeStore.Handle,ReshapeStore.Typed} ? same(want, ReshapeStore.unwrap(got)) :
    got isa ReshapeStore.CategoricalValue ? same(want, got.value) :
    want === nothing ? got === nothing || got === missing :
    want isa Bool ? got === want :
    want isa Int ? got isa Integer && !(got isa Bool) && got == want :
    want isa Decimal ? same_number(want.text, got) :
    want isa String ? got isa String && got == want :
    want isa Vector ? got isa Union{AbstractVector,Tuple} && same_items(want, got) :
    same_object(want, got)

same_number(text, @nospecialize(got)) =
    all(isdigit, text) ? got === parse(UInt64, text) : got isa Base.IEEEFloat && Float64(got) === parse(Float64, text)

function same_items(want, @nospecialize(got))
    length(want) == length(got) || return false
    return all(eachindex(want)) do i
        is_undef = want[i] isa Object && haskey(want[i], "\$undef")
        is_undef && got isa AbstractArray ? !isassigned(got, i) : same(want[i], got[i])
    end
end

spelled(@nospecialize(key)) = key isa Tuple ? "[$(join(key, ','))]" : string(key)

function same_object(want::Object, @nospecialize(got))
    if keys(want) == Set(["shape", "data"])
        # A store holds an array of no dimensions as its one element.
        isempty(want["shape"]) && return same(only(want["data"]), got)
        return got isa AbstractArray && collect(size(got)) == want["shape"] && same_items(want["data"], got)
    end
    length(want) == 1 && startswith(only(keys(want)), '$') && return same_tagged(only(want)..., got)
    got isa Pair && return same(want["first"], got.first) && same(want["second"], got.second)
    got isa Union{NamedTuple,AbstractDict} && length(got) == length(want) || return false
    for key in keys(got)
        haskey(want, spelled(key)) && same(want[spelled(key)], got[key]) || return false
    end
    return true
end

function same_tagged(tag::String, @nospecialize(want), @nospecialize(got))
    tag == "\$float" && return same_number(want, got)
    tag == "\$int" && return got isa Union{Int128,UInt128,BigInt} && string(got) == want
    tag == "\$bigfloat" && return got isa BigFloat && got == BigFloat(want)
    tag == "\$complex" && return got isa Complex && same(want, reim(got))
    tag == "\$rational" && return got === want[1] // want[2]
    tag == "\$char" && return got === only(want)
    tag == "\$symbol" && return got === Symbol(want)
    tag == "\$enum" && return same(want["value"], got)
    tag == "\$date" && return got === Date(want)
    tag == "\$datetime" && return got === DateTime(want)
    tag == "\$time" && return got === Time(want)
    tag == "\$undef" && return got === undef
    tag == "\$writeas" && return same(want["stored"], got)
    tag == "\$set" && return got isa Set && same(want, sort!(collect(got)))
    tag == "\$function" && !isempty(want["captured"]) && return same(want["captured"], got)
    tag == "\$function" && return got isa Description && endswith(got.text, "." * want["name"])
    tag == "\$type" && return got isa Description && all(occursin(got.text), split(replace(want, "Vector" => "Array"), r"\W+"))
    tag == "\$sparse" && got isa Union{SparseMatrixCSC,SparseVector} || return false
    indices..., stored = findnz(got)
    return same(want["shape"], size(got)) && same(want["indices"], indices) && same(want["values"], stored)
end

function expected(json)
    variables = Dict(name => entry["value"] for (name, entry) in parse_json(read(json, String))["variables"])
    if basename(json) == "structs_immutable_v0.4.55.json"
        # That version of JLD2 wrote no trace of these two singleton fields.
        foreach(shape -> (delete!(shape, "marker"); delete!(shape, "nothing_here")), variables["shapes"])
    end
    return variables
end

@test length(JSONS) == 59

@testset "$(basename(json))" for json in JSONS
    name, variables = basename(json)[1:end-5], expected(json)
    @testset "$how" for how in ("auto", "padded", "cut")
        store, everything = ReshapeStore.open(corpus(name, how)), load(corpus(name, how))
        @test keys(everything) == keys(variables)
        for (path, want) in variables
            @test same_variable(want, load(corpus(name, how), path))
            @test same_variable(want, store[path])
            @test same_variable(want, everything[path])
        end
    end
end

@testset "the comparison tells values apart" begin
    want = expected(joinpath(FOLDER, "corpus", "ragged.json"))["x"]
    rows = load(corpus("ragged"), "x")
    rows[8][12] = nextfloat(rows[8][12])
    @test !same(want, rows)
end
