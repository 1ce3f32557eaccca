"""Pure functions on arrays: gathering, checksums and parsing numbers."""
