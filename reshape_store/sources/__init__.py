"""One module or sub-package for each format. Each yields batches of columns; see `source.py`."""
