"""Read each source format as batches of columns. base.py has the interface, and detect.py the formats."""
