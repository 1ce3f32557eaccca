"""Classic netCDF, and what it shares with netCDF-4."""
