# Writes row_attribute.jld2: numbered groups, of which one has a dataset with an attribute.
#     julia make_row_attribute.jl OUTPUT_DIR

using JLD2

jldopen(joinpath(ARGS[1], "row_attribute.jld2"), "w") do file
    for step in 1:10
        dataset = JLD2.create_dataset(JLD2.Group(file, "step_$step"), "u")
        step == 7 && JLD2.add_attribute(dataset, "unit", "m/s")
        JLD2.write_dataset(dataset, [step / 8, 2.0])
    end
end
