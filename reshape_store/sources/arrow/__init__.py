"""Arrow data: Parquet files, Arrow files, and Python objects with Arrow's PyCapsule interface."""
