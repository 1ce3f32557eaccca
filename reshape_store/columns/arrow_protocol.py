"""Arrow's PyCapsule interface, through which pyarrow, Polars and DuckDB take a variable.

The adapter is imported on first use, because pyarrow is optional.
"""


class ArrowStream:
    """Base of nodes that can be read as a stream of Arrow batches."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        from reshape_store.integrations.arrow_stream import c_stream

        return c_stream(self, requested_schema)

    def __arrow_c_schema__(self) -> object:
        from reshape_store.integrations.arrow_stream import c_schema

        return c_schema(self)


class ArrowArray(ArrowStream):
    """Base of nodes that can also be read whole, as one Arrow array."""

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        from reshape_store.integrations.arrow_stream import c_array

        return c_array(self, requested_schema)
