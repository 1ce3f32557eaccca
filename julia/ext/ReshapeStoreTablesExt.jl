"Tables.jl's interface for the vectors of structs that `load` and `open` give. Their columns are not copied."
module ReshapeStoreTablesExt

using ReshapeStore: Reference, Selection, Table, columns
import Tables

const StoredTable = Union{Table{<:NamedTuple},Selection{<:Union{NamedTuple,Reference}}}

Tables.istable(::Type{<:StoredTable}) = true
Tables.columnaccess(::Type{<:StoredTable}) = true
Tables.columns(table::Table{<:NamedTuple}) = columns(table)
Tables.columns(table::Selection{<:Union{NamedTuple,Reference}}) =
    NamedTuple{propertynames(table)}(map(name -> getproperty(table, name), propertynames(table)))

end
