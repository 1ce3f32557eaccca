"""Node-local copies and their leases. Nothing here imports NumPy: how to convert is handed in."""
