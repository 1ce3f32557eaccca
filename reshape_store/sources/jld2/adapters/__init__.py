"""Julia's well-known types, and what each becomes. Any other struct is a record of its fields."""

from collections.abc import Callable

from reshape_store.columns.column import Column
from reshape_store.sources.base import Entry
from reshape_store.sources.jld2.adapters import arrays, containers, matrices, scalars, strings, tables, views
from reshape_store.sources.jld2.catalog import TYPES
from reshape_store.sources.jld2.encoded import Decode, Encoded
from reshape_store.sources.jld2.julia import Encoding

_WIDTHS = (1, 3, 7, 15, 31, 63, 127, 255)
_CODED = ("PooledArrays.PooledArray", "CategoricalArrays.CategoricalArray")

# These decode many values at once.
_COLUMNS: dict[str, Decode] = {
    "Core.Nothing": scalars.nothing,
    "Core.Void": scalars.nothing,
    "Base.Missing": scalars.missing,
    "Missings.Missing": scalars.missing,
    "JLD2.InlineUnionEl": scalars.either,
    "Base.Complex": scalars.complex_numbers,
    "Core.Char": scalars.characters,
    "Core.Symbol": scalars.symbols,
    "Base.SubString": scalars.substrings,
    **{
        f"{module}.{name}{n}": strings.inline_strings
        for module in ("InlineStrings", "WeakRefStrings")
        for name in ("String", "InlineString")
        for n in _WIDTHS
    },
    "DataStrings.DataString": strings.data_strings,
    "DataStrings.DataBytes": strings.data_strings,
    "GMP.BigInt": scalars.big_integers,
    "MPFR.BigFloat": scalars.big_floats,
    "Dates.Date": scalars.dates,
    "Dates.DateTime": scalars.instants,
    "Dates.Time": scalars.times,
    **dict.fromkeys(TYPES, scalars.types),
    "Core.Module": scalars.modules,
    **dict.fromkeys(arrays.RANGES, arrays.ranges),
    "Base.BitArray": arrays.bits,
    **dict.fromkeys(matrices.BANDS, matrices.bands),
    **dict.fromkeys(matrices.TRIANGLES, matrices.triangles),
    "OffsetArrays.OffsetArray": arrays.offset_rows,
    **{f"StaticArrays{core}.{encoding}Array": arrays.static for core in ("", "Core") for encoding in "SM"},
    "SparseArrays.SparseMatrixCSC": arrays.sparse,
    "SparseArrays.SparseVector": arrays.sparse,
    "Base.SubArray": views.subarrays,
    "Base.ReshapedArray": views.reshaped,
    "Base.ReinterpretArray": views.reinterpreted,
    "Base.Slices": views.slices,
    "PermutedDimsArrays.PermutedDimsArray": views.permuted,
    "LinearAlgebra.Adjoint": matrices.transposed,
    "LinearAlgebra.Transpose": matrices.transposed,
    **dict.fromkeys(containers.DICTS, containers.dict_rows),
    **dict.fromkeys(containers.ORDERED_DICTS, containers.ordered_rows),
    "Base.Set": containers.set_rows,
    "Base.BitSet": containers.bit_set_rows,
    "DataFrames.DataFrame": tables.frame_rows,
    **dict.fromkeys(_CODED, tables.coded_rows),
    "SentinelArrays.SentinelArray": tables.sentinel_rows,
}

# These open one value. As rows of a column, they are opened one by one unless they are also above.
_VALUES: dict[str, Callable[[Encoded], Entry]] = {
    **dict.fromkeys((*containers.DICTS, *containers.ORDERED_DICTS), containers.dictionary),
    **dict.fromkeys(containers.SETS, containers.set_of),
    "Base.BitSet": containers.bit_set,
    "OffsetArrays.OffsetArray": arrays.offset_array,
    "DataFrames.DataFrame": tables.data_frame,
    "DataFrames.SubDataFrame": tables.frame_view,
    "DataStrings.StringVector": strings.string_vector,
    "DataStrings.BytesVector": strings.string_vector,
    **dict.fromkeys(_CODED, tables.coded),
    "SentinelArrays.SentinelArray": tables.with_sentinel,
    "SentinelArrays.ChainedVector": tables.chained_vector,
}


def value_adapter(encoding: Encoding) -> Callable[[Encoded], Entry] | None:
    return _VALUES.get(encoding.julia.name) or _VALUES.get(encoding.written.name)


def column_adapter(encoding: Encoding) -> Decode | None:
    if found := _COLUMNS.get(encoding.julia.name) or _COLUMNS.get(encoding.written.name):
        return found
    if encoding.julia.is_function and not (encoding.size or encoding.fields):
        return scalars.functions
    return _one_by_one if value_adapter(encoding) else None


def _one_by_one(encoded: Encoded) -> Column:
    adapter = value_adapter(encoded.encoding)
    assert adapter
    return containers.each_as_row(encoded, adapter)
