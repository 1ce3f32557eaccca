"""Make one table of many files, and keep it up to date."""
