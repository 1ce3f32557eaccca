"""Copies on node-local scratch, and their leases. NumPy is loaded only to select from or convert a source."""
